// Output: tightly packed rows that may start and end at any byte.

// Atomic, because a word at a strip's end can hold bytes of another workgroup too.
@group(0) @binding(3) var<storage, read_write> pixels: array<atomic<u32>>;

// A place in `staged`: the word that holds a byte, the word after, and the byte's first bit.
struct Source {
    vectors: vec2<u32>,
    words: vec2<u32>,
    shift: u32,
}

fn source_at(byte: u32) -> Source {
    let words = byte / 4u + vec2(0u, 1u);
    return Source(words / 4u, words % 4u, 8u * (byte % 4u));
}

// The four staged bytes that lie `vectors` vectors after `source`.
fn staged_bytes(source: Source, vectors: u32) -> u32 {
    let at = source.vectors + vectors;
    return funnel(vec4(staged[at.x][source.words.x]), vec4(staged[at.y][source.words.y]), source.shift).x;
}

// A lane's share of a copy of whole words: every STRIP_LANES-th from `source` and `destination`.
struct Copy {
    source: Source,
    destination: u32,
    // The words from the lane's first to the end of the copy.
    remaining: i32,
}

fn copy_word(copy: Copy, step: u32) {
    let offset = step * STRIP_LANES;
    let word = staged_bytes(copy.source, offset / 4u);
    if i32(offset) < copy.remaining {
        atomicStore(&pixels[copy.destination + offset], word);
    }
}

fn copy_four(copy: Copy, vector: u32) {
    if vector < PIXEL_BYTES {
        copy_word(copy, 4u * vector);
        copy_word(copy, 4u * vector + 1u);
        copy_word(copy, 4u * vector + 2u);
        copy_word(copy, 4u * vector + 3u);
    }
}

// Written out, because wgpu's loop bounding keeps drivers from unrolling a loop.
fn copy_words(copy: Copy) {
    copy_four(copy, 0u);
    copy_four(copy, 1u);
    copy_four(copy, 2u);
    copy_four(copy, 3u);
    copy_four(copy, 4u);
    copy_four(copy, 5u);
    copy_four(copy, 6u);
    copy_four(copy, 7u);
}

// Stores the low `count` bytes of `value`, which lie within one word, and keeps its other bytes.
fn store_bytes(byte_at: u32, count: u32, value: u32) {
    let shift = 8u * (byte_at % 4u);
    let mask = ((1u << (8u * count)) - 1u) << shift;
    atomicAnd(&pixels[byte_at / 4u], ~mask);
    atomicOr(&pixels[byte_at / 4u], (value << shift) & mask);
}

// Copies the strip's staged row to row `y` of its patches. A barrier must separate this from
// `stage_row`, before and after.
fn store_row(job: Job, place: Place, y: u32) {
    if y >= place.rows {
        return;
    }
    let strip_lane = place.lane % STRIP_LANES;
    let source = (place.lane - strip_lane) * PIXEL_BYTES * 16u;
    let start = job.pixels_at + ((place.top + y) * job.width + place.strip_left) * PIXEL_BYTES;
    let bytes = min(job.width - place.strip_left, STRIP_LANES * LANE_COLUMNS) * PIXEL_BYTES;

    // The piece is a head up to the first word boundary, whole words, and a tail.
    let head = min((0u - start) % 4u, bytes);
    let words = (bytes - head) / 4u;
    let tail = (bytes - head) % 4u;
    let first = head + 4u * strip_lane;
    copy_words(Copy(source_at(source + first), (start + first) / 4u, i32(words) - i32(strip_lane)));
    let loose = select(tail, head, strip_lane == 0u);
    if strip_lane < 2u && loose != 0u {
        let offset = select(bytes - tail, 0u, strip_lane == 0u);
        store_bytes(start + offset, loose, staged_bytes(source_at(source + offset), 0u));
    }
}
