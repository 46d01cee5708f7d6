// Interleaves the lanes' pixels, side by side, in workgroup memory. From there `store_row` can
// have neighbouring lanes store to neighbouring addresses, which memory systems serve best.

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
