// Carries a learner's errors back through the network, and adds its gradients to those of all other learners.
//
// A step lasts as long as its slowest team. So where only one of several neighbouring teams is a learner, they all share its work.
// #use model.wgsl, network.wgsl, sources.wgsl
// #use CONTEXTS, EMBEDDINGS, HEAD_BIASES, HEAD_WEIGHTS, HIDDEN_BIASES, HIDDEN_WEIGHTS, LEARNERS, MASK
// #use MAX_HIDDEN_ERROR, MAX_INPUT_ERROR, SOURCES, TEAMS, WINDOW

struct Outcome {
    state: u32,
    // It turns the powers into frequencies.
    factor: u32,
    nibble: u32,
}

struct Errors {
    // Each column has the errors of the three heads.
    heads: array<vec4<i32>, 16>,
    hidden: array<i32, 16>,
}

var<workgroup> outcomes: array<Outcome, 2u * TEAMS>;
var<workgroup> errors: array<Errors, 2u * TEAMS>;

fn add_gradient(row: u32, column: u32, term: i32) {
    atomicAdd(&sums.gradients[16u * row + column], term);
}

// Adds to the member's column of three rows, which are this far apart.
fn add_head_gradients(first_row: u32, gap: u32, terms: vec4<i32>) {
    add_gradient(first_row, member, terms.x);
    add_gradient(first_row + gap, member, terms.y);
    add_gradient(first_row + 2u * gap, member, terms.z);
}

fn add_four_gradients(first_row: u32, column: u32, terms: vec4<i32>) {
    add_gradient(first_row, column, terms.x);
    add_gradient(first_row + 1u, column, terms.y);
    add_gradient(first_row + 2u, column, terms.z);
    add_gradient(first_row + 3u, column, terms.w);
}

fn score_error(nibble: u32, outcome: Outcome) -> i32 {
    return (i32(frequency_of(nibble, outcome.factor)) - select(0, 65536, nibble == outcome.nibble) + 8) >> 4u;
}

fn find_head_errors() {
    let outcome = outcomes[cell];
    var sum = vec2(0);
    if member < CONTEXTS {
        // #unroll
        for (var nibble = 0u; nibble < 16u; nibble++) {
            sum += evidence_of(member, nibble) * score_error(nibble, outcome);
        }
    } else if member < SOURCES {
        let guess = sources[cell].guesses[member - CONTEXTS] % 16u;
        sum = evidence_of(member, guess) * score_error(guess, outcome);
    }
    let own = vec4(score_error(member, outcome), (sum + 32) >> vec2(6u), 0);
    errors[cell].heads[member] = own;
    add_head_gradients(HEAD_BIASES + 3u * outcome.state, 1u, 32 * own);
}

fn find_hidden_errors() {
    var sum = 0;
    let row = HEAD_WEIGHTS + member / 4u * 4u;
    // #unroll
    for (var column = 0u; column < 16u; column++) {
        let words = vec3(weights_at(row, column), weights_at(row + 16u, column), weights_at(row + 32u, column));
        sum += dot(errors[cell].heads[column].xyz, vec3<i32>(words << vec3(24u - 8u * (member % 4u))) >> vec3(24u));
    }
    let hidden = activations[cell].hidden[member];
    let is_live = hidden > 0 && (hidden < 127 || sum > 0);
    let error = select(0, clamp((sum + 64) >> 7u, -i32(MAX_HIDDEN_ERROR), i32(MAX_HIDDEN_ERROR)), is_live);
    errors[cell].hidden[member] = error;
    add_gradient(HIDDEN_BIASES + outcomes[cell].state, member, 32 * error);
}

// Adds the gradients of the embedding at the member's position, and of its mask.
fn add_window_gradients(learner: u32) {
    var sum = vec4(128);
    // #unroll
    for (var unit = 0u; unit < 16u; unit++) {
        let both = errors[2u * learner].hidden[unit] + errors[2u * learner + 1u].hidden[unit];
        sum += unpack4xI8(weights_at(HIDDEN_WEIGHTS + 4u * member, unit)) * both;
    }
    let own = clamp(sum >> vec4(8u), vec4(-i32(MAX_INPUT_ERROR)), vec4(i32(MAX_INPUT_ERROR)));
    add_gradient(MASK, member, dot(own, unpack4xI8(windows[learner].embeddings[member])));
    let byte = byte_before(stream - team + learner, member + 1u);
    add_four_gradients(EMBEDDINGS + byte / 16u * 4u, byte % 16u, own * mask_weight());
}

// Adds the gradients of every `helpers`th row of weights, from the `helper`th on.
fn add_weight_gradients(learner: u32, helper: u32, helpers: u32) {
    let high = 2u * learner;
    let low = high + 1u;
    for (var unit = helper; unit < 16u; unit += helpers) {
        let terms = errors[high].heads[member] * activations[high].hidden[unit];
        add_head_gradients(HEAD_WEIGHTS + unit, 16u, terms + errors[low].heads[member] * activations[low].hidden[unit]);
    }
    let own = vec2(errors[high].hidden[member], errors[low].hidden[member]);
    for (var position = helper; position < WINDOW; position += helpers) {
        let terms = unpack4xI8(windows[learner].masked[position]) * (own.x + own.y);
        add_four_gradients(HIDDEN_WEIGHTS + 4u * position, member, terms);
    }
    for (var source = helper; source < SOURCES; source += helpers) {
        let terms = unpack4xI8(activations[high].features[source]) * own.x + unpack4xI8(activations[low].features[source]) * own.y;
        add_four_gradients(HIDDEN_WEIGHTS + 4u * (WINDOW + source), member, terms);
    }
}

// The whole workgroup calls it, once both nibbles are known.
fn propagate() {
    // One in this many streams is a learner. It is a power of two.
    let period = max((1u << job.stream_bits) / LEARNERS, 1u);
    let helpers = min(period, TEAMS);
    let helper = team & (helpers - 1u);
    // The learner is this many streams after the first of the helpers. If it is not among them, they have nothing to do.
    let ahead = (helper - stream - now) & (period - 1u);
    let learner = team - helper + ahead;
    let parts = select(0u, 2u, ahead < helpers);

    workgroupBarrier();
    for (var part = helper; part < parts; part += helpers) {
        cell = 2u * learner + part;
        find_head_errors();
    }
    workgroupBarrier();
    for (var part = helper; part < parts; part += helpers) {
        cell = 2u * learner + part;
        find_hidden_errors();
    }
    workgroupBarrier();
    if parts > 0u {
        add_weight_gradients(learner, helper, helpers);
        if helper == helpers - 1u {
            add_window_gradients(learner);
        }
    }
}
