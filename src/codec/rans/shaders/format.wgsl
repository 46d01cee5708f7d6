// What the encoder and the decoders of arrays share. L3_ELEMENT_BYTES comes ahead of this file.

const L3_STREAMS = 8u;
// Of 16 bytes each.
const L3_BLOCK_VECTORS = 512u * L3_ELEMENT_BYTES;
const L3_HEADER_WORDS = 6u;
const L3_LENGTH_WORDS = 4u;
const L3_MAGIC = 0x41334c89u;
const L3_VERSION = 1u;

const L3_STORED = 0u;
const L3_SPLIT = 1u;
const L3_SPARSE = 2u;

const L3_SLOT_BITS = 11u;
const L3_SLOTS = 2048u;
const L3_LEAST_STATE = 65536u;
// The symbol of +0 in the sparse coding. That of -0 follows it.
const L3_ZERO = 256u;
const L3_SYMBOLS = 258u;

// Of an element's top word, for a float: the place of its sign, and the bits below its symbol.
const L3_SIGN = min(8u * L3_ELEMENT_BYTES, 32u) - 1u;
const L3_BELOW = select(max(L3_SIGN, 8u) - 8u, 20u, L3_ELEMENT_BYTES == 8u);

fn l3_ceil_div(value: u32, divisor: u32) -> u32 {
    return value / divisor + u32(value % divisor != 0u);
}

// 0 to 31 bits.
fn l3_mask(bits: u32) -> u32 {
    return (1u << bits) - 1u;
}

// The 32 bits that start `shift` bits (0 to 31) into `low` and go on into `high`.
fn l3_funnel(low: u32, high: u32, shift: u32) -> u32 {
    // A product, as a shift by 32 would be one by 0.
    return (low >> shift) + high * (2u << (31u - shift));
}

// The words that a block's fields take in the split coding.
fn l3_field_words(vectors: u32, width: u32) -> u32 {
    return (vectors * (16u / L3_ELEMENT_BYTES) * width + 31u) / 32u;
}

fn l3_swap_extremes(exponent: u32) -> u32 {
    let is_extreme = exponent == 0u || exponent == 0x380u || exponent == 0x47fu || exponent == 0x7ffu;
    return exponent ^ select(0u, 0x380u, is_extreme);
}

// A float's top word, or all of a 16-bit one, from its symbol and that word's part of the rest.
fn l3_join(symbol: u32, rest: u32) -> u32 {
    var middle = symbol;
    if L3_ELEMENT_BYTES == 8u {
        middle = l3_swap_extremes(((symbol | ((rest >> 21u) << 8u)) + 0x380u) & 0x7ffu);
    }
    return (rest & l3_mask(L3_BELOW)) | (middle << L3_BELOW) | (((rest >> L3_BELOW) & 1u) << L3_SIGN);
}

// The inverse of `l3_join`: the symbol, then the rest.
fn l3_split(top: u32) -> vec2<u32> {
    let rest = (top & l3_mask(L3_BELOW)) | ((top >> L3_SIGN) << L3_BELOW);
    if L3_ELEMENT_BYTES == 8u {
        let exponent = (l3_swap_extremes((top >> 20u) & 0x7ffu) - 0x380u) & 0x7ffu;
        return vec2(exponent & 255u, rest | ((exponent >> 8u) << 21u));
    }
    return vec2((top >> L3_BELOW) & 255u, rest);
}
