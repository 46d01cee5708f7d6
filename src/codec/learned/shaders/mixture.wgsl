// A sample's distribution, and the rANS slots that it gives each byte. The scalar twin is src/codec/learned/mixture.rs.
// #use ALL_MASS, BITS, REACH, SEGMENT

// For each segment of the logistic function, this holds the value that its line has at -REACH, and its slope.
var<workgroup> segments: array<vec2<i32>, 32>;

fn logistic(argument: i32) -> u32 {
    let place = clamp(argument + i32(REACH), 0, 2 * i32(REACH));
    // The remainder changes nothing, but it lets the compiler drop wgpu's check of the index.
    let segment = segments[u32(place) / SEGMENT % 32u];
    return u32(segment.x + segment.y * place);
}

// A `Scale` multiplies by `factor`, and then shifts right.
struct Scale {
    factor: i32,
    shift: u32,
}

fn scale_of(exponent: i32) -> Scale {
    let fraction = exponent & 15;
    return Scale(256 - ((fraction * (688 - 11 * fraction)) >> 6u), u32(exponent) / 16u);
}

fn scaled(number: i32, scale: Scale) -> i32 {
    return (number * scale.factor) >> scale.shift;
}

// An edge times `slopes` plus `starts` is its distance from each mean, times that scale's factor. The sum fits, though
// its terms may wrap.
struct Mixture {
    slopes: vec2<i32>,
    starts: vec2<i32>,
    shifts: vec2<u32>,
    share: u32,
    means: vec2<i32>,
    exponents: vec2<i32>,
}

fn mixture_of(means: vec2<i32>, exponents: vec2<i32>, share: u32) -> Mixture {
    let first = scale_of(exponents.x);
    let second = scale_of(exponents.y);
    let factors = vec2(first.factor, second.factor);
    return Mixture(64 * factors, (-32 - means) * factors, vec2(first.shift, second.shift), share, means, exponents);
}

// Guesses the sample that owns a slot. It is only where a search starts, so it may use floats.
fn likely_sample(mixture: Mixture, slot: u32) -> i32 {
    // The odds that a sample lies below an edge double when the edge moves up by about 0.6 scales.
    let scales = 0.6 * (log2(f32(slot) + 0.5) - log2(65535.5 - f32(slot)));
    let samples = vec2<f32>(mixture.means) / 64.0 + scales * exp2(vec2<f32>(mixture.exponents) / 16.0 - 4.0);
    return i32(mix(samples.y, samples.x, f32(mixture.share) / 256.0));
}

// Gives the mass below an edge that lies between two samples.
fn mass_within(mixture: Mixture, edge: u32) -> u32 {
    let arguments = (i32(edge) * mixture.slopes + mixture.starts) >> mixture.shifts;
    return mixture.share * logistic(arguments.x) + (256u - mixture.share) * logistic(arguments.y) + edge;
}

// `ByteSlots` gives the slots of the values of one of a sample's bytes.
struct ByteSlots {
    mixture: Mixture,
    // A value stands for the sample `first + value * stride`, and the mass below `first` is `below`.
    first: u32,
    stride: u32,
    below: u32,
    // These two stretch the mass of all values over the slots.
    shift: u32,
    factor: u32,
}

fn high_byte(mixture: Mixture) -> ByteSlots {
    return ByteSlots(mixture, 0u, 1u << (BITS - 8u), 0u, 0u, 1u << 15u);
}

fn low_byte(mixture: Mixture, high: u32) -> ByteSlots {
    let below = select(mass_within(mixture, 256u * high), 0u, high == 0u);
    let span = select(mass_within(mixture, 256u * high + 256u), ALL_MASS, high == 255u) - below;
    let shift = countLeadingZeros(span);
    return ByteSlots(mixture, 256u * high, 1u, below, shift, (65280u << 15u) / ((span << shift) >> 16u));
}

// Gives the first slot of a value from 1 to 255.
fn slot_within(slots: ByteSlots, byte: u32) -> u32 {
    let mass = mass_within(slots.mixture, slots.first + byte * slots.stride);
    if BITS == 8u {
        return (mass >> 16u) + byte;
    }
    return (((((mass - slots.below) << slots.shift) >> 16u) * slots.factor) >> 15u) + byte;
}
