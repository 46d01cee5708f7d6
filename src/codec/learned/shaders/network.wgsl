// Runs the network for one pixel. The scalar twin is `code_pixel` in src/codec/learned/reference.rs.
//
// A word holds four weights or four inputs, and a vector holds a word for each of four units. The part `constants`
// gives the vectors that src/codec/learned/on_gpu.rs lays out.
// #use context.wgsl, mixture.wgsl
// #use constants, CHANNELS, FARTHEST_MEAN, LARGEST_RESIDUAL, VARIANT, WIDEST_SCALE

// A kernel's variant is the size of its networks.
const SIZE = VARIANT;
const TAP_WORDS = 3u * CHANNELS;
const HINT_WORDS = (2u * CHANNELS + 8u) / 4u;
// A group is four units. The trunk and each head have this many groups of hidden units.
const TRUNK_GROUPS = 4u * SIZE;
const HEAD_GROUPS = 2u * SIZE;
const TRUNK_VECTORS = 1u + TAP_WORDS + HINT_WORDS;
const HEAD_VECTORS = 4u + TRUNK_GROUPS;

// Each group has an array of its own, so that wgpu checks one index for the group and not one for each vector.
//
// The linear path has two vectors for each word of taps: the weights' high bits, and their low 7.
var<workgroup> linear_weights: array<vec4<u32>, 2u * TAP_WORDS>;
// A group has its biases, and then its weights. The last group comes first.
var<workgroup> trunk_weights: array<array<vec4<u32>, TRUNK_VECTORS>, TRUNK_GROUPS>;
// A channel has biases and the weights of `seen` for its first four outputs, and then the same for the fifth.
var<workgroup> output_weights: array<array<vec4<u32>, 4>, CHANNELS>;
// A group has its biases, its weights of `seen`, two vectors of the outputs' weights for it, and its weights of the trunk.
var<workgroup> head_weights: array<array<vec4<u32>, HEAD_VECTORS>, CHANNELS * HEAD_GROUPS>;

// Copies the network to workgroup memory, and gives 1 if it subtracts green. All 64 lanes call it. The first vector starts
// with that number. Then come `segments` and the arrays above, in their order.
fn load_network(at: u32, lane: u32) -> u32 {
    if lane < 16u {
        let two = bitcast<vec4<i32>>(constant_vector(at, 1u + lane));
        segments[2u * lane] = two.xy;
        segments[2u * lane + 1u] = two.zw;
    }
    if lane < 2u * TAP_WORDS {
        linear_weights[lane] = constant_vector(at, 17u + lane);
    }
    let trunk_at = 17u + 2u * TAP_WORDS;
    for (var vector = lane; vector < TRUNK_GROUPS * TRUNK_VECTORS; vector += 64u) {
        trunk_weights[vector / TRUNK_VECTORS][vector % TRUNK_VECTORS] = constant_vector(at, trunk_at + vector);
    }
    let outputs_at = trunk_at + TRUNK_GROUPS * TRUNK_VECTORS;
    if lane < 4u * CHANNELS {
        output_weights[lane / 4u][lane % 4u] = constant_vector(at, outputs_at + lane);
    }
    let heads_at = outputs_at + 4u * CHANNELS;
    for (var vector = lane; vector < CHANNELS * HEAD_GROUPS * HEAD_VECTORS; vector += 64u) {
        head_weights[vector / HEAD_VECTORS][vector % HEAD_VECTORS] = constant_vector(at, heads_at + vector);
    }
    workgroupBarrier();
    return select(0u, constant_vector(at, 0u).x, CHANNELS > 1u);
}

fn dots(word: u32, w: vec4<u32>) -> vec4<i32> {
    return vec4(dot4I8Packed(word, w.x), dot4I8Packed(word, w.y), dot4I8Packed(word, w.z), dot4I8Packed(word, w.w));
}

// Gives four activations, each less 128. The biases have taken that from the sums, and have added the rounding.
fn activate(biases: vec4<u32>, sums: vec4<i32>) -> u32 {
    return pack4xI8(clamp((sums + bitcast<vec4<i32>>(biases)) >> vec4(5u), vec4(-128), vec4(127)));
}

fn linear_of_word(word: u32, number: u32) -> vec4<i32> {
    return 128 * dots(word, linear_weights[2u * number]) + dots(word, linear_weights[2u * number + 1u]);
}

fn linear_of_channel(words: vec3<u32>, first: u32) -> vec4<i32> {
    return linear_of_word(words.x, first) + linear_of_word(words.y, first + 1u) + linear_of_word(words.z, first + 2u);
}

fn run_linear(context: Context) -> vec4<i32> {
    var sums = linear_of_channel(context.taps[0], 0u);
    if CHANNELS > 1u { sums += linear_of_channel(context.taps[1], 3u); }
    if CHANNELS > 2u { sums += linear_of_channel(context.taps[2], 6u); }
    if CHANNELS > 3u { sums += linear_of_channel(context.taps[3], 9u); }
    // This lets the compiler drop the work for missing channels.
    return select(vec4(0), sums, vec4(0u, 1u, 2u, 3u) < vec4(CHANNELS));
}

fn trunk_dots(word: u32, group: u32, number: u32) -> vec4<i32> {
    return dots(word, trunk_weights[group][1u + number]);
}

fn trunk_of_channel(words: vec3<u32>, group: u32, first: u32) -> vec4<i32> {
    return trunk_dots(words.x, group, first) + trunk_dots(words.y, group, first + 1u)
        + trunk_dots(words.z, group, first + 2u);
}

