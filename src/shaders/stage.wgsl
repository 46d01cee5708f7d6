// Lays the lanes' output pixels side by side in workgroup memory, one plane after another. From there
// `store_row` can have neighbouring lanes store to neighbouring addresses, which memory serves best.
// #use row.wgsl
// #use ELEMENT_BYTES, OUTPUTS, PLANAR, STAGED_ROWS, TURNS, WORKGROUP_LANES

const OUTPUT_BYTES = OUTPUTS * ELEMENT_BYTES;
// Within one plane a pixel has INTERLEAVED numbers and STEP bytes, so a lane's 16 pixels take STEP vectors.
const INTERLEAVED = select(OUTPUTS, 1u, PLANAR);
const STEP = INTERLEAVED * ELEMENT_BYTES;
// Where the pixels of all lanes would not fit in workgroup memory, TURNS shares of a workgroup take turns.
const STAGED_LANES = WORKGROUP_LANES / TURNS;
const PLANE_VECTORS = STAGED_LANES * STEP;

// Workgroup memory holds STAGED_ROWS rows at once, which is 1 or 2. The second is offset by a few words, so that
// lanes which read the same columns of different rows use different banks.
const ROW_VECTORS = STAGED_LANES * OUTPUT_BYTES + (STAGED_ROWS - 1u) * STEP / 2u;

// With an even step, lanes would write to the same banks. A gap after every 8 vectors spreads them.
const GAPS = 1u - STEP % 2u;
// One more vector lets the last word's neighbour be read.
const LAST_STAGED = STAGED_ROWS * ROW_VECTORS * (8u + GAPS) / 8u;
var<workgroup> staged: array<vec4<u32>, LAST_STAGED + 1u>;

// A decoder's loop has TURNS steps for each row. This tells whether a lane stages and stores in a step.
fn has_turn(lane: u32, step: u32) -> bool {
    return TURNS == 1u || lane / STAGED_LANES == step % TURNS;
}

fn spaced(vector: u32) -> u32 {
    return vector + GAPS * (vector / 8u);
}

fn stage_vector(at: u32, vector: vec4<u32>) {
    staged[spaced(at)] = vector;
}

// Gives the word that lies `vectors` vectors after word `at`, or any word if there is none.
fn staged_word(at: u32, vectors: u32) -> u32 {
    return staged[min(spaced(at / 4u + vectors % 8u) + spaced(vectors / 8u * 8u), LAST_STAGED)][at % 4u];
}

// `Numbers` holds a lane's 16 output numbers of one channel. Numbers of 1 or 2 bytes all fit in `near`.
// Numbers of 4 bytes take a word each: eight are in `near`, and eight in `far`.
struct Numbers {
    near: Row,
    far: Row,
}

// `Quads` holds four words for each channel.
struct Quads {
    first: vec4<u32>,
    second: vec4<u32>,
    third: vec4<u32>,
    fourth: vec4<u32>,
}

// Puts four words of each channel in memory order. Only the first INTERLEAVED vectors of the result count.
fn interleave(r: vec4<u32>, g: vec4<u32>, b: vec4<u32>, a: vec4<u32>) -> Quads {
    if INTERLEAVED == 1u {
        return Quads(r, r, r, r);
    } else if INTERLEAVED == 2u {
        return Quads(vec4(r.x, g.x, r.y, g.y), vec4(r.z, g.z, r.w, g.w), r, r);
    } else if INTERLEAVED == 3u {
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

// Packs eight words of 1-byte numbers in memory order: two words of the lane's left half in `xy`,
// and two of its right half in `zw`.
fn pack_bytes(a: vec4<u32>, b: vec4<u32>) -> vec4<u32> {
    let pairs = vec4(a.xz, b.xz) + vec4(a.yw, b.yw) * 256u;
    return vec4(low_halves(pairs.xzxz, pairs.ywyw).xy, high_halves(pairs.xzxz, pairs.ywyw).xy);
}

// Stages eight words of 2-byte numbers in memory order: a vector in each half of the lane.
fn stage_wide(at: u32, a: vec4<u32>, b: vec4<u32>) {
    stage_vector(at, low_halves(vec4(a.xz, b.xz), vec4(a.yw, b.yw)));
    stage_vector(at + INTERLEAVED, high_halves(vec4(a.xz, b.xz), vec4(a.yw, b.yw)));
}

// Stages four pixels of 4-byte numbers.
fn stage_quads(at: u32, quads: Quads) {
    stage_vector(at, quads.first);
    if INTERLEAVED > 1u { stage_vector(at + 1u, quads.second); }
    if INTERLEAVED > 2u { stage_vector(at + 2u, quads.third); }
    if INTERLEAVED > 3u { stage_vector(at + 3u, quads.fourth); }
}

// Stages a lane's pixels of one plane, from vector `at` on. Channels past INTERLEAVED are ignored.
fn stage_pixels(at: u32, red: Numbers, green: Numbers, blue: Numbers, alpha: Numbers) {
    let f = interleave(red.near.front, green.near.front, blue.near.front, alpha.near.front);
    let b = interleave(red.near.back, green.near.back, blue.near.back, alpha.near.back);
    if ELEMENT_BYTES == 4u {
        stage_quads(at, f);
        stage_quads(at + INTERLEAVED, b);
        stage_quads(at + 2u * INTERLEAVED, interleave(red.far.front, green.far.front, blue.far.front, alpha.far.front));
        stage_quads(at + 3u * INTERLEAVED, interleave(red.far.back, green.far.back, blue.far.back, alpha.far.back));
    } else if ELEMENT_BYTES == 2u {
        if INTERLEAVED == 1u {
            stage_wide(at, f.first, b.first);
        } else if INTERLEAVED == 2u {
            stage_wide(at, f.first, f.second);
            stage_wide(at + 1u, b.first, b.second);
        } else if INTERLEAVED == 3u {
            stage_wide(at, f.first, f.second);
            stage_wide(at + 1u, f.third, b.first);
            stage_wide(at + 2u, b.second, b.third);
        } else {
            stage_wide(at, f.first, f.second);
            stage_wide(at + 1u, f.third, f.fourth);
            stage_wide(at + 2u, b.first, b.second);
            stage_wide(at + 3u, b.third, b.fourth);
        }
    } else if INTERLEAVED == 1u {
        stage_vector(at, pack_bytes(f.first, b.first));
    } else if INTERLEAVED == 2u {
        let p = pack_bytes(f.first, f.second);
        let q = pack_bytes(b.first, b.second);
        stage_vector(at, vec4(p.xy, q.xy));
        stage_vector(at + 1u, vec4(p.zw, q.zw));
    } else if INTERLEAVED == 3u {
        let p = pack_bytes(f.first, f.second);
        let q = pack_bytes(f.third, b.first);
        let r = pack_bytes(b.second, b.third);
        stage_vector(at, vec4(p.xy, q.xy));
        stage_vector(at + 1u, vec4(r.xy, p.zw));
        stage_vector(at + 2u, vec4(q.zw, r.zw));
    } else {
        let p = pack_bytes(f.first, f.second);
        let q = pack_bytes(f.third, f.fourth);
        let r = pack_bytes(b.first, b.second);
        let s = pack_bytes(b.third, b.fourth);
        stage_vector(at, vec4(p.xy, q.xy));
        stage_vector(at + 1u, vec4(r.xy, s.xy));
        stage_vector(at + 2u, vec4(p.zw, q.zw));
        stage_vector(at + 3u, vec4(r.zw, s.zw));
    }
}
