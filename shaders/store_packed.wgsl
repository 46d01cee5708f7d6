// Output: interleaved pixels in tightly packed rows, which may start and end at any byte.
//
// Lanes lay their pixels side by side in workgroup memory. Then each strip copies its piece of the
// row with neighbouring lanes storing neighbouring words, which is what memory systems serve best.

// Atomic, because a word at a strip's end can hold bytes of another workgroup too.
@group(0) @binding(3) var<storage, read_write> pixels: array<atomic<u32>>;

// A lane's 16 pixels take PIXEL_BYTES vectors. One more lets the last word's neighbour be read.
var<workgroup> staged: array<vec4<u32>, WORKGROUP_LANES * PIXEL_BYTES + 1u>;

// Four words of a row for each channel, that is pixels i to i + 3 and 8 + i to 11 + i.
struct Quads {
    first: vec4<u32>,
    second: vec4<u32>,
    third: vec4<u32>,
    fourth: vec4<u32>,
}

// The same words in memory order; the first CHANNELS vectors count.
fn interleave(r: vec4<u32>, g: vec4<u32>, b: vec4<u32>, a: vec4<u32>) -> Quads {
    if CHANNELS == 1u {
        return Quads(r, r, r, r);
    } else if CHANNELS == 2u {
        return Quads(vec4(r.x, g.x, r.y, g.y), vec4(r.z, g.z, r.w, g.w), r, r);
    } else if CHANNELS == 3u {
        return Quads(vec4(r.x, g.x, b.x, r.y), vec4(g.y, b.y, r.z, g.z), vec4(b.z, r.w, g.w, b.w), r);
    }
    return Quads(
        vec4(r.x, g.x, b.x, a.x),
        vec4(r.y, g.y, b.y, a.y),
        vec4(r.z, g.z, b.z, a.z),
        vec4(r.w, g.w, b.w, a.w),
    );
}

fn low_halves(even: vec4<u32>, odd: vec4<u32>) -> vec4<u32> {
    return (even & vec4(0xffffu)) | (odd << vec4(16u));
}

fn high_halves(even: vec4<u32>, odd: vec4<u32>) -> vec4<u32> {
    return (even >> vec4(16u)) | (odd & vec4(0xffff0000u));
}

// Packs eight words of 8-bit samples in memory order: two words of the lane's left half in `xy`,
// and two of its right half in `zw`.
fn pack_bytes(a: vec4<u32>, b: vec4<u32>) -> vec4<u32> {
    let pairs = vec4(a.xz, b.xz) + vec4(a.yw, b.yw) * 256u;
    return vec4(low_halves(pairs.xzxz, pairs.ywyw).xy, high_halves(pairs.xzxz, pairs.ywyw).xy);
}

// Stages eight words of 16-bit samples in memory order: a vector in each half of the lane.
fn stage_wide(at: u32, a: vec4<u32>, b: vec4<u32>) {
    staged[at] = low_halves(vec4(a.xz, b.xz), vec4(a.yw, b.yw));
    staged[at + CHANNELS] = high_halves(vec4(a.xz, b.xz), vec4(a.yw, b.yw));
}

// Puts the lane's row in workgroup memory. Channels past CHANNELS are ignored.
fn stage_row(job: Job, lane: u32, red: Row, green: Row, blue: Row, alpha: Row) {
    let f = interleave(red.front, green.front, blue.front, alpha.front);
    let b = interleave(red.back, green.back, blue.back, alpha.back);
    let at = lane * PIXEL_BYTES;
    if BITS == 16u {
        if CHANNELS == 1u {
            stage_wide(at, f.first, b.first);
        } else if CHANNELS == 2u {
            stage_wide(at, f.first, f.second);
            stage_wide(at + 1u, b.first, b.second);
        } else if CHANNELS == 3u {
            stage_wide(at, f.first, f.second);
            stage_wide(at + 1u, f.third, b.first);
            stage_wide(at + 2u, b.second, b.third);
        } else {
            stage_wide(at, f.first, f.second);
            stage_wide(at + 1u, f.third, f.fourth);
            stage_wide(at + 2u, b.first, b.second);
            stage_wide(at + 3u, b.third, b.fourth);
        }
    } else if CHANNELS == 1u {
        staged[at] = pack_bytes(f.first, b.first) & vec4(job.max_sample * 0x01010101u);
    } else if CHANNELS == 2u {
        let p = pack_bytes(f.first, f.second);
        let q = pack_bytes(b.first, b.second);
        staged[at] = vec4(p.xy, q.xy);
        staged[at + 1u] = vec4(p.zw, q.zw);
    } else if CHANNELS == 3u {
        let p = pack_bytes(f.first, f.second);
        let q = pack_bytes(f.third, b.first);
        let r = pack_bytes(b.second, b.third);
        staged[at] = vec4(p.xy, q.xy);
        staged[at + 1u] = vec4(r.xy, p.zw);
        staged[at + 2u] = vec4(q.zw, r.zw);
    } else {
        let p = pack_bytes(f.first, f.second);
        let q = pack_bytes(f.third, f.fourth);
        let r = pack_bytes(b.first, b.second);
        let s = pack_bytes(b.third, b.fourth);
        staged[at] = vec4(p.xy, q.xy);
        staged[at + 1u] = vec4(r.xy, s.xy);
        staged[at + 2u] = vec4(p.zw, q.zw);
        staged[at + 3u] = vec4(r.zw, s.zw);
    }
}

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
