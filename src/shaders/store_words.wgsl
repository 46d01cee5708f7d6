// Stores to a buffer in which rows may start and end at any byte.
// #use common.wgsl, lines.wgsl, stage.wgsl
// #use DecodeJob, STRIP_LANES

// The words are atomic, because one at a strip's end can hold bytes of another workgroup too.
@group(0) @binding(3) var<storage, read_write> pixels: array<atomic<u32>>;

// A piece is four words for each lane.
const PIECES = OUTPUT_BYTES;

// Gives the four staged bytes that lie `vectors` vectors after a byte.
fn staged_bytes(byte: u32, vectors: u32) -> u32 {
    let low = staged_word(byte / 4u, vectors);
    let high = staged_word(byte / 4u + 1u, vectors);
    return funnel(vec4(low), vec4(high), 8u * (byte % 4u)).x;
}

// A `Copy` is a lane's share of a copy of whole words. The lane takes every STRIP_LANES-th word, starting at
// the staged byte `source` and the output word `destination`.
struct Copy {
    source: u32,
    destination: u32,
    // This many words lie between the lane's first and the end of the copy.
    remaining: i32,
}

fn copy_word(copy: Copy, step: u32) {
    let offset = step * STRIP_LANES;
    let word = staged_bytes(copy.source, offset / 4u);
    if i32(offset) < copy.remaining {
        atomicStore(&pixels[copy.destination + offset], word);
    }
}

// Stores the low `count` bytes of `value`, which lie within one word, and keeps its other bytes.
fn store_bytes(byte_at: u32, count: u32, value: u32) {
    let shift = 8u * (byte_at % 4u);
    let mask = ((1u << (8u * count)) - 1u) << shift;
    atomicAnd(&pixels[byte_at / 4u], ~mask);
    atomicOr(&pixels[byte_at / 4u], (value << shift) & mask);
}

fn store_piece(job: DecodeJob, place: Place, row: u32, piece: u32) {
    let plane = piece / STEP;
    let strip_lane = place.lane % STRIP_LANES;
    let source = 16u * staged_line(place, plane) + place.first_shown * STEP;
    let start = output_line(job, place, row, plane);
    let bytes = place.shown * STEP;

    // A line is a head up to the first word boundary, whole words, and a tail.
    let head = min((0u - start) % 4u, bytes);
    let words = (bytes - head) / 4u;
    let tail = (bytes - head) % 4u;
    let first = head + 4u * strip_lane;
    let copy = Copy(source + first, (start + first) / 4u, i32(words) - i32(strip_lane));
    let step = piece % STEP * 4u;
    copy_word(copy, step);
    copy_word(copy, step + 1u);
    copy_word(copy, step + 2u);
    copy_word(copy, step + 3u);

    let loose = select(tail, head, strip_lane == 0u);
    if piece % STEP == STEP - 1u && strip_lane < 2u && loose != 0u {
        let offset = select(bytes - tail, 0u, strip_lane == 0u);
        store_bytes(start + offset, loose, staged_bytes(source + offset, 0u));
    }
}
