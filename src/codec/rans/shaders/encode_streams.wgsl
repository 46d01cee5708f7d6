// The step `code` encodes each rANS stream into `scratch`, from its last element to its first. A stream is
// written in halves of a word.
// #use encode.wgsl, format.wgsl, plan.wgsl
// #use EncodeJob, GROUP_BLOCKS, L3_BLOCK_VECTORS, L3_ELEMENT_BYTES, L3_LEAST_STATE, L3_SLOTS, L3_SLOT_BITS
// #use L3_SPARSE, L3_SPLIT, L3_STREAMS, L3_SYMBOLS, LANES

// For each symbol, `spans` holds its first table slot with its frequency in the high half, and then the bits
// of the `f32` 1 / frequency. `fine_reciprocals` holds 2^FINE_BITS / frequency, rounded up.
var<workgroup> spans: array<vec2<u32>, L3_SYMBOLS>;
var<workgroup> fine_reciprocals: array<u32, L3_SYMBOLS>;
const FINE_BITS = 25u;
// This holds each lane's last 8 words, a row apart. At the end, the first row has the streams' lengths.
var<workgroup> recent: array<u32, 8u * LANES>;
var<workgroup> block_words: array<u32, GROUP_BLOCKS>;

var<private> own_lane: u32;
var<private> state: u32;
// This holds the last two halves, with the latest in its low half.
var<private> pending: u32;
// The stream has this many halves so far, and `flushed` of them are in `scratch`. The last word that was
// written there is at `written_at`.
var<private> halves: u32;
var<private> flushed: u32;
var<private> written_at: u32;

fn recent_at(half: u32) -> u32 {
    return (half & 14u) * (LANES / 2u) + own_lane;
}

fn put_half_if(is_full: bool) {
    pending = select(pending, (pending << 16u) | (state & 0xffffu), is_full);
    state = select(state, state >> 16u, is_full);
    halves += u32(is_full);
    recent[recent_at(halves - 1u)] = pending;
}

// Lanes write four words at a time, so that those of a block mostly write the same rows together. It is
// called before 8 more halves can come.
fn flush() {
    if halves - flushed >= 8u {
        let at = recent_at(flushed);
        scratch[written_at - L3_STREAMS] = recent[at];
        scratch[written_at - 2u * L3_STREAMS] = recent[at + LANES];
        scratch[written_at - 3u * L3_STREAMS] = recent[at + 2u * LANES];
        scratch[written_at - 4u * L3_STREAMS] = recent[at + 3u * LANES];
        written_at -= 4u * L3_STREAMS;
        flushed += 8u;
    }
}

fn put_symbol(symbol: u32) {
    let span = spans[symbol];
    let frequency = span.x >> 16u;
    put_half_if(state >> (32u - L3_SLOT_BITS) >= frequency);
    // The quotient is below 2^21, so in a sum with 2^23 it is the low bits. WGSL's bounds on rounding
    // keep that within 3 of the truth. Less 4, it leaves under 8 frequencies, which integers divide exactly.
    let sum = fma(f32(state), bitcast<f32>(span.y), 8388608.0);
    var quotient = bitcast<u32>(sum) - 0x4b000000u - 4u;
    quotient += ((state - quotient * frequency) * fine_reciprocals[symbol]) >> FINE_BITS;
    state += quotient * (L3_SLOTS - frequency) + (span.x & 0xffffu);
}

