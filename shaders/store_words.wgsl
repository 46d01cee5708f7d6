// Output: tightly packed rows that may start and end at any byte.

// Atomic, because a word at a strip's end can hold bytes of another workgroup too.
@group(0) @binding(3) var<storage, read_write> pixels: array<atomic<u32>>;

fn staged_word(word: u32) -> u32 {
    return staged[word / 4u][word % 4u];
}

// The four staged bytes that start `skip` bytes (0 to 3) into a word.
fn staged_bytes(word: u32, skip: u32) -> u32 {
    // Two shifts, as one by 32 is undefined in SPIR-V.
    return (staged_word(word) >> (8u * skip)) | ((staged_word(word + 1u) << 1u) << (31u - 8u * skip));
}

// A lane's share of a copy of whole words: every STRIP_LANES-th from `source` and `destination`.
struct Copy {
    source: u32,
    destination: u32,
    // The words from the lane's first to the end of the copy.
    remaining: i32,
    skip: u32,
}

fn copy_word(copy: Copy, step: u32, shifted: bool) {
    let offset = step * STRIP_LANES;
    var word = staged_word(copy.source + offset);
    if shifted {
        word = staged_bytes(copy.source + offset, copy.skip);
    }
    if i32(offset) < copy.remaining {
        atomicStore(&pixels[copy.destination + offset], word);
    }
}

fn copy_four(copy: Copy, vector: u32, shifted: bool) {
    if vector < PIXEL_BYTES {
        copy_word(copy, 4u * vector, shifted);
        copy_word(copy, 4u * vector + 1u, shifted);
        copy_word(copy, 4u * vector + 2u, shifted);
        copy_word(copy, 4u * vector + 3u, shifted);
    }
}

// Written out, because wgpu's loop bounding keeps drivers from unrolling a loop.
fn copy_words(copy: Copy, shifted: bool) {
    copy_four(copy, 0u, shifted);
    copy_four(copy, 1u, shifted);
    copy_four(copy, 2u, shifted);
    copy_four(copy, 3u, shifted);
    copy_four(copy, 4u, shifted);
    copy_four(copy, 5u, shifted);
    copy_four(copy, 6u, shifted);
    copy_four(copy, 7u, shifted);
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
    let source = (place.lane - strip_lane) * PIXEL_BYTES * 4u;
    let start = job.pixels_at + ((place.top + y) * job.width + place.strip_left) * PIXEL_BYTES;
    let bytes = min(job.width - place.strip_left, STRIP_LANES * LANE_COLUMNS) * PIXEL_BYTES;

    // The piece is a head up to the first word boundary, whole words, and a tail.
    let head = min((0u - start) % 4u, bytes);
    let words = (bytes - head) / 4u;
    let tail = (bytes - head) % 4u;
    let copy = Copy(source + strip_lane, (start + head) / 4u + strip_lane, i32(words) - i32(strip_lane), head);
    if head == 0u {
        copy_words(copy, false);
    } else {
        copy_words(copy, true);
    }
    let loose = select(tail, head, strip_lane == 0u);
    if strip_lane < 2u && loose != 0u {
        let offset = select(bytes - tail, 0u, strip_lane == 0u);
        store_bytes(start + offset, loose, staged_bytes(source + offset / 4u, offset % 4u));
    }
}
