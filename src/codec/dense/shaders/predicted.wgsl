// Decodes predicted `dense` patches. The scalar twin is src/codec/dense/reference/predicted.rs.
//
// Work within a row is written out four samples at a time, because wgpu's loop bounding keeps
// drivers from unrolling a loop. The planes do share a loop, which halves the time to compile.
// #use bits.wgsl, canvas.wgsl, common.wgsl, row.wgsl
// #use BITS, CHANNELS

const FIRST_CODE = 2u;
const ROUNDING = 5;
// A predictor is four weights of 5 signed bits, and above them a 1 if it is linear. The median is
// the weights 8, -8, 0 and 0, held between west and north.
const LINEAR = 1u << 20u;
const MEDIAN = 8u | (24u << 5u);

// `state.front` and `state.back` are windows on the stream's two parts: the unary numbers and the low bits.
// `state.settings` has a word for each plane, starting with the one that is decoded next. A word holds the plane's
// predictor, and from bit 24 the codes of its left and right groups.

// This is the position in the stream's second part.
var<private> low_position: u32;
// It is not 0 if a quotient was too large for an 8-bit residual.
var<private> overflows: u32;

// `Residuals` holds a row's residuals, four to each half of a vector. With 8 bits they are the bytes of that
// half's first word, and with 16 bits they are the halves of both its words.
struct Residuals {
    left: vec4<u32>,
    right: vec4<u32>,
}

fn load_windows() {
    state.front = window_at(position);
    state.back = window_at(low_position);
}

fn take_predictor(window: ptr<function, vec4<u32>>) -> u32 {
    let is_linear = take(window, 1u) != 0u;
    let stored = vec4(take(window, select(0u, 16u, is_linear))) >> vec4(0u, 4u, 8u, 12u);
    let weights = (((stored & vec4(15u)) - vec4(4u, 8u, 8u, 8u)) & vec4(31u)) << vec4(0u, 5u, 10u, 15u);
    return select(MEDIAN, LINEAR | weights.x | weights.y | weights.z | weights.w, is_linear);
}

// Reads the rest of the head, and moves `low_position` back from the stream's end to its second part.
fn start_predicting(window: ptr<function, vec4<u32>>, stream_bytes: u32) {
    low_position -= 8u * min(take(window, 10u + firstLeadingBit(PIXEL_BYTES)), stream_bytes);
    *window = window_at(position);
    state.settings.x = take_predictor(window);
    if CHANNELS > 1u { state.settings.y = take_predictor(window); }
    if CHANNELS > 2u { state.settings.z = take_predictor(window); }
    if CHANNELS > 3u { state.settings.w = take_predictor(window); }
    state.settings |= vec4(FIRST_CODE * 0x11000000u);
    load_windows();
}

fn take_codes(plane: u32) -> u32 {
    let left = low_zeros(state.front.x, BITS);
    let right = low_zeros(state.front.x >> (left + 1u), BITS);
    position += left + right + 2u;
    state.front = after(after(state.front, 2u), left + right);
    faults |= BITS - 1u - (left | right);
    let left_code = (plane + (unzigzag(left) << 24u)) & ((BITS - 1u) << 24u);
    let right_code = (plane + (unzigzag(right) << 28u)) & ((BITS - 1u) << 28u);
    return (plane & 0xffffffu) | left_code | right_code;
}

// Clears the lowest four ones of `stops`. Subtracting 1 turns the lowest one off and the zeros
// below it on, so each count exceeds the one before by the zeros between their ones: a quotient.
fn count_stops(stops: ptr<function, u32>) -> vec4<u32> {
    let a = *stops;
    let b = a & (a - 1u);
    let c = b & (b - 1u);
    let d = c & (c - 1u);
    *stops = d & (d - 1u);
    return countOneBits(vec4(a, b, c, d) - 1u);
}

// Makes four residuals from their counts, the count before them, and a window on their `k` low bits each.
fn join_residuals(k: u32, before: u32, counts: vec4<u32>, low: vec4<u32>) -> vec2<u32> {
    if BITS == 16u {
        let second = after(after(low, k), k).x;
        let low_bits = vec4(low.x, low.x >> k, second, second >> k) & vec4((1u << k) - 1u);
        let numbers = ((counts - vec4(before, counts.xyz)) << vec4(k)) | low_bits;
        faults |= numbers.x | numbers.y | numbers.z | numbers.w;
        let pairs = numbers.xz + numbers.yw * 0x10000u;
        return ((pairs >> vec2(1u)) & vec2(0x7fff7fffu)) ^ ((pairs & vec2(BOTH)) * 0xffffu);
    }
    let packed = counts.x + counts.y * 0x100u + counts.z * 0x10000u + counts.w * 0x1000000u;
    let quotients = packed - packed * 256u - before;
    let low_mask = (0x01010101u << k) - 0x01010101u;
    overflows |= quotients & (low_mask << (8u - k));

    let halves = (low.x & 0xffffu) | ((low.x >> (2u * k)) << 16u);
    let bytes = (halves & 0x00ff00ffu) | ((halves << (8u - k)) & 0xff00ff00u);
    let numbers = (quotients << k) | (bytes & low_mask);
    return vec2(((numbers >> 1u) & 0x7f7f7f7fu) ^ ((numbers & 0x01010101u) * 255u), 0u);
}

// Drops a window's first `count` bits: 0 to 64.
fn long_after(window: vec4<u32>, count: u32) -> vec4<u32> {
    let words = select(select(window, window.yzww, count >= 32u), window.zwww, count >= 64u);
    return after(words, count % 32u);
}