// Encodes the piece of a field from bit `at` on.
fn put_piece(model: Model, parts: Parts, at: u32) {
    let bits = select(min(max(model.width, at) - at, 16u), 0u, parts.is_zero);
    put_half_if((state >> 1u) >> (31u - bits) != 0u);
    state = (state << bits) | (mantissa_bits(parts.mantissa, (model.shift + at) % 64u) & l3_mask(bits));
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

fn put_words(model: Model, is_sparse: bool, words: vec2<u32>) {
    if L3_ELEMENT_BYTES == 8u {
        put_float(model, is_sparse, words.x, words.y);
    } else {
        put_word(model, is_sparse, words.y);
        put_word(model, is_sparse, words.x);
    }
}

fn put_vector(model: Model, is_sparse: bool, words: vec4<u32>) {
    put_words(model, is_sparse, words.zw);
    if L3_ELEMENT_BYTES == 1u || is_sparse {
        flush();
    }
    put_words(model, is_sparse, words.xy);
    flush();
}

// `first` is the stream's first vector.
fn put_vectors(job: EncodeJob, model: Model, is_sparse: bool, first: u32, count: u32) {
    let stream = first % L3_STREAMS;
    let block_at = job.raw_at - plan.origins[0] + 4u * (first - stream);
    // Only the array's last vector has padding, and it is the first that its stream takes.
    var next = raw_vector(job, first + L3_STREAMS * (max(count, 1u) - 1u));
    var touched = 0u;
    for (var left = count; left > 0u; left--) {
        let words = next;
        let at = block_at + 4u * (L3_STREAMS * (max(left, 2u) - 2u) + stream);
        next = vec4(raw[at], raw[at + 1u], raw[at + 2u], raw[at + 3u]);
        if left % 4u == 0u {
            // As in `l3_touch`: this brings later vectors into the cache, and the mask is 0.
            state |= touched & (model.symbols & 512u);
            touched = raw[block_at + 4u * L3_STREAMS * (max(left, 9u) - 9u) + 16u * stream];
        }
        put_vector(model, is_sparse, words);
    }
}

// Encodes a stream, and gives its length in halves.
fn code_stream(job: EncodeJob, model: Model, block: u32, stream: u32) -> u32 {
    state = L3_LEAST_STATE;
    written_at = scratch_end(job, block) + stream;
    let first = block * L3_BLOCK_VECTORS + stream;
    let count = (block_vectors(job, block) + L3_STREAMS - 1u - stream) / L3_STREAMS;
    if L3_ELEMENT_BYTES > 1u && model.coding == L3_SPARSE {
        put_vectors(job, model, true, first, count);
    } else {
        put_vectors(job, model, false, first, count);
    }
    put_half_if(true);
    put_half_if(true);
    let length = halves;
    put_half_if(length % 2u == 1u);
    for (; flushed < halves; flushed += 2u) {
        written_at -= L3_STREAMS;
        scratch[written_at] = recent[recent_at(flushed)];
    }
    return length;
}

fn code_streams(job: EncodeJob, workgroup: u32, lane: u32) {
    if job.window_start > 0u || job.bytes == 0u {
        return;
    }
    let model = model_of(job);
    own_lane = lane;
    for (var symbol = lane; symbol < L3_SYMBOLS; symbol += LANES) {
        let span = load(job.record_at + symbol);
        let frequency = max((span >> 11u) & 4095u, 1u);
        fine_reciprocals[symbol] = l3_ceil_div(1u << FINE_BITS, frequency);
        spans[symbol] = vec2((span % L3_SLOTS) | (frequency << 16u), bitcast<u32>(1.0 / f32(frequency)));
    }
    workgroupBarrier();
    let first_block = job.first_block + (workgroup - job.first_workgroup) * GROUP_BLOCKS;
    if first_block + lane / L3_STREAMS < job.end_block {
        recent[lane] = code_stream(job, model, first_block + lane / L3_STREAMS, lane % L3_STREAMS);
    }
    workgroupBarrier();

    let block = first_block + lane;
    let has_block = lane < GROUP_BLOCKS && block < job.end_block;
    if has_block {
        var words = L3_LENGTH_WORDS + field_words(job, model, block) + 1u;
        for (var pair = 0u; pair < L3_LENGTH_WORDS; pair++) {
            let two = vec2(recent[lane * L3_STREAMS + 2u * pair], recent[lane * L3_STREAMS + 2u * pair + 1u]);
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

@compute @workgroup_size(LANES)
fn code(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = job_of(group.x);
    code_streams(job, group.x, lane);
    report_finished(job, lane);
}

fn field_words(job: EncodeJob, model: Model, block: u32) -> u32 {
    return select(0u, l3_field_words(block_vectors(job, block), model.width), model.coding == L3_SPLIT);
}
