// Carries a learner's errors back through the network, and adds its gradients to those of all other learners.
// #use model.wgsl, network.wgsl, sources.wgsl
// #use CONTEXTS, EMBEDDINGS, HEAD_BIASES, HEAD_WEIGHTS, HIDDEN_BIASES, HIDDEN_WEIGHTS, LEARNERS, MASK
// #use MAX_HIDDEN_ERROR, MAX_INPUT_ERROR, SOURCES, TEAMS, WINDOW

struct Errors {
    // Each column has the errors of the three heads.
    heads: array<vec4<i32>, 16>,
    // These are the sums over both nibbles.
    hidden: array<i32, 16>,
}

var<workgroup> errors: array<Errors, TEAMS>;

fn is_learner() -> bool {
    return ((stream + now) & (((1u << job.stream_bits) - 1u) / LEARNERS)) == 0u;
}

fn add_gradient(row: u32, column: u32, term: i32) {
    atomicAdd(&sums.gradients[16u * row + column], term);
}

fn add_gradients(first_row: u32, column: u32, terms: vec4<i32>) {
    add_gradient(first_row, column, terms.x);
    add_gradient(first_row + 1u, column, terms.y);
    add_gradient(first_row + 2u, column, terms.z);
    add_gradient(first_row + 3u, column, terms.w);
}

// Adds the gradients of the member's hidden unit for one word of the inputs.
fn add_input_gradients(word: u32, error: i32) {
    add_gradients(HIDDEN_WEIGHTS + 4u * word, member, unpack4xI8(activations[team].inputs[word]) * error);
}

fn score_error(own: u32, nibble: u32, factor: u32) -> i32 {
    return (i32(frequency_of(own, factor)) - select(0, 65536, own == nibble) + 8) >> 4u;
}

// Adds the gradients for one nibble, except the window's. Gives the error of the member's hidden unit. The whole workgroup
// calls it.
fn propagate(nibble: u32, factor: u32, state: u32) -> i32 {
    var own = vec3(0);
    if is_learner() {
        var trust = vec2(0);
        if member < CONTEXTS {
            // #unroll
            for (var other = 0u; other < 16u; other++) {
                trust += evidence_of(member, other) * score_error(other, nibble, factor);
            }
        } else if member < SOURCES {
            let guess = sources[team].guesses[member - CONTEXTS] % 16u;
            trust = evidence_of(member, guess) * score_error(guess, nibble, factor);
        }
        own = vec3(score_error(member, nibble, factor), (trust + 32) >> vec2(6u));
        errors[team].heads[member] = vec4(own, 0);
    }
    workgroupBarrier();
    if !is_learner() {
        return 0;
    }

    var sum = 0;
    let row = HEAD_WEIGHTS + member / 4u * 4u;
    // #unroll
    for (var column = 0u; column < 16u; column++) {
        let words = vec3(weights_at(row, column), weights_at(row + 16u, column), weights_at(row + 32u, column));
        sum += dot(errors[team].heads[column].xyz, extractBits(vec3<i32>(words), 8u * (member % 4u), 8u));
    }
    // #unroll
    for (var unit = 0u; unit < 16u; unit++) {
        let terms = own * activations[team].hidden[unit];
        add_gradient(HEAD_WEIGHTS + unit, member, terms.x);
        add_gradient(HEAD_WEIGHTS + 16u + unit, member, terms.y);
        add_gradient(HEAD_WEIGHTS + 32u + unit, member, terms.z);
    }
    add_gradient(HEAD_BIASES + 3u * state, member, 32 * own.x);
    add_gradient(HEAD_BIASES + 3u * state + 1u, member, 32 * own.y);
    add_gradient(HEAD_BIASES + 3u * state + 2u, member, 32 * own.z);

    let hidden = activations[team].hidden[member];
    let is_live = hidden > 0 && (hidden < 127 || sum > 0);
    let error = select(0, clamp((sum + 64) >> 7u, -i32(MAX_HIDDEN_ERROR), i32(MAX_HIDDEN_ERROR)), is_live);
    // #unroll
    for (var source = 0u; source < SOURCES; source++) {
        add_input_gradients(WINDOW + source, error);
    }
    add_gradient(HIDDEN_BIASES + state, member, 32 * error);
    return error;
}

// Adds the gradients of the window's weights, the embeddings and the mask. The whole workgroup calls it.
fn propagate_to_window(hidden_error: i32, embedding: vec4<i32>) {
    errors[team].hidden[member] = hidden_error;
    workgroupBarrier();
    if !is_learner() {
        return;
    }
    // #unroll
    for (var position = 0u; position < WINDOW; position++) {
        add_input_gradients(position, hidden_error);
    }
    var sum = vec4(128);
    // #unroll
    for (var unit = 0u; unit < 16u; unit++) {
        sum += unpack4xI8(weights_at(HIDDEN_WEIGHTS + 4u * member, unit)) * errors[team].hidden[unit];
    }
    let own = clamp(sum >> vec4(8u), vec4(-i32(MAX_INPUT_ERROR)), vec4(i32(MAX_INPUT_ERROR)));
    add_gradient(MASK, member, dot(own, embedding));
    let byte = byte_before(member + 1u);
    add_gradients(EMBEDDINGS + byte / 16u * 4u, byte % 16u, own * mask_weight());
}
