// Reads a lane's stream of bits, each byte's least significant first.
//
// Lanes read from unrelated places, so a load costs by the lane and not by the byte. The reader therefore
// makes few loads, of whole vectors, and each gives a window on the next 128 bits.
// #use common.wgsl

@group(0) @binding(1) var<storage, read> coded: array<vec4<u32>>;

// This vector of `coded` holds the stream's first byte. Positions count bits from its start.
var<private> origin: u32;
var<private> position: u32;

// Any bit from BITS up means that the patch is damaged. So or-ing in a number checks that it fits a
// sample, and or-ing in `a - b` checks that `a` is no less than `b`.
var<private> faults: u32;

fn coded_word(at: u32) -> u32 {
    return coded[at / 4u][at % 4u];
}

// Drops a window's first `count` bits: 0 to 31.
fn after(window: vec4<u32>, count: u32) -> vec4<u32> {
    return funnel(window, vec4(window.yzw, 0u), count);
}

fn window_at(bit: u32) -> vec4<u32> {
    let first = coded[origin + bit / 128u];
    let second = coded[origin + bit / 128u + 1u];
    let skips_two = (bit & 64u) != 0u;
    let front = select(first, vec4(first.zw, second.xy), skips_two);
    let back = select(second.xy, second.zw, skips_two);
    let skips_one = (bit & 32u) != 0u;
    let words = select(front, vec4(front.yzw, back.x), skips_one);
    return funnel(words, vec4(words.yzw, select(back.x, back.y, skips_one)), bit % 32u);
}

// Takes a number of up to 31 bits from the window at `position`.
fn take(window: ptr<function, vec4<u32>>, count: u32) -> u32 {
    let value = (*window).x & ((1u << count) - 1u);
    *window = after(*window, count);
    position += count;
    return value;
}

// Counts the zeros below the lowest one, but no further than `most`, which is under 32.
fn low_zeros(bits: u32, most: u32) -> u32 {
    return firstTrailingBit(bits | (1u << most));
}

fn unzigzag(number: u32) -> u32 {
    return (number >> 1u) ^ (0u - (number & 1u));
}
