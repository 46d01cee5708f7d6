// Chooses the codes of a predicted patch, and writes its stream. The scalar twin is `encode` in
// src/codec/dense/reference/predicted.rs.
// #use band.wgsl, fit.wgsl, patch.wgsl, stream.wgsl
// #use BITS, CHANNELS, CODE_SCALE_HIGH, CODE_SCALE_LOW, FIRST_CODE, GROUP, WEIGHT_BITS

// A block is two groups that share a code. It has the number of the lane that owns the upper one.
const BLOCKS = LANES / 2u;
// The stream's field `L` has this many bits.
const LOW_LENGTH_BITS = 10u + firstLeadingBit(PIXEL_BITS / 8u);

// For each plane and block, this first holds the lowest and the highest code that the block would take, a byte each.
// Then it holds the block's code, and the length of the unary number that leads to it.
var<workgroup> codes: array<u32, CHANNELS * BLOCKS>;
// For each lane, this has a byte for each plane: the length of the group's unary numbers.
var<workgroup> unary_lengths: array<u32, LANES>;

fn is_rice(code: u32) -> bool {
    return code - 1u < BITS - 2u;
}

fn low_bits_of(code: u32) -> u32 {
    return select(select(BITS, 0u, code == 0u), code - 1u, is_rice(code));
}

// Gives the sum of a group's numbers, each shifted right by `k`.
fn sum_of(group: vec4<u32>, k: u32) -> u32 {
    return dot(((group & vec4(0xffffu)) >> vec4(k)) + (group >> vec4(16u + k)), vec4(1u));
}

fn code_at(sum: u32, scale: u32) -> u32 {
    return min(33u - countLeadingZeros(((sum + 8u) * scale) >> 10u), BITS - 1u);
}

fn bound_codes(lane: u32) {
    let block = lane % BLOCKS;
    let top = block / 2u * 2u;
    for (var plane = lane / BLOCKS; plane < CHANNELS && top < size.y; plane += 2u) {
        // A last row with none below it counts twice.
        let upper = numbers[plane * LANES + block];
        let lower = numbers[plane * LANES + block + select(0u, BLOCKS, top + 1u < size.y)];
        let sum = sum_of(upper, 0u) + sum_of(lower, 0u);
        var lowest = code_at(sum, CODE_SCALE_LOW);
        while lowest < BITS - 1u && max(sum_of(upper, lowest - 1u), sum_of(lower, lowest - 1u)) > 32u - GROUP {
            lowest++;
        }
        codes[plane * BLOCKS + block] = select(lowest | (max(lowest, code_at(sum, CODE_SCALE_HIGH)) << 8u), 0u, sum == 0u);
    }
}

// A block keeps the code of the one above if it can. A lane goes down one half of one plane.
fn choose_codes(lane: u32) {
    var code = FIRST_CODE;
    for (var top = 0u; top < size.y && lane < 2u * CHANNELS; top += 2u) {
        let at = lane / 2u * BLOCKS + top + lane % 2u;
        let next = clamp(code, codes[at] % 256u, codes[at] / 256u);
        codes[at] = next | ((zigzag(vec4(bitcast<i32>(next - code)), firstLeadingBit(BITS)).x + 1u) << 8u);
        code = next;
    }
}

// Gives a block's code, and the bits that it takes in the lane's row.
fn code_of(plane: u32, lane: u32) -> vec2<u32> {
    let entry = codes[plane * BLOCKS + lane % BLOCKS];
    return vec2(entry % 256u, select(0u, entry / 256u, lane < BLOCKS));
}

// A row's length has the bits of its unary numbers in the low half, and the bytes of its low bits in the high half.
fn measure_group(lane: u32) {
    var lengths = 0u;
    var total = 0u;
    for (var plane = 0u; plane < CHANNELS; plane++) {
        let code = code_of(plane, lane);
        let k = low_bits_of(code.x);
        let length = select(0u, sum_of(numbers[plane * LANES + lane], k % 16u) + GROUP, is_rice(code.x));
        lengths |= length << (8u * plane);
        total += code.y + length + (k << 16u);
    }
    unary_lengths[lane] = lengths;
    atomicAdd(&row_lengths[own_y], total);
}

// A `Layout` says where the lane's row lies in a predicted stream.
struct Layout {
    // The row's unary numbers and its low bits start at these bits.
    unary_at: u32,
    low_at: u32,
    // These are the lengths of the stream's second part and of the whole stream, in bytes.
    low_bytes: u32,
    bytes: u32,
}

fn lay_out_predicted() -> Layout {
    var head = OPENING_BITS + LOW_LENGTH_BITS + CHANNELS;
    for (var plane = 0u; plane < CHANNELS; plane++) {
        head += predictors[plane] % 2u * WEIGHT_BITS;
    }
    let sums = sum_rows(own_y);
    let unary = head + sums % 0x10000u;
    let low = sums / 0x10000u;
    let first_bytes = (unary.y + 7u) / 8u;
    return Layout(unary.x, 8u * (first_bytes + low.x), low.y, first_bytes + low.y);
}

// Gives the ones that end four unary numbers, which start at bit `first`.
fn stops_of(quotients: vec4<u32>, first: u32) -> u32 {
    let a = (1u << first) << quotients.x;
    let b = (a + a) << quotients.y;
    let c = (b + b) << quotients.z;
    return a | b | c | ((c + c) << quotients.w);
}

fn put_low_bits(four: vec4<u32>, k: u32) {
    let low = four & vec4((1u << k) - 1u);
    let pairs = low.xz | (low.yw << vec2(k));
    if BITS == 8u {
        put(pairs.x | (pairs.y << (2u * k)), 4u * k);
    } else {
        put(pairs.x, 2u * k);
        put(pairs.y, 2u * k);
    }
}

fn write_predicted(lane: u32, places: Layout) {
    if lane == 0u {
        put_opening();
        put(places.low_bytes, LOW_LENGTH_BITS);
        for (var plane = 0u; plane < CHANNELS; plane++) {
            put(predictors[plane], 1u + predictors[plane] % 2u * WEIGHT_BITS);
        }
    }
    var unary_at = places.unary_at;
    var low_at = places.low_at;
    let is_right = lane % 2u;
    for (var plane = 0u; plane < CHANNELS; plane++) {
        // The other half of the row has its parts just before or just after the lane's.
        let code = code_of(plane, lane);
        let other_code = code_of(plane, lane ^ 1u);
        let lengths = (vec2(unary_lengths[lane], unary_lengths[lane ^ 1u]) >> vec2(8u * plane)) % 256u;
        let k = low_bits_of(code.x);
        let other_k = low_bits_of(other_code.x);
        let group = numbers[plane * LANES + lane];
        let front = group & vec4(0xffffu);
        let back = group >> vec4(16u);

        if lane < BLOCKS {
            position = unary_at + is_right * other_code.y;
            put_unary(code.y - 1u);
        }
        unary_at += code.y + other_code.y;
        if is_rice(code.x) {
            position = unary_at + is_right * lengths.y;
            let stops = stops_of(front >> vec4(k), 0u);
            put(stops | stops_of(back >> vec4(k), firstLeadingBit(stops) + 1u), lengths.x);
        }
        unary_at += lengths.x + lengths.y;
        position = low_at + is_right * GROUP * other_k;
        put_low_bits(front, k);
        put_low_bits(back, k);
        low_at += GROUP * (k + other_k);
    }
}
