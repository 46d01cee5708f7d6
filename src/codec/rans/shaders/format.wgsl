// This file holds what the rANS encoder and decoders share. A float is split into a symbol, which is mostly
// its exponent, and a mantissa, which here includes the sign.
// #use L3_ELEMENT_BYTES

// A block opens with its streams' lengths, which take this many words.
const L3_LENGTH_WORDS = 4u;
// These shaders read and write only this version of the format.
const L3_VERSION = 1u;

// In a float's top word, the sign is at bit L3_SIGN, and L3_BELOW bits lie below the symbol.
const L3_SIGN = min(8u * L3_ELEMENT_BYTES, 32u) - 1u;
const L3_BELOW = select(max(L3_SIGN, 8u) - 8u, 20u, L3_ELEMENT_BYTES == 8u);

fn l3_ceil_div(value: u32, divisor: u32) -> u32 {
    return value / divisor + u32(value % divisor != 0u);
}

// Gives a mask of 0 to 31 bits.
fn l3_mask(bits: u32) -> u32 {
    return (1u << bits) - 1u;
}

// Gives the 32 bits that start `shift` bits (0 to 31) into `low` and go on into `high`.
fn l3_funnel(low: u32, high: u32, shift: u32) -> u32 {
    // It multiplies, because WGSL would take a shift by 32 for a shift by 0.
    return (low >> shift) + high * (2u << (31u - shift));
}

// Gives the words that a block's fields take in the split coding.
fn l3_field_words(vectors: u32, width: u32) -> u32 {
    return (vectors * (16u / L3_ELEMENT_BYTES) * width + 31u) / 32u;
}

fn l3_swap_extremes(exponent: u32) -> u32 {
    let is_extreme = exponent == 0u || exponent == 0x380u || exponent == 0x47fu || exponent == 0x7ffu;
    return exponent ^ select(0u, 0x380u, is_extreme);
}

// Makes a float's top word, or all of a 16-bit float, from its symbol and that word's part of the mantissa.
fn l3_join(symbol: u32, mantissa: u32) -> u32 {
    var middle = symbol;
    if L3_ELEMENT_BYTES == 8u {
        middle = l3_swap_extremes(((symbol | ((mantissa >> 21u) << 8u)) + 0x380u) & 0x7ffu);
    }
    return (mantissa & l3_mask(L3_BELOW)) | (middle << L3_BELOW) | (((mantissa >> L3_BELOW) & 1u) << L3_SIGN);
}

// Undoes `l3_join`, and gives the symbol and then the mantissa.
fn l3_split(top: u32) -> vec2<u32> {
    let mantissa = (top & l3_mask(L3_BELOW)) | ((top >> L3_SIGN) << L3_BELOW);
    if L3_ELEMENT_BYTES == 8u {
        let exponent = (l3_swap_extremes((top >> 20u) & 0x7ffu) - 0x380u) & 0x7ffu;
        return vec2(exponent & 255u, mantissa | ((exponent >> 8u) << 21u));
    }
    return vec2((top >> L3_BELOW) & 255u, mantissa);
}
