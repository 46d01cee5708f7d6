// Applies deltas in place. The step `check` verifies all checksums, and `apply` changes only the arrays that passed.
// #use crc.wgsl, format.wgsl, plan.wgsl
// #use DeltaJob, BAD_BLOCK, BAD_HEADER, BLOCK_HEAD_WORDS, DELTA_LANES, ESCAPE, HEAD_WORDS, LANES, LATE_FAULT
// #use LONGEST_BLOCK, MAGIC, RICE_QUOTIENTS, TEAM, TEAMS, UNIT_BYTES

// These two are the plan's windows.
@group(0) @binding(2) var<storage, read> coded: array<u32>;
@group(0) @binding(3) var<storage, read_write> units: array<u32>;
// It starts as zeros. src/gpu_plan/results.rs describes the two words of each delta.
@group(0) @binding(4) var<storage, read_write> status: array<atomic<u32>>;

fn report(job: DeltaJob, fault: u32) {
    atomicMax(&status[job.status_at], ~fault);
}

// Proves to the host that this workgroup ran to its end. The whole workgroup calls it, as its last act.
fn report_finished(job: DeltaJob, lane: u32) {
    workgroupBarrier();
    if lane == 0u {
        atomicAdd(&status[job.status_at + 1u], plan.token);
    }
}

fn word_at(job: DeltaJob, at: u32) -> u32 {
    return coded[job.coded_at - plan.origins[0] + at];
}

fn first_word_of(job: DeltaJob, block: u32) -> u32 {
    return job.base_at - plan.origins[1] + block * BLOCK_WORDS;
}

// The host has checked that the capacity holds the head and the index.
fn is_head_valid(job: DeltaJob) -> bool {
    let length = word_at(job, 4u);
    return word_at(job, 0u) == MAGIC && word_at(job, 1u) == job.kind && word_at(job, 2u) == job.elements
        && word_at(job, 3u) == 0u && length <= job.capacity && word_at(job, 5u) == head_checksum(job, length)
        && length > HEAD_WORDS + job.blocks && word_at(job, HEAD_WORDS) == HEAD_WORDS + job.blocks + 1u
        && word_at(job, HEAD_WORDS + job.blocks) == length;
}

// Tells whether a block from `start` to `end` lies in the delta, and holds the parts that its head states.
fn is_framed(job: DeltaJob, start: u32, end: u32) -> bool {
    return start < end && end <= min(word_at(job, 4u), job.capacity) && end - start <= LONGEST_BLOCK
        && end - start > BLOCK_HEAD_WORDS && word_at(job, start + 1u) >> 24u == 0u
        && end - start > BLOCK_HEAD_WORDS + (word_at(job, start + 2u) & 0xffffu);
}

// Each block has two teams. One verifies the block, and the other its share of the base.
@compute @workgroup_size(LANES)
fn check(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = job_of(group.x);
    let team = group.y * TEAMS + lane / TEAM;
    let block = job.first_block + (group.x - job.first_workgroup) * DELTA_LANES + team / 2u;
    let is_base = team % 2u == 1u;
    crc_prepare(lane);
    if lane == 0u && group.y == 0u && !is_head_valid(job) {
        report(job, BAD_HEADER);
    }

    var start = 0u;
    var words = 0u;
    if block < job.end_block {
        start = word_at(job, HEAD_WORDS + block);
        let end = word_at(job, HEAD_WORDS + block + 1u);
        if is_framed(job, start, end) {
            words = select(end - start - 1u, words_in(job, block), is_base);
        } else {
            report(job, BAD_BLOCK + 2u * block);
        }
    }
    var sum = 0u;
    for (var at = lane % TEAM; at < words; at += TEAM) {
        if is_base {
            sum = crc_add(sum, within_array(job, block, at, units[first_word_of(job, block) + at]), at, 0u);
        } else {
            sum = crc_add(sum, word_at(job, start + at), at, block + 1u);
        }
    }
    let checksum = crc_finish(lane, sum, words);
    if words > 0u && checksum != word_at(job, start + select(words, 0u, is_base)) {
        report(job, BAD_BLOCK + 2u * block + u32(is_base));
    }
    report_finished(job, lane);
}

