// Codes one byte of every stream. It writes nothing that another stream reads, so the workgroups may run in any order.
//
// No loop's length depends on the coded bytes, so a damaged block takes no longer than a sound one.
// #use contexts.wgsl, learn.wgsl, matches.wgsl, model.wgsl, network.wgsl, range.wgsl, sources.wgsl
// #use CONTEXTS, SOURCES, TEAMS

@compute @workgroup_size(16u * TEAMS)
fn predict(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    team = lane / 16u;
    member = lane % 16u;
    stream = group.x * TEAMS + team;
    now = network.step_to_predict;
    let has_context = member < CONTEXTS;
    let has_match = member >= CONTEXTS && member < SOURCES;

    var coder = load_coder();
    let known = byte_at(stream * job.steps + now);
    let four = four_of(stream, now, 0u);
    let hash = context_hash(four, four_of(stream, now, 1u));
    embed(four >> 24u);
    var own_match: Match;
    var guess = NO_GUESS;
    if has_match {
        own_match = find_match(member - CONTEXTS);
        guess = guess_of(own_match);
    }
    workgroupBarrier();
    let window_sum = sum_window();

    var byte = 0u;
    for (var part = 0u; part < 2u; part++) {
        cell = 2u * team + part;
        // For the low nibble, `byte` has the high one.
        var slot: Slot;
        if has_context {
            slot = find_slot(mix_hash(hash, part * (byte + 1u)));
        } else if has_match {
            let is_live = guess != NO_GUESS && (part == 0u || guess / 16u == byte);
            sources[cell].lengths[member - CONTEXTS] = own_match.length;
            sources[cell].guesses[member - CONTEXTS] = select(NO_GUESS, (guess >> (4u - 4u * part)) % 16u, is_live);
        }
        workgroupBarrier();
        if has_context {
            activations[cell].features[member] = pack4xU8(context_features(slot.counts));
        } else if has_match {
            activations[cell].features[member] = pack4xU8(match_features(own_match));
        }
        workgroupBarrier();

        let state = select(byte, 16u + now % 4u, part == 0u);
        run_network(window_sum, state);
        let factor = frequency_factor();
        let nibble = code_nibble(&coder, factor, (known >> (4u - 4u * part)) % 16u);
        if has_context {
            count_nibble(slot, nibble, CONTEXTS * part + member);
        }
        if member == 0u {
            outcomes[cell] = Outcome(state, factor, nibble);
        }
        byte = 16u * byte + nibble;
    }

    // The other members have read the stream's state by now.
    storageBarrier();
    if has_match {
        streams[stream].matches[member - CONTEXTS] = advanced(own_match, guess == byte);
    } else if member == 0u {
        streams[stream].byte = byte;
        store_coder(coder);
        advance_words(byte);
        if stream == 0u {
            network.step_to_commit = now;
        }
    }
    propagate();
    report_finished();
}
