// Codes the blocks' lists, with a block in each lane. The step `measure` only counts their bits, and `store` writes them.
// #use encode.wgsl, format.wgsl, plan.wgsl
// #use DeltaJob, BLOCK_HEAD_WORDS, DELTA_LANES, ESCAPE, HEAD_WORDS, RICE_QUOTIENTS

struct List {
    // The next whole word goes to this word of the delta.
    at: u32,
    // The low `used` bits of `pending` wait for that word to fill.
    pending: u32,
    used: u32,
    is_stored: bool,
}

// Appends a value that fits in 0 to 32 `bits`.
fn put(job: DeltaJob, list: ptr<function, List>, value: u32, bits: u32) {
    let used = (*list).used;
    (*list).pending |= value << used;
    if used + bits >= 32u {
        if (*list).is_stored {
            set_word(job, (*list).at, (*list).pending);
        }
        (*list).at += 1u;
        (*list).pending = (value >> 1u) >> (31u - used);
    }
    (*list).used = (used + bits) % 32u;
}

fn put_code(job: DeltaJob, list: ptr<function, List>, number: u32, order: u32) {
    let quotient = number >> order;
    let extra = firstLeadingBit(max(quotient, RICE_QUOTIENTS) - (RICE_QUOTIENTS - 1u));
    let zeros = min(min(quotient, RICE_QUOTIENTS) + extra, ESCAPE);
    let is_escape = zeros == ESCAPE;
    let least = (min(quotient, RICE_QUOTIENTS) + (1u << extra) - 1u) << order;
    put(job, list, u32(!is_escape) << zeros, zeros + u32(!is_escape));
    put(job, list, number - select(least, 0u, is_escape), select(order + extra, 32u, is_escape));
}

// Codes a block into lists that start as these do. Gives the words at which they end, and the quiet one's entries.
fn code_block(job: DeltaJob, block: u32, parameters: Parameters, busy_start: List, quiet_start: List) -> vec3<u32> {
    var busy = busy_start;
    var quiet = quiet_start;
    var entries = 0u;
    var gap = 0u;
    let count = units_in(job, block);
    for (var position = 0u; position < count; position++) {
        let pair = pair_at(job, block, position);
        let change = change_of(pair, parameters.shift);
        let order = order_of(parameters, pair.exponent);
        if order != QUIET {
            put_code(job, &busy, change, order);
        } else if change == 0u {
            gap += 1u;
        } else {
            put_code(job, &quiet, gap, parameters.gap_order);
            put(job, &quiet, (change - 1u) % 2u, 1u);
            if parameters.jump > 0u {
                put_code(job, &quiet, (change - 1u) / 2u, parameters.jump - 1u);
            }
            entries += 1u;
            gap = 0u;
        }
    }
    put(job, &busy, 0u, (32u - busy.used) % 32u);
    put(job, &quiet, 0u, (32u - quiet.used) % 32u);
    return vec3(busy.at, quiet.at, entries);
}

@compute @workgroup_size(DELTA_LANES)
fn measure(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = job_of(group.x);
    let block = block_of(job, group.x, lane);
    let record = record_of(job, block);
    // If the chosen parameters give too many words, a second attempt takes those for noise.
    for (var attempt = 0u; attempt < 2u && block < job.end_block; attempt++) {
        let empty = List(0u, 0u, 0u, false);
        let ends = code_block(job, block, parameters_from(atomicLoad(&records[record + PARAMETERS])), empty, empty);
        atomicStore(&records[record + SIZES], ends.x | (ends.z << 16u));
        atomicStore(&records[record + LENGTH], BLOCK_HEAD_WORDS + ends.x + ends.y + 1u);
        if ends.x + ends.y <= (units_in(job, block) * (UNIT_BITS + 1u) + 31u) / 32u {
            break;
        }
        atomicStore(&records[record + PARAMETERS], word_from(Parameters(UNIT_BITS, false, 0u, 0u, 0u)));
    }
    report_finished(job, lane);
}

@compute @workgroup_size(DELTA_LANES)
fn store(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = job_of(group.x);
    let block = block_of(job, group.x, lane);
    if block < job.end_block {
        let start = get_word(job, HEAD_WORDS + block);
        let parameters = atomicLoad(&records[record_of(job, block) + PARAMETERS]);
        let sizes = atomicLoad(&records[record_of(job, block) + SIZES]);
        set_word(job, start + 1u, parameters);
        set_word(job, start + 2u, sizes);
        let busy = List(start + BLOCK_HEAD_WORDS, 0u, 0u, true);
        let quiet = List(busy.at + (sizes & 0xffffu), 0u, 0u, true);
        code_block(job, block, parameters_from(parameters), busy, quiet);
    }
    report_finished(job, lane);
}
