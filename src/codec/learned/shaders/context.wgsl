// Finds what the network is told about a pixel. The scalar twin is src/codec/learned/context.rs.
// #use BITS, CHANNELS

const SAMPLE_RANGE = 1u << BITS;

// A `Pixel` holds its samples in the order in which they are coded, BITS each, from the low end of `x` on. Where green
// is subtracted, it holds red and blue as differences that wrap.
alias Pixel = vec2<u32>;

// `Four` holds the `x` and the `y` of four pixels.
struct Four {
    low: vec4<u32>,
    high: vec4<u32>,
}

// `Near` holds a pixel's neighbours. The twelve taps are in the order of `OFFSETS`.
struct Near {
    west: Pixel,
    above: Four,
    two_above: Four,
    left: Four,
}

struct Context {
    west: vec4<i32>,
    // Each channel has three words of four taps.
    taps: array<vec3<u32>, 4>,
    shift: u32,
    level: i32,
    hints: vec4<u32>,
}

fn four_of(a: Pixel, b: Pixel, c: Pixel, d: Pixel) -> Four {
    return Four(vec4(a.x, b.x, c.x, d.x), vec4(a.y, b.y, c.y, d.y));
}

// Gives one channel of four pixels, with other bits above it.
fn channel_of(four: Four, channel: u32) -> vec4<u32> {
    return select(four.low, four.high, channel * BITS >= 32u) >> vec4(channel * BITS % 32u);
}

// `green` is 1 if green is subtracted, and otherwise 0.
fn pack_pixel(samples: vec4<u32>, green: u32) -> Pixel {
    let used = select(vec4(0u), vec4(SAMPLE_RANGE - 1u), vec4(0u, 1u, 2u, 3u) < vec4(CHANNELS));
    let held = (samples - vec4(0u, green, green, 0u) * samples.x) & used;
    if BITS == 8u {
        return Pixel(pack4xU8(held), 0u);
    }
    return held.xz + held.yw * 0x10000u;
}

// Gives the numbers that a pixel holds, with other bits above each.
fn held_in(pixel: Pixel) -> vec4<u32> {
    return select(pixel.xxyy, pixel.xxxx, BITS == 8u) >> (vec4(0u, 1u, 2u, 3u) * BITS % 32u);
}

// Approximates 8 log2(number).
fn rough_log(number: i32) -> i32 {
    let whole = firstLeadingBit(u32(number));
    return i32(8u * whole + ((u32(number) << 3u) >> whole)) - 8;
}

fn differences(four: Four, west: vec4<u32>, channel: u32) -> vec4<i32> {
    let difference = bitcast<vec4<i32>>(channel_of(four, channel) - west[channel]);
    // Packing drops the bits above an 8-bit difference.
    return select((difference << vec4(16u)) >> vec4(16u), difference, BITS == 8u);
}

// Gives every bit in which a channel's differences differ from their signs.
fn used_bits(near: Near, west: vec4<u32>, channel: u32) -> i32 {
    let a = differences(near.above, west, channel);
    let b = differences(near.two_above, west, channel);
    let c = differences(near.left, west, channel);
    let bits = (a ^ (a >> vec4(31u))) | (b ^ (b >> vec4(31u))) | (c ^ (c >> vec4(31u)));
    return select(0, bits.x | bits.y | bits.z | bits.w, channel < CHANNELS);
}

fn taps_of(near: Near, west: vec4<u32>, channel: u32, shift: u32) -> vec3<u32> {
    if channel >= CHANNELS {
        return vec3(0u);
    }
    return vec3(
        pack4xI8(differences(near.above, west, channel) >> vec4(shift)),
        pack4xI8(differences(near.two_above, west, channel) >> vec4(shift)),
        pack4xI8(differences(near.left, west, channel) >> vec4(shift)),
    );
}

// Gives the sum of the squares of a channel's taps, and the logarithm of that of its four errors.
fn energies(taps: vec3<u32>, channel: u32) -> vec2<i32> {
    if channel >= CHANNELS {
        return vec2(0);
    }
    // Each constant has a weight of 1, 0 or -1 in each byte, with the first tap's in the lowest.
    let errors = vec4(
        dot4I8Packed(taps.x, 0x000001ffu) + dot4I8Packed(taps.y, 0x0000ff01u),
        dot4I8Packed(taps.x, 0x0001ff00u) + dot4I8Packed(taps.y, 0x00ff0100u),
        dot4I8Packed(taps.z, 0x000100ffu) + dot4I8Packed(taps.x, 0x000000ffu),
        dot4I8Packed(taps.x, 0x00000001u) + dot4I8Packed(taps.y, 0x000000ffu) + dot4I8Packed(taps.z, 0x01ff0000u),
    );
    let energy = dot4I8Packed(taps.x, taps.x) + dot4I8Packed(taps.y, taps.y) + dot4I8Packed(taps.z, taps.z);
    return vec2(energy, rough_log(dot(errors, errors) + 1));
}

// `x` and `y` are the pixel's place in its patch.
fn context_of(near: Near, x: u32, y: u32, green: u32) -> Context {
    let held = held_in(near.west);
    let west = bitcast<vec4<i32>>((held + vec4(0u, green, green, 0u) * held.x) & vec4(SAMPLE_RANGE - 1u));
    var shift = 0u;
    var brightness = west >> vec4(1u);
    if BITS == 16u {
        let bits = used_bits(near, held, 0u) | used_bits(near, held, 1u) | used_bits(near, held, 2u)
            | used_bits(near, held, 3u);
        shift = firstLeadingBit(u32(bits) | 127u) - 6u;
        brightness = vec4(rough_log(west.x + 1), rough_log(west.y + 1), rough_log(west.z + 1), rough_log(west.w + 1));
    }
    let taps = array(
        taps_of(near, held, 0u, shift),
        taps_of(near, held, 1u, shift),
        taps_of(near, held, 2u, shift),
        taps_of(near, held, 3u, shift),
    );
    let a = energies(taps[0], 0u);
    let b = energies(taps[1], 1u);
    let c = energies(taps[2], 2u);
    let d = energies(taps[3], 3u);
    let level = rough_log(a.x + b.x + c.x + d.x + i32(16u * CHANNELS));

    // The hints of a missing channel have weights of 0.
    let bright = brightness - 64;
    let rough = vec4(a.y, b.y, c.y, d.y) - level + 32;
    let parity = vec2<i32>(vec2(x, y) % 2u) * 32 - 16;
    let hints = vec4(
        pack4xI8(vec4(((level + 16 * i32(shift)) >> 1u) - 48, parity, select(0, 32, x == 0u))),
        pack4xI8(vec4(select(0, 32, y == 0u), bright.x, rough.x, bright.y)),
        pack4xI8(vec4(rough.y, bright.z, rough.z, bright.w)),
        u32(rough.w),
    );
    return Context(west, taps, shift, level, hints);
}
