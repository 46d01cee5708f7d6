// The step that codes each stream into its slot, from its last element to its first.

// Each symbol's start, and its frequency in the high half.
var<workgroup> spans: array<u32, L3_SYMBOLS>;
var<workgroup> lengths: array<u32, LANES>;
var<workgroup> block_words: array<u32, GROUP_BLOCKS>;

var<private> state: u32;
// The last two halves, the latest in the low one; the halves so far; and the last word that was written.
var<private> pending: u32;
var<private> halves: u32;
var<private> written_at: u32;

fn put_half_if(is_full: bool) {
    pending = select(pending, (pending << 16u) | (state & 0xffffu), is_full);
    state = select(state, state >> 16u, is_full);
    halves += u32(is_full);
    if is_full && halves % 2u == 0u {
        written_at -= L3_STREAMS;
        slots[written_at] = pending;
    }
}

fn put_symbol(symbol: u32) {
    let span = spans[symbol];
    let frequency = span >> 16u;
    put_half_if(state >> (32u - L3_SLOT_BITS) >= frequency);
    state += state / frequency * (L3_SLOTS - frequency) + (span & 0xffffu);
}

// The piece of a field from bit `at` on.
fn put_piece(model: Model, parts: Parts, at: u32) {
    let bits = select(min(max(model.width, at) - at, 16u), 0u, parts.is_zero);
    put_half_if(state >> 1u >> (31u - bits) != 0u);
    state = (state << bits) | (rest_bits(parts.rest, (model.shift + at) % 64u) & l3_mask(bits));
}

fn put_float(model: Model, is_sparse: bool, low: u32, top: u32) {
    let parts = parts_of(low, top);
    if is_sparse {
        if L3_ELEMENT_BYTES == 8u {
            put_piece(model, parts, 48u);
            put_piece(model, parts, 32u);
        }
        if L3_ELEMENT_BYTES >= 4u {
            put_piece(model, parts, 16u);
        }
        put_piece(model, parts, 0u);
    }
    put_symbol(select(parts.symbol, parts.sparse_symbol, is_sparse));
}

fn put_word(model: Model, is_sparse: bool, word: u32) {
    if L3_ELEMENT_BYTES == 1u {
        put_symbol(word >> 24u);
        put_symbol((word >> 16u) & 255u);
        put_symbol((word >> 8u) & 255u);
        put_symbol(word & 255u);
    } else if L3_ELEMENT_BYTES == 2u {
        put_float(model, is_sparse, 0u, word >> 16u);
        put_float(model, is_sparse, 0u, word & 0xffffu);
    } else {
        put_float(model, is_sparse, 0u, word);
    }
}

fn put_vector(model: Model, is_sparse: bool, words: vec4<u32>) {
    if L3_ELEMENT_BYTES == 8u {
        put_float(model, is_sparse, words.z, words.w);
        put_float(model, is_sparse, words.x, words.y);
    } else {
        put_word(model, is_sparse, words.w);
        put_word(model, is_sparse, words.z);
        put_word(model, is_sparse, words.y);
        put_word(model, is_sparse, words.x);
    }
}

// Gives its length.
fn code_stream(job: Job, model: Model, block: u32, stream: u32) -> u32 {
    state = L3_LEAST_STATE;
    written_at = slot_end(job, block) + stream;
    let first = block * L3_BLOCK_VECTORS + stream;
    var left = (block_vectors(job, block) + L3_STREAMS - 1u - stream) / L3_STREAMS;
    var next = raw_vector(job, first + L3_STREAMS * (max(left, 1u) - 1u));
    for (; left > 0u; left--) {
        // Only the array's last vector has padding, and it is the first that its stream takes.
        let words = next;
        let at = job.raw_at - plan.origins[0] + 4u * (first + L3_STREAMS * (max(left, 2u) - 2u));
        next = vec4(raw[at], raw[at + 1u], raw[at + 2u], raw[at + 3u]);
        if L3_ELEMENT_BYTES > 1u && model.coding == L3_SPARSE {
            put_vector(model, true, words);
        } else {
            put_vector(model, false, words);
        }
    }
    put_half_if(true);
    put_half_if(true);
    let length = halves;
    put_half_if(length % 2u == 1u);
    return length;
}

@compute @workgroup_size(LANES)
fn code(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = job_of(group.x);
    if job.window_start > 0u || job.bytes == 0u {
        return;
    }
    let model = model_of(job);
    for (var symbol = lane; symbol < L3_SYMBOLS; symbol += LANES) {
        let span = load(job.record_at + symbol);
        spans[symbol] = (span % L3_SLOTS) | (((span >> 11u) & 4095u) << 16u);
    }
    workgroupBarrier();
    let first_block = job.first_block + (group.x - job.first_workgroup) * GROUP_BLOCKS;
    if first_block + lane / L3_STREAMS < job.end_block {
        lengths[lane] = code_stream(job, model, first_block + lane / L3_STREAMS, lane % L3_STREAMS);
    }
    workgroupBarrier();

    let block = first_block + lane;
    let has_block = lane < GROUP_BLOCKS && block < job.end_block;
    if has_block {
        var words = L3_LENGTH_WORDS + field_words(job, model, block) + 1u;
        for (var pair = 0u; pair < L3_LENGTH_WORDS; pair++) {
            let two = vec2(lengths[lane * L3_STREAMS + 2u * pair], lengths[lane * L3_STREAMS + 2u * pair + 1u]);
            atomicStore(&records[block_record(job, block) + pair], two.x | (two.y << 16u));
            words += (two.x + 1u) / 2u + (two.y + 1u) / 2u;
        }
        block_words[lane] = words;
    }
    workgroupBarrier();
    if has_block {
        var before = 0u;
        for (var other = 0u; other < lane; other++) {
            before += block_words[other];
        }
        atomicStore(&records[block_record(job, block) + L3_LENGTH_WORDS], before);
        atomicMax(&records[group_record(job, block / GROUP_BLOCKS)], before + block_words[lane]);
    }
}

fn field_words(job: Job, model: Model, block: u32) -> u32 {
    return select(0u, l3_field_words(block_vectors(job, block), model.width), model.coding == L3_SPLIT);
}