fn run_trunk_group(context: Context, gain: i32, group: u32) -> u32 {
    var sums = trunk_of_channel(context.taps[0], group, 0u);
    if CHANNELS > 1u { sums += trunk_of_channel(context.taps[1], group, 3u); }
    if CHANNELS > 2u { sums += trunk_of_channel(context.taps[2], group, 6u); }
    if CHANNELS > 3u { sums += trunk_of_channel(context.taps[3], group, 9u); }
    sums = ((sums * gain) >> vec4(11u)) + trunk_dots(context.hints.x, group, TAP_WORDS);
    sums += trunk_dots(context.hints.y, group, TAP_WORDS + 1u);
    if HINT_WORDS > 2u { sums += trunk_dots(context.hints.z, group, TAP_WORDS + 2u); }
    if HINT_WORDS > 3u { sums += trunk_dots(context.hints.w, group, TAP_WORDS + 3u); }
    return activate(trunk_weights[group][0], sums);
}

// A `Prediction` is what the heads need. Its vectors of channels move down, so that `x` is the channel in turn.
struct Prediction {
    trunk: array<vec4<u32>, 3>,
    bases: vec4<i32>,
    linear: vec4<i32>,
    level: i32,
    shift: u32,
    seen: u32,
}

fn run_trunk(context: Context) -> Prediction {
    let gain = scaled(1024, scale_of(context.level));
    var first = vec4(0u);
    var second = vec4(0u);
    var third = vec4(0u);
    for (var group = 0u; group < TRUNK_GROUPS; group += 2u) {
        // The words move up, because an index that is not constant would take them out of the registers.
        third = vec4(second.zw, third.xy);
        second = vec4(first.zw, second.xy);
        first = vec4(run_trunk_group(context, gain, group + 1u), run_trunk_group(context, gain, group), first.xy);
    }
    return Prediction(array(first, second, third), context.west, run_linear(context), context.level, context.shift, 0u);
}

fn head_dots(words: vec4<u32>, group: u32, first: u32) -> vec4<i32> {
    return dots(words.x, head_weights[group][first]) + dots(words.y, head_weights[group][first + 1u])
        + dots(words.z, head_weights[group][first + 2u]) + dots(words.w, head_weights[group][first + 3u]);
}

struct Outputs {
    means_and_scales: vec4<i32>,
    logit: i32,
}

// Adds what a group of hidden units gives to the outputs.
fn add_group(outputs: Outputs, prediction: Prediction, group: u32) -> Outputs {
    var sums = dots(prediction.seen, head_weights[group][1]) + head_dots(prediction.trunk[0], group, 4u);
    if SIZE > 1u { sums += head_dots(prediction.trunk[1], group, 8u); }
    if SIZE > 2u { sums += head_dots(prediction.trunk[2], group, 12u); }
    let hidden = activate(head_weights[group][0], sums);
    let logit = dot4I8Packed(hidden, head_weights[group][3].x);
    return Outputs(outputs.means_and_scales + dots(hidden, head_weights[group][2]), outputs.logit + logit);
}

// Gives the distribution of the channel in turn.
fn run_head(prediction: Prediction, channel: u32) -> Mixture {
    let seen = prediction.seen;
    var outputs = Outputs(
        bitcast<vec4<i32>>(output_weights[channel][0]) + dots(seen, output_weights[channel][1]),
        bitcast<i32>(output_weights[channel][2].x) + dot4I8Packed(seen, output_weights[channel][3].x),
    );
    for (var group = HEAD_GROUPS * channel; group < HEAD_GROUPS * (channel + 1u); group += 2u) {
        outputs = add_group(add_group(outputs, prediction, group), prediction, group + 1u);
    }

    let found = outputs.means_and_scales;
    let activity = scale_of(240 - prediction.level);
    let offsets = (prediction.linear.x >> 2u) + vec2(scaled(found.x, activity), scaled(found.y, activity));
    let kept = clamp(offsets, vec2(-i32(FARTHEST_MEAN)), vec2(i32(FARTHEST_MEAN))) << vec2(prediction.shift);
    let means = clamp(64 * prediction.bases.x + kept, vec2(-32 * i32(SAMPLE_RANGE)), vec2(96 * i32(SAMPLE_RANGE)));
    let exponents = (found.zw >> vec2(7u)) + prediction.level + 16 * i32(prediction.shift) + 32;
    let share = max(logistic(outputs.logit >> 1u) >> 16u, 1u);
    return mixture_of(means, clamp(exponents, vec2(0), vec2(i32(WIDEST_SCALE))), share);
}

// Tells the later channels what this one's sample is, and gives the next its turn.
fn observe(green: u32, prediction: Prediction, channel: u32, sample: u32) -> Prediction {
    let change = i32(sample) - prediction.bases.x;
    let residual = ((256 * change) >> prediction.shift) - prediction.linear.x;
    let kept = clamp(residual, -i32(LARGEST_RESIDUAL), i32(LARGEST_RESIDUAL));
    let seen = clamp(scaled(kept, scale_of(prediction.level + 144)), -127, 127);
    let green_change = select(0, change * i32(green), channel == 0u);
    var next = prediction;
    next.bases = vec4(prediction.bases.yz + green_change, prediction.bases.w, 0);
    next.linear = vec4(prediction.linear.yzw, 0);
    next.seen = (prediction.seen << 16u) | (u32(abs(seen)) << 8u) | (u32(seen) & 255u);
    return next;
}
