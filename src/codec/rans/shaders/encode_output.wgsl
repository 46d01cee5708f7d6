// The steps `sum` and `pack` write the coded array, as `ArrayWriter` and `write_block` do in
// src/codec/rans/syntax/.
// #use crc.wgsl, encode.wgsl, encode_model.wgsl, encode_streams.wgsl, format.wgsl, plan.wgsl
// #use EncodeJob, GROUP_BLOCKS, L3_BLOCK_VECTORS, L3_ELEMENT_BYTES, L3_HEADER_WORDS, L3_MAGIC, L3_SLOTS
// #use L3_STORED, L3_STREAMS, L3_SYMBOLS, LANES, TEAM, TEAMS

var<workgroup> lane_words: array<u32, LANES>;
var<workgroup> run_words: array<u32, LANES / RUN>;
var<workgroup> head: array<u32, L3_HEADER_WORDS + L3_SYMBOLS>;

// Places the groups, falls back to the stored coding if that is no larger, and writes the array's head. A
// workgroup takes a job.
fn place_groups(job: EncodeJob, lane: u32) {
    if !is_first(job) {
        return;
    }
    let model = model_of(job);
    let blocks = blocks_of(job);
    let groups = l3_ceil_div(blocks, GROUP_BLOCKS);
    let share = l3_ceil_div(groups, LANES);
    let own_end = min(lane * share + share, groups);
    var own_words = 0u;
    for (var number = lane * share; number < own_end; number++) {
        own_words += load(group_record(job, number));
    }
    lane_words[lane] = own_words;
    for (var symbol = lane; symbol < L3_SYMBOLS; symbol += LANES) {
        let span = load(job.record_at + symbol);
        if span != 0u {
            let end = span % L3_SLOTS + ((span >> 11u) & 4095u);
            head[L3_HEADER_WORDS + (span >> 23u)] = symbol | (end << 16u);
        }
    }
    crc_prepare(lane);
    storageBarrier();

    var start = 0u;
    for (var other = lane / RUN * RUN; other < lane; other++) {
        start += lane_words[other];
    }
    if lane % RUN == RUN - 1u {
        run_words[lane / RUN] = start + own_words;
    }
    workgroupBarrier();
    var words = L3_HEADER_WORDS + model.symbols + 1u + blocks;
    for (var run = 0u; run < LANES / RUN; run++) {
        start += select(0u, words, run == lane / RUN);
        words += run_words[run];
    }
    for (var number = lane * share; number < own_end; number++) {
        start += atomicExchange(&records[group_record(job, number)], start);
    }
    let stored_words = L3_HEADER_WORDS + 1u + 4u * vectors_of(job) + blocks;
    let is_stored = words >= stored_words;
    if lane == 0u {
        let coding = select(model.coding, L3_STORED, is_stored);
        head[0] = L3_MAGIC;
        head[1] = L3_VERSION | (job.dtype << 8u) | (coding << 16u);
        head[2] = job.bytes / L3_ELEMENT_BYTES;
        head[3] = 0u;
        head[4] = select(load(job.record_at + WIDTHS), 0u, is_stored);
        head[5] = min(words, stored_words);
        atomicStore(&records[job.record_at + CODING], coding);
        atomicStore(&records[job.record_at + SIZE], 4u * head[5]);
    }
    workgroupBarrier();

    let head_words = select(0u, L3_HEADER_WORDS + (head[4] >> 16u), lane < TEAM);
    var crc = 0u;
    for (var at = lane; at < head_words; at += TEAM) {
        put(job, at, head[at]);
        crc = crc_add(crc, head[at], at, 0u);
    }
    crc = crc_finish(lane, crc, head_words);
    if lane == 0u {
        put(job, head_words, crc);
    }
}

@compute @workgroup_size(LANES)
fn sum(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = plan.jobs[group.x];
    place_groups(job, lane);
    report_finished(job, lane);
}

// A `Packer` is a member's progress through its team's block.
struct Packer {
    block: u32,
    start: u32,
    // The member writes this word of the block next.
    at: u32,
    crc: u32,
}

fn pack_word(job: EncodeJob, packer: ptr<function, Packer>, word: u32) {
    put(job, (*packer).start + (*packer).at, word);
    (*packer).crc = crc_add((*packer).crc, word, (*packer).at, (*packer).block + 1u);
    (*packer).at += TEAM;
}

// Loads that are issued together wait for memory together, so the loops take four words while they can.
fn pack_four(job: EncodeJob, packer: ptr<function, Packer>, words: vec4<u32>) {
    pack_word(job, packer, words.x);
    pack_word(job, packer, words.y);
    pack_word(job, packer, words.z);
    pack_word(job, packer, words.w);
}

const FOUR = vec4(0u, TEAM, 2u * TEAM, 3u * TEAM);

fn mantissas_of(tops: vec4<u32>) -> vec4<u32> {
    return (tops & vec4(0x7fffffu)) | ((tops >> vec4(31u)) << vec4(23u));
}

// Gives the mantissas of each pair of 16-bit floats, a byte each.
fn two_mantissas(pairs: vec4<u32>) -> vec4<u32> {
    let mantissas = (pairs & vec4(0x7f007fu)) | ((pairs >> vec4(8u)) & vec4(0x800080u));
    return (mantissas | (mantissas >> vec4(8u))) & vec4(0xffffu);
}

// Gives words of a block's fields, for elements of 2 or 4 bytes that keep their whole mantissas.
fn whole_field_words(job: EncodeJob, block: u32, at: vec4<u32>) -> vec4<u32> {
    let first = block * L3_BLOCK_VECTORS * 4u;
    if L3_ELEMENT_BYTES == 4u {
        let elements = first + 4u * at / 3u;
        let skipped = 8u * (at % 3u);
        return (mantissas_of(raw_words(job, elements)) >> skipped)
            | (mantissas_of(raw_words(job, elements + 1u)) << (24u - skipped));
    }
    let even = two_mantissas(raw_words(job, first + 2u * at));
    return even | (two_mantissas(raw_words(job, first + 2u * at + 1u)) << vec4(16u));
}