fn take_group(code: u32) -> vec4<u32> {
    let is_rice = code - 1u < BITS - 2u;
    let k = select(select(BITS, 0u, code == 0u), code - 1u, is_rice);
    var stops = select(255u, state.front.x, is_rice);
    let start = countOneBits(stops) - 1u;
    let front = count_stops(&stops);
    let back = count_stops(&stops);
    faults |= start - 7u;
    if is_rice {
        position += back.w - start + 8u;
        state.front = after(after(state.front, 8u), back.w - start);
    }

    let low = state.back;
    var second: vec4<u32>;
    low_position += 8u * k;
    if BITS == 8u {
        second = select(after(low, 4u * k), low.yzww, k == 8u);
        state.back = long_after(low, 8u * k);
    } else {
        second = long_after(low, 4u * k);
        state.back = window_at(low_position);
    }
    return vec4(join_residuals(k, start, front, low), join_residuals(k, front.w, back, second));
}

struct Predictor {
    west: i32,
    north_west: i32,
    // North's weight is minus the sum of the two beside it, because their terms are differences from north.
    north: i32,
    north_east: i32,
    earlier: i32,
    // It is 0 to keep the prediction between north and west, and far below 0 to leave the prediction free.
    floor: i32,
}

// Only the residual's low BITS bits count.
fn rebuild_sample(p: Predictor, west: i32, north: i32, sum: i32, residual: i32) -> i32 {
    let rise = west - north;
    let lowest = min(rise, p.floor);
    let offset = clamp((sum + p.west * rise) >> 3u, lowest, rise - lowest);
    return (north + offset + residual) & ((1i << BITS) - 1);
}

// Four residuals lie at these bits of their words.
const RESIDUAL_SHIFTS = vec4(0u, BITS, 2u * BITS, 3u * BITS) % 32u;

fn residual_words(four: vec2<u32>) -> vec4<i32> {
    return bitcast<vec4<i32>>(select(four.xxyy, four.xxxx, BITS == 8u));
}

// `beside` holds the samples northwest of the first and northeast of the fourth.
fn rebuild(
    p: Predictor,
    west: i32,
    north: vec4<i32>,
    beside: vec2<i32>,
    earlier: vec2<u32>,
    own: vec2<u32>,
) -> vec4<i32> {
    let signed_earlier = (residual_words(earlier) << (32u - BITS - RESIDUAL_SHIFTS)) >> vec4(32u - BITS);
    let sums = ROUNDING + p.north * north + p.north_west * vec4(beside.x, north.xyz)
        + p.north_east * vec4(north.yzw, beside.y) + p.earlier * signed_earlier;
    let residuals = residual_words(own) >> RESIDUAL_SHIFTS;
    let a = rebuild_sample(p, west, north.x, sums.x, residuals.x);
    let b = rebuild_sample(p, a, north.y, sums.y, residuals.y);
    let c = rebuild_sample(p, b, north.z, sums.z, residuals.z);
    return vec4(a, b, c, rebuild_sample(p, c, north.w, sums.w, residuals.w));
}

// Gives a quarter of a folded row.
fn four_samples(row: Row, quarter: u32) -> vec4<i32> {
    let words = select(row.front, row.back, BITS == 16u && quarter % 2u == 1u);
    let shift = quarter / 2u * 16u + quarter % 2u * (16u - BITS);
    return vec4<i32>((words >> vec4(shift)) & vec4((1u << BITS) - 1u));
}

// Decodes row `y` of the next plane from the row above. `residuals` come in as the plane before's,
// and go out as this one's.
fn predict_plane(above: Row, residuals: ptr<function, Residuals>, y: u32) -> Row {
    var plane = state.settings.x;
    if y % 2u == 0u {
        plane = take_codes(plane);
    }
    state.settings = select(state.settings.yzww, vec4(plane), vec4(1u, 2u, 3u, 4u) == vec4(CHANNELS));
    let earlier = *residuals;
    let left = take_group((plane >> 24u) % 16u);
    let right = take_group(plane >> 28u);
    *residuals = Residuals(left, right);
    // Some lane nearly always misses the cache. Loading now lets the prediction hide the wait.
    load_windows();

    let predictor = bitcast<i32>(select(plane, MEDIAN, y == 0u));
    let weights = (vec4(predictor) << vec4(27u, 22u, 17u, 12u)) >> vec4(27u);
    let p = Predictor(weights.x, weights.y, -weights.y - weights.z, weights.z, weights.w, -(predictor & i32(LINEAR)));
    let north0 = four_samples(above, 0u);
    let north1 = four_samples(above, 1u);
    let north2 = four_samples(above, 2u);
    let north3 = four_samples(above, 3u);
    let row0 = rebuild(p, north0.x, north0, vec2(north0.x, north1.x), earlier.left.xy, left.xy);
    let row1 = rebuild(p, row0.w, north1, vec2(north0.w, north2.x), earlier.left.zw, left.zw);
    let row2 = rebuild(p, row1.w, north2, vec2(north1.w, north3.x), earlier.right.xy, right.xy);
    let row3 = rebuild(p, row2.w, north3, vec2(north2.w, north3.w), earlier.right.zw, right.zw);
    return fold(Row(vec4<u32>(row0) + vec4<u32>(row2) * 0x10000u, vec4<u32>(row1) + vec4<u32>(row3) * 0x10000u));
}

fn predict_row(y: u32) {
    var residuals = Residuals();
    if CHANNELS == 1u {
        canvas[0] = predict_plane(canvas[0], &residuals, y);
        return;
    }
    // The planes rotate, as an array that is indexed by a variable cannot stay in registers.
    for (var plane = 0u; plane < CHANNELS; plane++) {
        let row = predict_plane(canvas[0], &residuals, y);
        canvas = array(canvas[1], canvas[2], canvas[3], row);
        canvas[CHANNELS - 1u] = row;
    }
}
