// Ends a step. The first teams update the network, and each of the others writes what one stream has left.
// #use model.wgsl
// #use MATCHES, MAX_PARAMETER, ROWS, TEAMS

// Moves a parameter against its gradient, and gives its new weight.
fn learn(at: u32) -> i32 {
    let gradient = atomicExchange(&sums.gradients[at], 0);
    let size = network.sizes[at] + ((abs(gradient) - network.sizes[at]) >> min(firstLeadingBit(now + 1u), 8u));
    let sixteenths = u32(abs(gradient)) / u32((size >> 4u) + (abs(gradient) >> 7u) + 8);
    let moved = sign(gradient) * i32(sixteenths * (75u + 500000u / (now + 750u)));
    let parameter = clamp(network.parameters[at] - moved, -i32(MAX_PARAMETER), i32(MAX_PARAMETER));
    network.sizes[at] = size;
    network.parameters[at] = parameter;
    return (parameter + 32768) >> 16u;
}

fn write_stream() {
    let place = streams[stream].places[member];
    if atomicLoad(&claims[place]) == claim_for(member) {
        slots[place] = streams[stream].counted[member];
    }
    if member < MATCHES {
        atomicMax(&pointers[streams[stream].matches[member].entry], (now << job.stream_bits) | stream);
    }
    if member == 0u && job.is_decoding != 0u {
        plain[(stream * job.steps + now) / 4u] |= streams[stream].byte << (8u * (now % 4u));
    }
}

@compute @workgroup_size(16u * TEAMS)
fn commit(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    team = lane / 16u;
    member = lane % 16u;
    now = network.step_to_commit;
    let number = group.x * TEAMS + team;
    if number < ROWS / 4u {
        let at = 64u * number + member;
        let weights = vec4(learn(at), learn(at + 16u), learn(at + 32u), learn(at + 48u));
        network.weights[16u * number + member] = pack4xI8(weights);
    } else {
        stream = number - ROWS / 4u;
        write_stream();
    }
    if group.x == 0u && lane == 0u {
        network.step_to_predict = now + 1u;
    }
    report_finished();
}
