// Turns a sample of any type into an output's number. Both are bits in a `vec2`, with the low word first.
// The twins are src/image/digits.rs and `Conversion` in src/layout/assembly.rs.
// #use soft_float.wgsl
// #use FROM_BITS, FROM_FRACTION, FROM_SIGNED, KEEPS_BITS, NORMALIZES, SCALE, TO_BITS, TO_FRACTION

// Undoes the mapping of a sample to an unsigned integer.
fn unordered(ordered: vec2<u32>) -> vec2<u32> {
    let sign_bit = wide_bit(FROM_BITS - 1u);
    if FROM_FRACTION != 0u {
        return ordered ^ select(sign_bit, low_bits(FROM_BITS), is_zero(ordered & sign_bit));
    }
    return ordered ^ select(vec2(0u), sign_bit, FROM_SIGNED);
}

fn to_single(value: Float) -> Float {
    return unpack_float(pack_float(value, 32u, 23u), 32u, 23u);
}

// `mean` and `deviation` are the bits of singles.
fn converted(bits: vec2<u32>, mean: u32, deviation: u32) -> vec2<u32> {
    if KEEPS_BITS {
        return bits;
    }
    let is_negative = FROM_SIGNED && !is_zero(bits & wide_bit(FROM_BITS - 1u));
    let extended = bits | select(vec2(0u), ~low_bits(FROM_BITS), is_negative);
    if TO_FRACTION == 0u {
        return vec2(extended.x * SCALE, extended.y) & low_bits(TO_BITS);
    }
    var value = Float(is_negative, FINITE, 0, select(extended, wide_subtract(vec2(0u), extended), is_negative));
    if FROM_FRACTION != 0u {
        value = unpack_float(bits, FROM_BITS, FROM_FRACTION);
    }
    // A single holds any sample of up to 16 bits exactly, so rounding one to a single would change nothing.
    if SCALE != 1u || NORMALIZES || (FROM_BITS > 16u && TO_BITS == 16u) {
        value = to_single(value);
    }
    if SCALE != 1u {
        value = to_single(divide(value, Float(false, FINITE, 0, vec2(SCALE, 0u))));
    }
    if NORMALIZES {
        value = to_single(subtract(value, unpack_float(vec2(mean, 0u), 32u, 23u)));
        value = to_single(divide(value, unpack_float(vec2(deviation, 0u), 32u, 23u)));
    }
    return pack_float(value, TO_BITS, TO_FRACTION);
}
