// Writes what surrounds a delta's lists. The step `sum` writes the head and the index, and `seal` the blocks' checksums.
// #use crc.wgsl, encode.wgsl, format.wgsl, plan.wgsl
// #use HEAD_WORDS, LANES, MAGIC, TEAM, TEAMS

var<workgroup> run_words: array<u32, LANES>;

// A workgroup takes a whole delta, if its job has the first block. A lane takes a run of blocks.
@compute @workgroup_size(LANES)
fn sum(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = plan.jobs[group.x];
    let run = select(0u, (job.blocks + LANES - 1u) / LANES, job.first_block == 0u);
    let end = min((lane + 1u) * run, job.blocks);
    var words = 0u;
    for (var block = lane * run; block < end; block++) {
        words += atomicLoad(&records[record_of(job, block) + LENGTH]);
    }
    run_words[lane] = words;
    workgroupBarrier();

    var at = HEAD_WORDS + job.blocks + 1u;
    for (var earlier = 0u; earlier < lane; earlier++) {
        at += run_words[earlier];
    }
    for (var block = lane * run; block < end; block++) {
        set_word(job, HEAD_WORDS + block, at);
        at += atomicLoad(&records[record_of(job, block) + LENGTH]);
    }
    if lane == LANES - 1u && job.first_block == 0u {
        set_word(job, 0u, MAGIC);
        set_word(job, 1u, job.kind);
        set_word(job, 2u, job.elements);
        set_word(job, 3u, 0u);
        set_word(job, 4u, at);
        set_word(job, 5u, head_checksum(job, at));
        set_word(job, HEAD_WORDS + job.blocks, at);
        atomicStore(&records[job.number], 4u * at);
    }
    report_finished(job, lane);
}

// A team takes a block. The checksum of the base comes first, because the block's own covers it.
@compute @workgroup_size(LANES)
fn seal(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = job_of(group.x);
    let block = block_of(job, group.x, group.y * TEAMS + lane / TEAM);
    var start = 0u;
    var base_words = 0u;
    var words = 0u;
    if block < job.end_block {
        start = get_word(job, HEAD_WORDS + block);
        base_words = words_in(job, block);
        words = max(atomicLoad(&records[record_of(job, block) + LENGTH]), 1u) - 1u;
    }

    crc_prepare(lane);
    var total = 0u;
    for (var at = lane % TEAM; at < base_words; at += TEAM) {
        total = crc_add(total, within_array(job, block, at, base_word(job, block, at)), at, 0u);
    }
    let base_checksum = crc_finish(lane, total, base_words);
    workgroupBarrier();

    crc_prepare(lane);
    total = 0u;
    for (var at = lane % TEAM; at < words; at += TEAM) {
        total = crc_add(total, select(get_word(job, start + at), base_checksum, at == 0u), at, block + 1u);
    }
    let checksum = crc_finish(lane, total, words);
    if words > 0u && lane % TEAM == 0u {
        set_word(job, start, base_checksum);
        set_word(job, start + words, checksum);
    }
    report_finished(job, lane);
}
