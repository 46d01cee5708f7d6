// A `Row` holds a lane's 16 samples of one channel, two to a word, so that one instruction works on both.
// #use BITS

// Word i of the eight holds sample i in its low half and sample 8 + i in its high half. So a
// word's neighbours in the image are the words beside it, and need no shifting.
struct Row {
    front: vec4<u32>,
    back: vec4<u32>,
}

// A sample times this constant is a word with that sample in both halves.
const BOTH = 0x00010001u;
const SAMPLE_MASK = ((1u << BITS) - 1u) * BOTH;
const HALF_RANGE = (1u << (BITS - 1u)) * BOTH;

// Takes bits from `set_bits` where `mask` is 1, and from `clear_bits` elsewhere.
fn blend(clear_bits: vec4<u32>, set_bits: vec4<u32>, mask: vec4<u32>) -> vec4<u32> {
    return (clear_bits & ~mask) | (set_bits & mask);
}

// Adds half by half. An 8-bit sum is left for the caller to mask: it has room to grow.
fn add_halves(a: vec4<u32>, b: vec4<u32>) -> vec4<u32> {
    if BITS == 8u {
        return a + b;
    }
    return blend(a + (b & vec4(0xffff0000u)), a + b, vec4(0xffffu));
}

fn add_green_words(difference: vec4<u32>, green: vec4<u32>, mask: u32) -> vec4<u32> {
    return add_halves(difference, (green ^ vec4(HALF_RANGE)) & vec4(mask)) & vec4(SAMPLE_MASK);
}

// Restores red or blue if `subtracted` is 1.
fn add_green(difference: Row, green: Row, subtracted: u32) -> Row {
    let mask = subtracted * SAMPLE_MASK;
    return Row(
        add_green_words(difference.front, green.front, mask),
        add_green_words(difference.back, green.back, mask),
    );
}
