// Does IEEE arithmetic with integers, so that the bits do not depend on how a GPU divides, rounds or treats
// subnormal numbers. A *wide* integer has 64 bits, in a `vec2` with the low word first.

const FINITE = 0u;
const INFINITE = 1u;
const NOT_A_NUMBER = 2u;

// A finite `Float` has the magnitude `significand * 2^exponent`.
struct Float {
    is_negative: bool,
    kind: u32,
    exponent: i32,
    significand: vec2<u32>,
}

fn is_zero(wide: vec2<u32>) -> bool {
    return (wide.x | wide.y) == 0u;
}

fn is_less(left: vec2<u32>, right: vec2<u32>) -> bool {
    return select(left.y < right.y, left.x < right.x, left.y == right.y);
}

fn wide_add(left: vec2<u32>, right: vec2<u32>) -> vec2<u32> {
    return left + right + vec2(0u, u32(left.x + right.x < left.x));
}

fn wide_subtract(left: vec2<u32>, right: vec2<u32>) -> vec2<u32> {
    return left - right - vec2(0u, u32(left.x < right.x));
}

// Both shifts take a count of 0 to 63. They move bits between the words in two steps, because WGSL would take a
// shift by 32 for a shift by 0.
fn shift_left(wide: vec2<u32>, count: u32) -> vec2<u32> {
    let moved = wide << vec2(count % 32u);
    let carried = (wide.x >> 1u) >> (31u - count % 32u);
    return select(vec2(moved.x, moved.y | carried), vec2(0u, moved.x), count >= 32u);
}

fn shift_right(wide: vec2<u32>, count: u32) -> vec2<u32> {
    let moved = wide >> vec2(count % 32u);
    let carried = (wide.y << 1u) << (31u - count % 32u);
    return select(vec2(moved.x | carried, moved.y), vec2(moved.y, 0u), count >= 32u);
}

fn wide_bit(position: u32) -> vec2<u32> {
    return shift_left(vec2(1u, 0u), position);
}

// Gives a wide integer whose lowest 1 to 64 bits are set.
fn low_bits(count: u32) -> vec2<u32> {
    return shift_right(vec2(0xffffffffu), 64u - count);
}

// Gives the exponent field of infinity, in a float that has `bits` in all.
fn top_field(bits: u32, fraction: u32) -> u32 {
    return (1u << (bits - 1u - fraction)) - 1u;
}

fn unpack_float(float: vec2<u32>, bits: u32, fraction: u32) -> Float {
    let top = top_field(bits, fraction);
    let field = shift_right(float, fraction).x & top;
    let low = float & low_bits(fraction);
    return Float(
        !is_zero(float & wide_bit(bits - 1u)),
        select(FINITE, select(NOT_A_NUMBER, INFINITE, is_zero(low)), field == top),
        i32(max(field, 1u)) - i32(top / 2u + fraction),
        low | select(vec2(0u), wide_bit(fraction), field != 0u),
    );
}

// Rounds to the nearest float, and to the even one of two.
fn pack_float(value: Float, bits: u32, fraction: u32) -> vec2<u32> {
    let top = top_field(bits, fraction);
    let infinity = shift_left(vec2(top, 0u), fraction);
    if value.kind == NOT_A_NUMBER {
        return infinity | wide_bit(fraction - 1u);
    }
    let sign_bit = select(vec2(0u), wide_bit(bits - 1u), value.is_negative);
    let significand = value.significand;
    let highest = select(32u + firstLeadingBit(significand.y), firstLeadingBit(significand.x), significand.y == 0u);
    let field = max(value.exponent + i32(highest) + i32(top / 2u), 1);
    if value.kind == INFINITE || (field >= i32(top) && !is_zero(significand)) {
        return sign_bit | infinity;
    }
    // The significand has this many bits below the result's last. With 64 or more it is far too small to count.
    let excess = field - i32(top / 2u + fraction) - value.exponent;
    if is_zero(significand) || excess >= 64 {
        return sign_bit;
    }
    var rounded = shift_left(significand, u32(max(-excess, 0)));
    if excess > 0 {
        rounded = shift_right(significand, u32(excess));
        let rest = significand & low_bits(u32(excess));
        let rounds_up = is_less(wide_bit(u32(excess - 1)), wide_add(rest, vec2(rounded.x & 1u, 0u)));
        rounded = wide_add(rounded, vec2(u32(rounds_up), 0u));
    }
    // The significand's leading one adds 1 to the field, and so does a carry out of it.
    return sign_bit | wide_add(shift_left(vec2(u32(field - 1), 0u), fraction), rounded);
}

// Takes two unpacked singles, of which `right` is finite. Rounding the result to a single gives their difference.
fn subtract(left: Float, right: Float) -> Float {
    if left.kind != FINITE {
        return left;
    }
    // A number that lies further below the other cannot change its rounding, and so may count as lying here.
    let exponent = max(min(left.exponent, right.exponent), max(left.exponent, right.exponent) - 32);
    let minuend = shift_left(left.significand, u32(max(left.exponent - exponent, 0)));
    let subtrahend = shift_left(right.significand, u32(max(right.exponent - exponent, 0)));
    if left.is_negative != right.is_negative {
        return Float(left.is_negative, FINITE, exponent, wide_add(minuend, subtrahend));
    }
    if is_less(minuend, subtrahend) {
        return Float(!left.is_negative, FINITE, exponent, wide_subtract(subtrahend, minuend));
    }
    let difference = wide_subtract(minuend, subtrahend);
    return Float(left.is_negative && !is_zero(difference), FINITE, exponent, difference);
}

// Takes significands of at most 24 bits, and a finite `right` that is not 0. Rounding the result to a single gives
// their quotient.
fn divide(left: Float, right: Float) -> Float {
    let shifts = countLeadingZeros(vec2(left.significand.x, right.significand.x)) - vec2(8u);
    let divisor = right.significand.x << shifts.y;
    var remainder = left.significand.x << shifts.x;
    var quotient = 0u;
    // This is long division, with seven bits at each step.
    for (var turn = 0u; turn < 4u; turn++) {
        quotient = (quotient << 7u) + (remainder << 7u) / divisor;
        remainder = (remainder << 7u) % divisor;
    }
    // One more bit tells the rounding whether anything was left over.
    let significand = vec2(2u * quotient + u32(remainder != 0u), 0u);
    let exponent = left.exponent - i32(shifts.x) - right.exponent + i32(shifts.y) - 29;
    return Float(left.is_negative != right.is_negative, left.kind, exponent, significand);
}
