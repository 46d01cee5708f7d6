// Keeps a stream's matches as src/codec/pac/matches.rs does. Three members of a team take one each.
// #use model.wgsl
// #use HISTORY, MAX_LENGTH, ORDERS

// This stands for a byte or a nibble where there is no guess. A byte that has it has no high nibble either.
const NO_GUESS = 256u;

// The loops below take four bytes at a time.
const_assert ORDERS.y == 5u * 4u && HISTORY == 8u * 4u;

// Lets the table's candidate replace the match if it is better.
fn find_match(number: u32) -> Match {
    var own = streams[stream].matches[number];
    let order = select(select(ORDERS.x, ORDERS.y, number == 1u), ORDERS.z, number == 2u);
    var hash = select(0u, mix_hash(stream, 0u), number == 2u);
    // #unroll
    for (var age = 0u; age < 5u; age++) {
        hash = select(hash, mix_hash(hash, four_of(stream, now, age)), age < order / 4u);
    }
    own.entry = index_of(hash, job.table_bits + 2u);
    let candidate = atomicLoad(&pointers[own.entry]);
    if candidate != 0u && candidate != own.pointer && own.length < HISTORY {
        let owner = extractBits(candidate, 0u, job.stream_bits);
        var equal = HISTORY;
        // #unroll
        for (var age = 0u; age < 8u; age++) {
            let difference = four_of(owner, candidate >> job.stream_bits, age) ^ four_of(stream, now, age);
            equal = min(equal, select(4u * age + countLeadingZeros(difference) / 8u, HISTORY, difference == 0u));
        }
        if equal >= order && equal > own.length {
            own = Match(candidate, equal, 0u, own.entry);
        }
    }
    return own;
}

fn guess_of(own: Match) -> u32 {
    let at = extractBits(own.pointer, 0u, job.stream_bits) * job.steps + (own.pointer >> job.stream_bits);
    return select(byte_at(at), NO_GUESS, own.pointer == 0u);
}

fn advanced(own: Match, is_right: bool) -> Match {
    if own.pointer == 0u {
        return own;
    }
    let misses = ((own.misses << 1u) | u32(!is_right)) & 0xffffu;
    let equal = select(0u, min(own.length + 1u, MAX_LENGTH), is_right);
    return Match(own.pointer + (1u << job.stream_bits), equal, misses, own.entry);
}
