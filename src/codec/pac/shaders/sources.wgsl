// Reads and updates the slots, and describes the contexts and the matches to the network. A member takes a source.
// #use matches.wgsl, model.wgsl
// #use CONTEXTS, COPY_LENGTH, MATCHES, MAX_COUNT, TEAMS

const COUNT_BITS = vec4(0x7f7f7f7fu);

// What the sources say of a nibble.
struct Sources {
    // Each context has four words of counts, and the factor that turns a count into a share.
    counts: array<u32, 4u * CONTEXTS>,
    factors: array<u32, CONTEXTS>,
    // Each match has a nibble or `NO_GUESS`, and its length.
    guesses: array<u32, MATCHES>,
    lengths: array<u32, MATCHES>,
}

var<workgroup> sources: array<Sources, 2u * TEAMS>;

struct Slot {
    counts: vec4<u32>,
    // This has the tag's bits in their places.
    tag: vec4<u32>,
    place: u32,
}

fn total_of(slot: vec4<u32>) -> u32 {
    let counts = slot & COUNT_BITS;
    return dot4U8Packed(counts.x + counts.y, 0x01010101u) + dot4U8Packed(counts.z + counts.w, 0x01010101u);
}

fn log_of(count: u32) -> u32 {
    let number = min(count + 1u, 1024u);
    return 12u * firstLeadingBit(number) + ((12u * number) >> firstLeadingBit(number)) - 12u;
}

// Finds the slot of the member's context, and shows its counts to the team.
fn find_slot(hash: u32) -> Slot {
    let first = ((member / 2u) << (job.table_bits - 2u)) | index_of(hash, job.table_bits - 2u);
    let tag = (((vec4(hash) >> vec4(0u, 4u, 8u, 12u)) & vec4(15u)) * 0x10204080u) & vec4(0x80808080u);
    let one = slots[first];
    let other = slots[first ^ 1u];
    let is_first = all((one & ~COUNT_BITS) == tag);
    let is_second = all((other & ~COUNT_BITS) == tag);
    let takes_second = !is_first && (is_second || total_of(other) < total_of(one));
    let counts = select(vec4(0u), select(one, other, takes_second) & COUNT_BITS, is_first || is_second);
    sources[cell].counts[4u * member] = counts.x;
    sources[cell].counts[4u * member + 1u] = counts.y;
    sources[cell].counts[4u * member + 2u] = counts.z;
    sources[cell].counts[4u * member + 3u] = counts.w;
    sources[cell].factors[member] = 65024u / (2u * total_of(counts) + 1u);
    return Slot(counts, tag, first ^ u32(takes_second));
}

fn count_of(context: u32, nibble: u32) -> u32 {
    return extractBits(sources[cell].counts[4u * context + nibble / 4u], 8u * (nibble % 4u), 8u);
}

fn share_of(context: u32, count: u32) -> u32 {
    return (count * sources[cell].factors[context]) >> 8u;
}

// Gives both kinds of a source's evidence for a nibble.
fn evidence_of(source: u32, nibble: u32) -> vec2<i32> {
    if source < CONTEXTS {
        let count = count_of(source, nibble);
        let logarithm = min(min(25u * count, 3u * count + 30u), min(count + 50u, count / 4u + 70u));
        return vec2<i32>(vec2(logarithm, share_of(source, count)));
    }
    let strengths = vec2(64, i32(log_of(sources[cell].lengths[source - CONTEXTS])));
    return select(vec2(0), strengths, sources[cell].guesses[source - CONTEXTS] == nibble);
}

fn context_features(counts: vec4<u32>) -> vec4<u32> {
    var best = NO_GUESS;
    var longest = 0u;
    // #unroll
    for (var number = 0u; number < MATCHES; number++) {
        if sources[cell].guesses[number] != NO_GUESS && sources[cell].lengths[number] >= longest {
            best = sources[cell].guesses[number];
            longest = sources[cell].lengths[number];
        }
    }
    let tops = max(max(unpack4xU8(counts.x), unpack4xU8(counts.y)), max(unpack4xU8(counts.z), unpack4xU8(counts.w)));
    let top = max(max(tops.x, tops.y), max(tops.z, tops.w));
    let seen = dot(countOneBits((counts + COUNT_BITS) & ~COUNT_BITS), vec4(1u));
    let guessed = select(count_of(member, best % 16u), 0u, best == NO_GUESS);
    return vec4(log_of(total_of(counts)), share_of(member, top) / 2u, 7u * seen, share_of(member, guessed) / 2u);
}

fn match_features(own: Match) -> vec4<u32> {
    let guess = sources[cell].guesses[member - CONTEXTS];
    var support = 0u;
    // #unroll
    for (var context = 0u; context < CONTEXTS; context++) {
        support += share_of(context, count_of(context, guess % 16u));
    }
    return vec4(32u, log_of(own.length), 7u * countOneBits(own.misses), support / 16u) * u32(guess != NO_GUESS);
}

// Claims the slot, and leaves it for `commit` as it is after one more of this nibble. Without a claim, `commit` writes nothing.
fn count_nibble(slot: Slot, nibble: u32, write: u32) {
    if sources[cell].lengths[0] >= COPY_LENGTH && sources[cell].guesses[0] == nibble {
        return;
    }
    let counts = select(slot.counts, (slot.counts >> vec4(1u)) & COUNT_BITS, count_of(member, nibble) == MAX_COUNT);
    let one = select(vec4(0u), vec4(1u << (8u * (nibble % 4u))), vec4(nibble / 4u) == vec4(0u, 1u, 2u, 3u));
    streams[stream].counted[write] = (counts + one) | slot.tag;
    streams[stream].places[write] = slot.place;
    atomicMax(&claims[slot.place], claim_for(write));
}
