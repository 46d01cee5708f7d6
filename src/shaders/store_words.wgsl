// Stores to a buffer in which rows may start and end at any byte.
// #use common.wgsl, lines.wgsl, stage.wgsl
// #use DecodeJob, STRIP_LANES

// The words are atomic, because one at a strip's end can hold bytes of another workgroup too.
@group(0) @binding(3) var<storage, read_write> pixels: array<atomic<u32>>;

// A piece is four words for each lane.
const PIECES = STEP;

// Gives the four staged bytes that lie `vectors` vectors after a byte.
fn staged_bytes(byte: u32, vectors: u32) -> u32 {
    let low = staged_word(byte / 4u, vectors);
    let high = staged_word(byte / 4u + 1u, vectors);
    return funnel(vec4(low), vec4(high), 8u * (byte % 4u)).x;
}

// A line is a head up to the first word boundary, whole words, and a tail.
struct Line {
    // The lane takes every STRIP_LANES-th word, starting at this staged byte and this output word.
    source: u32,
    destination: u32,
    // This many words lie between the lane's first and the tail.
    remaining: i32,
    // A strip's first lane takes the head, and its second the tail. These are that end's staged byte, its byte of the
    // output, and its length, which is 0 for the other lanes.
    end: vec3<u32>,
}

fn find_line(job: DecodeJob, place: Place, row: u32, plane: u32) -> Line {
    let strip_lane = place.lane % STRIP_LANES;
    let source = 16u * staged_line(place, plane) + place.first_shown * STEP;
    let start = output_line(job, place, row, plane);
    let bytes = place.shown * STEP;
    let head = min((0u - start) % 4u, bytes);
    let tail = (bytes - head) % 4u;
    let first = head + 4u * strip_lane;
    let end = select(vec2(bytes - tail, select(0u, tail, strip_lane == 1u)), vec2(0u, head), strip_lane == 0u);
    let remaining = i32((bytes - head) / 4u) - i32(strip_lane);
    return Line(source + first, (start + first) / 4u, remaining, vec3(source + end.x, start + end.x, end.y));
}

fn copy_word(line: Line, step: u32) {
    let offset = step * STRIP_LANES;
    let word = staged_bytes(line.source, offset / 4u);
    if i32(offset) < line.remaining {
        atomicStore(&pixels[line.destination + offset], word);
    }
}

// Stores the low `count` bytes of `value`, which lie within one word, and keeps its other bytes.
fn store_bytes(byte_at: u32, count: u32, value: u32) {
    let shift = 8u * (byte_at % 4u);
    let mask = ((1u << (8u * count)) - 1u) << shift;
    atomicAnd(&pixels[byte_at / 4u], ~mask);
    atomicOr(&pixels[byte_at / 4u], (value << shift) & mask);
}

fn store_piece(line: Line, piece: u32) {
    copy_word(line, 4u * piece);
    copy_word(line, 4u * piece + 1u);
    copy_word(line, 4u * piece + 2u);
    copy_word(line, 4u * piece + 3u);
}

fn store_ends(line: Line) {
    if line.end.z != 0u {
        store_bytes(line.end.y, line.end.z, staged_bytes(line.end.x, 0u));
    }
}