fn mantissa_of(job: EncodeJob, element: u32) -> vec2<u32> {
    if L3_ELEMENT_BYTES == 2u {
        return parts_of(0u, (raw_word(job, element / 2u) >> (element % 2u * 16u)) & 0xffffu).mantissa;
    }
    if L3_ELEMENT_BYTES == 4u {
        return parts_of(0u, raw_word(job, element)).mantissa;
    }
    return parts_of(raw_word(job, 2u * element), raw_word(job, 2u * element + 1u)).mantissa;
}

// Gives word `at` of a block's fields.
fn field_word(job: EncodeJob, model: Model, block: u32, at: u32) -> u32 {
    var element = block * (16u * L3_BLOCK_VECTORS / L3_ELEMENT_BYTES) + 32u * at / model.width;
    let skipped = 32u * at % model.width;
    var word = mantissa_bits(mantissa_of(job, element), model.shift + skipped);
    for (var filled = model.width - skipped; filled < 32u; filled += model.width) {
        element++;
        word |= mantissa_bits(mantissa_of(job, element), model.shift) << filled;
    }
    return word;
}

// Writes a block's lengths, fields and streams, and gives its number of words without the checksum.
fn pack_streams(job: EncodeJob, model: Model, packer: ptr<function, Packer>) -> u32 {
    let block = (*packer).block;
    let record = block_record(job, block);
    let packed = vec4(load(record), load(record + 1u), load(record + 2u), load(record + 3u));
    if (*packer).at < L3_LENGTH_WORDS {
        pack_word(job, packer, packed[(*packer).at]);
    }
    let rows_at = L3_LENGTH_WORDS + field_words(job, model, block);
    if (L3_ELEMENT_BYTES == 2u || L3_ELEMENT_BYTES == 4u) && model.width == 8u * (L3_ELEMENT_BYTES - 1u) {
        while (*packer).at + FOUR.w < rows_at {
            pack_four(job, packer, whole_field_words(job, block, (*packer).at - L3_LENGTH_WORDS + FOUR));
        }
    }
    while L3_ELEMENT_BYTES > 1u && (*packer).at < rows_at {
        pack_word(job, packer, field_word(job, model, block, (*packer).at - L3_LENGTH_WORDS));
    }

    let least = min(packed & vec4(0xffffu), packed >> vec4(16u));
    let rows = (min(min(least.x, least.y), min(least.z, least.w)) + 1u) / 2u;
    var end = rows_at + L3_STREAMS * rows;
    // A member stays with one stream, as the team is a whole number of rows.
    let own = ((*packer).at - rows_at) % L3_STREAMS;
    let own_start = scratch_end(job, block) - L3_STREAMS * stream_words(packed, own);
    while (*packer).at + FOUR.w < end {
        let at = own_start + (*packer).at - rows_at + FOUR;
        pack_four(job, packer, vec4(scratch[at.x], scratch[at.y], scratch[at.z], scratch[at.w]));
    }
    while (*packer).at < end {
        pack_word(job, packer, scratch[own_start + (*packer).at - rows_at]);
    }
    for (var stream = 0u; stream < L3_STREAMS; stream++) {
        end += stream_words(packed, stream) - rows;
        while (*packer).at < end {
            pack_word(job, packer, scratch[scratch_end(job, block) + stream - L3_STREAMS * (end - (*packer).at)]);
        }
    }
    return end;
}

fn stream_words(packed: vec4<u32>, stream: u32) -> u32 {
    return (((packed[stream / 2u] >> (stream % 2u * 16u)) & 0xffffu) + 1u) / 2u;
}

// A team writes a block, its checksum, and its word of the index.
fn pack_blocks(job: EncodeJob, workgroup: u32, lane: u32) {
    let first_block = job.first_block + workgroup * TEAMS - job.first_workgroup * GROUP_BLOCKS;
    if first_block >= job.end_block {
        return;
    }
    let model = model_of(job);
    let block = first_block + lane / TEAM;
    crc_prepare(lane);

    var packer = Packer(block, 0u, lane % TEAM, 0u);
    var words = 0u;
    if block < job.end_block && model.coding == L3_STORED {
        packer.start = L3_HEADER_WORDS + 1u + block * (4u * L3_BLOCK_VECTORS + 1u);
        words = 4u * block_vectors(job, block);
        while packer.at + FOUR.w < words {
            pack_four(job, &packer, raw_words(job, 4u * L3_BLOCK_VECTORS * block + packer.at + FOUR));
        }
        while packer.at < words {
            pack_word(job, &packer, raw_word(job, 4u * L3_BLOCK_VECTORS * block + packer.at));
        }
    } else if block < job.end_block {
        packer.start = load(group_record(job, block / GROUP_BLOCKS))
            + load(block_record(job, block) + L3_LENGTH_WORDS);
        if lane % TEAM == 0u {
            put(job, L3_HEADER_WORDS + model.symbols + 1u + block, packer.start);
        }
        words = pack_streams(job, model, &packer);
    }
    let crc = crc_finish(lane, packer.crc, words);
    if words > 0u && lane % TEAM == 0u {
        put(job, packer.start + words, crc);
    }
}

@compute @workgroup_size(LANES)
fn pack(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = job_of(group.x / (GROUP_BLOCKS / TEAMS));
    pack_blocks(job, group.x, lane);
    report_finished(job, lane);
}
