// Predicted `dense` patches. The scalar twin is src/reference/dense/predicted.rs.
//
// Work is written out four samples at a time, because wgpu's loop bounding keeps drivers from
// unrolling a loop.

const FIRST_CODE = 2u;
const ROUNDING = 5;
// The median is the linear predictor west - northwest, held between west and north.
const MEDIAN = 0x1880cu;

// By plane: the four weights as they are stored, and above them a 1 for the median.
var<private> predictors: vec4<u32>;
// By plane: the codes of the left and right groups, a byte each.
var<private> codes: vec4<u32>;
var<private> low_bits: Reader;

// Eight residuals.
struct Group {
    front: vec4<i32>,
    back: vec4<i32>,
}

struct Residuals {
    left: Group,
    right: Group,
}

fn take_predictor() -> u32 {
    let bits = peek(&stream);
    let is_linear = (bits & 1u) != 0u;
    stream.bit += select(1u, 17u, is_linear);
    return select(MEDIAN, (bits >> 1u) & 0xffffu, is_linear);
}

// Reads the rest of the head, and gives the length of the stream's second part.
fn start_predicting(length: u32) -> u32 {
    let low_bytes = take(&stream, 10u + firstLeadingBit(PIXEL_BYTES));
    refill(&stream);
    predictors.x = take_predictor();
    if CHANNELS > 1u { predictors.y = take_predictor(); }
    if CHANNELS > 2u { predictors.z = take_predictor(); }
    if CHANNELS > 3u { predictors.w = take_predictor(); }
    codes = vec4(FIRST_CODE * 0x101u);
    return min(low_bytes, length);
}

fn take_codes(previous: u32) -> u32 {
    let bits = peek(&stream);
    let left = low_zeros(bits, BITS);
    let right = low_zeros(bits >> (left + 1u), BITS);
    stream.bit += left + right + 2u;
    faults |= BITS - 1u - (left | right);
    return (previous + unzigzag(left) % BITS + unzigzag(right) % BITS * 256u) & ((BITS - 1u) * 0x101u);
}

// Clears the lowest four ones of `stops`. Subtracting 1 turns the lowest one off and the zeros
// below it on, so each count exceeds the one before by the zeros between their ones.
fn count_stops(stops: ptr<function, u32>) -> vec4<u32> {
    let a = *stops;
    let b = a & (a - 1u);
    let c = b & (b - 1u);
    let d = c & (c - 1u);
    *stops = d & (d - 1u);
    return countOneBits(vec4(a, b, c, d) - 1u);
}

fn take_low_bits(k: u32) -> vec4<u32> {
    let mask = vec4((1u << k) - 1u);
    let first = peek(&low_bits);
    if BITS == 8u {
        low_bits.bit += 4u * k;
        return (vec4(first) >> (vec4(0u, 1u, 2u, 3u) * k)) & mask;
    }
    low_bits.bit += 2u * k;
    let second = peek(&low_bits);
    low_bits.bit += 2u * k;
    return vec4(first, first >> k, second, second >> k) & mask;
}

fn take_residuals(quotients: vec4<u32>, k: u32) -> vec4<i32> {
    let numbers = quotients * (1u << k) + take_low_bits(k);
    faults |= numbers.x | numbers.y | numbers.z | numbers.w;
    return bitcast<vec4<i32>>((numbers >> vec4(1u)) - numbers * (numbers & vec4(1u)));
}

fn take_group(code: u32) -> Group {
    let is_rice = code - 1u < BITS - 2u;
    let k = select(select(BITS, 0u, code == 0u), code - 1u, is_rice);
    var stops = select(255u, peek(&stream), is_rice);
    let start = countOneBits(stops) - 1u;
    let front = count_stops(&stops);
    let back = count_stops(&stops);
    faults |= start - 7u;
    stream.bit += select(0u, back.w - start + 8u, is_rice);
    let residuals = take_residuals(front - vec4(start, front.xyz), k);
    return Group(residuals, take_residuals(back - vec4(front.w, back.xyz), k));
}

struct Predictor {
    west: i32,
    north_west: i32,
    north_east: i32,
    earlier: i32,
    // How far past north a prediction may go on the side away from west.
    reach: i32,
}