// One of a block's two lists.
struct List {
    // The list starts at this word of `coded`, and has this many.
    start: u32,
    words: u32,
    // This counts the bits that were taken.
    position: u32,
}

// Gives the next 32 bits. Past its end a list repeats the word that follows it, and `has_ended` then fails.
fn peek(list: List) -> u32 {
    let low = coded[list.start + min(list.position / 32u, list.words)];
    let high = coded[list.start + min(list.position / 32u + 1u, list.words)];
    // It multiplies, because WGSL would take a shift by 32 for a shift by 0.
    return (low >> (list.position % 32u)) + high * (2u << (31u - list.position % 32u));
}

fn take(list: ptr<function, List>, bits: u32) -> u32 {
    let value = extractBits(peek(*list), 0u, bits);
    (*list).position += bits;
    return value;
}

fn take_code(list: ptr<function, List>, order: u32) -> u32 {
    let zeros = countTrailingZeros(peek(*list) | (1u << ESCAPE));
    let is_escape = zeros == ESCAPE;
    (*list).position += zeros + u32(!is_escape);
    let extra = max(zeros, RICE_QUOTIENTS) - RICE_QUOTIENTS;
    let least = (zeros - extra + (1u << extra) - 1u) << order;
    return select(least, 0u, is_escape) + take(list, select(min(order + extra, 31u), 32u, is_escape));
}

fn has_ended(list: List) -> bool {
    return (list.position + 31u) / 32u == list.words;
}

// Tells whether the block was sound.
fn apply_block(job: DeltaJob, block: u32) -> bool {
    let start = word_at(job, HEAD_WORDS + block);
    let parameters = parameters_from(word_at(job, start + 1u));
    let sizes = word_at(job, start + 2u);
    var busy = List(job.coded_at - plan.origins[0] + start + BLOCK_HEAD_WORDS, sizes & 0xffffu, 0u);
    let list_words = word_at(job, HEAD_WORDS + block + 1u) - start - BLOCK_HEAD_WORDS - 1u;
    var quiet = List(busy.start + busy.words, list_words - busy.words, 0u);
    var entries = sizes >> 16u;
    var gap = 0u;
    if entries > 0u {
        gap = take_code(&quiet, parameters.gap_order);
    }

    let count = units_in(job, block);
    var word = 0u;
    for (var position = 0u; position < count; position++) {
        let at = first_word_of(job, block) + position * UNIT_BYTES / 4u;
        if place_of(position) == 0u {
            word = units[at];
        }
        let unit = word >> place_of(position);
        let order = order_of(parameters, exponent_of(job, unit, position));
        var change = 0u;
        if order != QUIET {
            change = take_code(&busy, order);
        } else if gap > 0u {
            gap -= 1u;
        } else if entries > 0u {
            change = 1u + take(&quiet, 1u);
            if parameters.jump > 0u {
                change += 2u * take_code(&quiet, parameters.jump - 1u);
            }
            entries -= 1u;
            if entries > 0u {
                gap = take_code(&quiet, parameters.gap_order);
            }
        }
        if change != 0u {
            let difference = ((change >> 1u) ^ (0u - (change & 1u))) << parameters.shift;
            word = insertBits(word, unit + difference, place_of(position), UNIT_BITS);
            units[at] = word;
        }
    }
    return entries == 0u && has_ended(busy) && has_ended(quiet);
}

@compute @workgroup_size(DELTA_LANES)
fn apply(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = job_of(group.x);
    let block = job.first_block + (group.x - job.first_workgroup) * DELTA_LANES + lane;
    let has_passed = ~atomicLoad(&status[job.status_at]) >= LATE_FAULT;
    if has_passed && block < job.end_block && !apply_block(job, block) {
        report(job, LATE_FAULT + BAD_BLOCK + 2u * block);
    }
    report_finished(job, lane);
}
