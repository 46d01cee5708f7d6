// Runs the network forwards. A member takes a column of it.
// #use model.wgsl, sources.wgsl
// #use EMBEDDINGS, HEAD_BIASES, HEAD_WEIGHTS, HIDDEN_BIASES, HIDDEN_WEIGHTS, MASK, SOURCES, TEAMS, WINDOW

// What the network has seen and computed for a nibble.
struct Activations {
    // Each source has a word of four inputs.
    features: array<u32, SOURCES>,
    hidden: array<i32, 16>,
    // A nibble's power is 65,536 times its probability over that of the likeliest nibble.
    powers: array<u32, 16>,
}

// Each position has a word of four numbers.
struct Window {
    embeddings: array<u32, WINDOW>,
    masked: array<u32, WINDOW>,
}

var<workgroup> activations: array<Activations, 2u * TEAMS>;
var<workgroup> windows: array<Window, TEAMS>;
// Each source has a weight for both kinds of its evidence.
var<workgroup> trust: array<array<vec2<i32>, 16>, TEAMS>;
var<workgroup> scores: array<array<i32, 16>, TEAMS>;

// Gives a column's weights in four rows. `row` is a multiple of 4.
fn weights_at(row: u32, column: u32) -> u32 {
    return network.weights[4u * row + column];
}

fn mask_weight() -> i32 {
    return unpack4xI8(weights_at(MASK, member)).x;
}

// Shows the team the embedding at the member's position, with and without the mask. Only the newest byte is looked up.
fn embed(last: u32) {
    var word = weights_at(EMBEDDINGS + last / 16u * 4u, last % 16u);
    if member == 0u {
        streams[stream].window[now % WINDOW] = word;
    } else {
        word = streams[stream].window[(now - member) % WINDOW];
    }
    let masked = (unpack4xI8(word) * mask_weight() + 32) >> vec4(6u);
    windows[team].masked[member] = pack4xI8(clamp(masked, vec4(-127), vec4(127)));
    windows[team].embeddings[member] = word;
}

// Gives the window's part of the member's hidden unit, which both nibbles share.
fn sum_window() -> i32 {
    var sum = 0;
    // #unroll
    for (var position = 0u; position < WINDOW; position++) {
        sum += dot4I8Packed(windows[team].masked[position], weights_at(HIDDEN_WEIGHTS + 4u * position, member));
    }
    return sum;
}

// Turns the inputs into the powers. The whole workgroup calls it.
fn run_network(window_sum: i32, state: u32) {
    var sum = window_sum + (network.parameters[16u * (HIDDEN_BIASES + state) + member] >> 10u);
    // #unroll
    for (var source = 0u; source < SOURCES; source++) {
        sum += dot4I8Packed(activations[cell].features[source], weights_at(HIDDEN_WEIGHTS + 4u * (WINDOW + source), member));
    }
    activations[cell].hidden[member] = clamp((sum + 32) >> 6u, 0, 127);
    workgroupBarrier();

    let biases = 16u * (HEAD_BIASES + 3u * state) + member;
    var heads = vec3(network.parameters[biases], network.parameters[biases + 16u], network.parameters[biases + 32u]) >> vec3(9u);
    // #unroll
    for (var word = 0u; word < 4u; word++) {
        let unit = 4u * word;
        let low = vec2(activations[cell].hidden[unit], activations[cell].hidden[unit + 1u]);
        let four = pack4xI8(vec4(low, activations[cell].hidden[unit + 2u], activations[cell].hidden[unit + 3u]));
        heads += vec3(
            dot4I8Packed(four, weights_at(HEAD_WEIGHTS + unit, member)),
            dot4I8Packed(four, weights_at(HEAD_WEIGHTS + 16u + unit, member)),
            dot4I8Packed(four, weights_at(HEAD_WEIGHTS + 32u + unit, member)),
        );
    }
    heads = (heads + 8) >> vec3(4u);
    trust[team][member] = heads.yz;
    workgroupBarrier();

    var weighed = 0;
    // #unroll
    for (var source = 0u; source < SOURCES; source++) {
        weighed += dot(trust[team][source], evidence_of(source, member));
    }
    let score = 2 * heads.x + (weighed >> 5u);
    scores[team][member] = score;
    workgroupBarrier();

    var top = score;
    // #unroll
    for (var nibble = 0u; nibble < 16u; nibble++) {
        top = max(top, scores[team][nibble]);
    }
    let fraction = u32(top - score) % 256u;
    let curve = (fraction * (44032u - 44u * fraction)) >> 8u;
    activations[cell].powers[member] = (65536u - curve) >> min(u32(top - score) / 256u, 31u);
    workgroupBarrier();
}

// Gives the factor that turns powers into frequencies.
fn frequency_factor() -> u32 {
    var total = 0u;
    // #unroll
    for (var nibble = 0u; nibble < 16u; nibble++) {
        total += activations[cell].powers[nibble];
    }
    return (65520u << 16u) / total;
}

fn frequency_of(nibble: u32, factor: u32) -> u32 {
    return 1u + ((activations[cell].powers[nibble] * factor) >> 16u);
}