// What four samples need of the ones before them.
struct Carry {
    west: i32,
    // North less northwest.
    slope: i32,
}

fn rebuild_sample(p: Predictor, west: i32, north: i32, sum: i32, residual: i32) -> i32 {
    let rise = west - north;
    let offset = clamp((sum + p.west * rise) >> 3u, min(rise, -p.reach), max(rise, p.reach));
    return (north + offset + residual) & ((1i << BITS) - 1);
}

// `beyond` is the sample northeast of the fourth.
fn rebuild(
    p: Predictor,
    carry: ptr<function, Carry>,
    north: vec4<i32>,
    beyond: i32,
    earlier: vec4<i32>,
    residuals: vec4<i32>,
) -> vec4<i32> {
    let slopes = vec4(north.yzw, beyond) - north;
    let sums = ROUNDING + p.north_east * slopes - p.north_west * vec4((*carry).slope, slopes.xyz) + p.earlier * earlier;
    let a = rebuild_sample(p, (*carry).west, north.x, sums.x, residuals.x);
    let b = rebuild_sample(p, a, north.y, sums.y, residuals.y);
    let c = rebuild_sample(p, b, north.z, sums.z, residuals.z);
    let d = rebuild_sample(p, c, north.w, sums.w, residuals.w);
    *carry = Carry(d, slopes.w);
    return vec4(a, b, c, d);
}

// Decodes row `y` of a plane over `row`. `residuals` come in as the plane before's, and go out as
// this one's. Gives the plane's codes.
fn predict_plane(
    row: ptr<private, Row>,
    residuals: ptr<function, Residuals>,
    y: u32,
    predictor: u32,
    previous_codes: u32,
) -> u32 {
    refill(&stream);
    refill(&low_bits);
    var pair = previous_codes;
    if y % 2u == 0u {
        pair = take_codes(pair);
    }
    let stored = select(predictor, MEDIAN, y == 0u);
    let weights = vec4<i32>((vec4(stored) >> vec4(0u, 4u, 8u, 12u)) & vec4(15u)) - vec4(4, 8, 8, 8);
    let p = Predictor(weights.x, weights.y, weights.z, weights.w, select(1i << 24u, 0, stored == MEDIAN));

    let north0 = vec4<i32>((*row).front & vec4(0xffffu));
    let north1 = vec4<i32>((*row).back & vec4(0xffffu));
    let north2 = vec4<i32>((*row).front >> vec4(16u));
    let north3 = vec4<i32>((*row).back >> vec4(16u));
    let earlier = *residuals;
    var carry = Carry(north0.x, 0);

    let left = take_group(pair % 256u);
    let row0 = rebuild(p, &carry, north0, north1.x, earlier.left.front, left.front);
    let row1 = rebuild(p, &carry, north1, north2.x, earlier.left.back, left.back);
    if BITS == 16u {
        refill(&low_bits);
    }
    let right = take_group(pair / 256u);
    let row2 = rebuild(p, &carry, north2, north3.x, earlier.right.front, right.front);
    let row3 = rebuild(p, &carry, north3, north3.w, earlier.right.back, right.back);

    *row = Row(vec4<u32>(row0) + vec4<u32>(row2) * 0x10000u, vec4<u32>(row1) + vec4<u32>(row3) * 0x10000u);
    *residuals = Residuals(left, right);
    return pair;
}

fn predict_row(y: u32) {
    var residuals = Residuals();
    if CHANNELS > 2u {
        codes.x = predict_plane(&green, &residuals, y, predictors.x, codes.x);
        codes.y = predict_plane(&red, &residuals, y, predictors.y, codes.y);
        codes.z = predict_plane(&blue, &residuals, y, predictors.z, codes.z);
        if CHANNELS > 3u { codes.w = predict_plane(&alpha, &residuals, y, predictors.w, codes.w); }
    } else {
        codes.x = predict_plane(&red, &residuals, y, predictors.x, codes.x);
        if CHANNELS > 1u { codes.y = predict_plane(&green, &residuals, y, predictors.y, codes.y); }
    }
}
