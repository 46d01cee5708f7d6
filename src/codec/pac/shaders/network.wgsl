// Runs the network forwards. A member takes a column of it.
// #use model.wgsl, sources.wgsl
// #use EMBEDDINGS, HEAD_BIASES, HEAD_WEIGHTS, HIDDEN_BIASES, HIDDEN_WEIGHTS, MASK, SOURCES, TEAMS, WINDOW

// What a team's members have computed for one another.
struct Activations {
    // Each position of the masked window has a word of four inputs, and then each source has.
    inputs: array<u32, WINDOW + SOURCES>,
    hidden: array<i32, 16>,
    // Each source has a weight for both kinds of its evidence.
    trust: array<vec2<i32>, 16>,
    scores: array<i32, 16>,
    // A nibble's power is 65,536 times its probability over that of the likeliest nibble.
    powers: array<u32, 16>,
}

var<workgroup> activations: array<Activations, TEAMS>;

// Gives a column's weights in four rows. `row` is a multiple of 4.
fn weights_at(row: u32, column: u32) -> u32 {
    return network.weights[4u * row + column];
}

fn mask_weight() -> i32 {
    return unpack4xI8(weights_at(MASK, member)).x;
}

// Gives the embedding at the member's position, and shows it to the team under the mask. Only the newest byte is looked up.
fn embed(last: u32) -> vec4<i32> {
    var word = weights_at(EMBEDDINGS + last / 16u * 4u, last % 16u);
    if member == 0u {
        streams[stream].window[now % WINDOW] = word;
    } else {
        word = streams[stream].window[(now - member) % WINDOW];
    }
    let masked = (unpack4xI8(word) * mask_weight() + 32) >> vec4(6u);
    activations[team].inputs[member] = pack4xI8(clamp(masked, vec4(-127), vec4(127)));
    return unpack4xI8(word);
}

// Gives what one word of the inputs adds to the member's hidden unit.
fn hidden_term(word: u32) -> i32 {
    return dot4I8Packed(activations[team].inputs[word], weights_at(HIDDEN_WEIGHTS + 4u * word, member));
}

// Gives the window's part of the member's hidden unit, which both nibbles share.
fn sum_window() -> i32 {
    var sum = 0;
    // #unroll
    for (var position = 0u; position < WINDOW; position++) {
        sum += hidden_term(position);
    }
    return sum;
}

// Turns the inputs into the powers. The whole workgroup calls it.
fn run_network(window_sum: i32, state: u32) {
    var sum = window_sum + (network.parameters[16u * (HIDDEN_BIASES + state) + member] >> 10u);
    // #unroll
    for (var source = 0u; source < SOURCES; source++) {
        sum += hidden_term(WINDOW + source);
    }
    activations[team].hidden[member] = clamp((sum + 32) >> 6u, 0, 127);
    workgroupBarrier();

    let biases = 16u * (HEAD_BIASES + 3u * state) + member;
    var heads = vec3(network.parameters[biases], network.parameters[biases + 16u], network.parameters[biases + 32u]) >> vec3(9u);
    // #unroll
    for (var word = 0u; word < 4u; word++) {
        let unit = 4u * word;
        let low = vec2(activations[team].hidden[unit], activations[team].hidden[unit + 1u]);
        let four = pack4xI8(vec4(low, activations[team].hidden[unit + 2u], activations[team].hidden[unit + 3u]));
        heads += vec3(
            dot4I8Packed(four, weights_at(HEAD_WEIGHTS + unit, member)),
            dot4I8Packed(four, weights_at(HEAD_WEIGHTS + 16u + unit, member)),
            dot4I8Packed(four, weights_at(HEAD_WEIGHTS + 32u + unit, member)),
        );
    }
    heads = (heads + 8) >> vec3(4u);
    activations[team].trust[member] = heads.yz;
    workgroupBarrier();

    var weighed = 0;
    // #unroll
    for (var source = 0u; source < SOURCES; source++) {
        weighed += dot(activations[team].trust[source], evidence_of(source, member));
    }
    let score = 2 * heads.x + (weighed >> 5u);
    activations[team].scores[member] = score;
    workgroupBarrier();

    var top = score;
    // #unroll
    for (var nibble = 0u; nibble < 16u; nibble++) {
        top = max(top, activations[team].scores[nibble]);
    }
    let fraction = u32(top - score) % 256u;
    let curve = (fraction * (44032u - 44u * fraction)) >> 8u;
    activations[team].powers[member] = (65536u - curve) >> min(u32(top - score) / 256u, 31u);
    workgroupBarrier();
}

// Gives the factor that turns powers into frequencies.
fn frequency_factor() -> u32 {
    var total = 0u;
    // #unroll
    for (var nibble = 0u; nibble < 16u; nibble++) {
        total += activations[team].powers[nibble];
    }
    return (65520u << 16u) / total;
}

fn frequency_of(nibble: u32, factor: u32) -> u32 {
    return 1u + ((activations[team].powers[nibble] * factor) >> 16u);
}
