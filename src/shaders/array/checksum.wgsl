// Computes the CRC-32 of each piece of an array's whole words, with a team for each piece. The first record holds the
// bytes after the last whole word.
// #use crc.wgsl, digest.wgsl, plan.wgsl
// #use CHECKSUM_PIECE_WORDS, LANES, TEAM, TEAMS

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = job_of(group.x);
    let piece = (group.x - job.first_workgroup) * TEAMS + lane / TEAM;
    let start = min(piece * CHECKSUM_PIECE_WORDS, job.bytes / 4u);
    let words = min(job.bytes / 4u - start, CHECKSUM_PIECE_WORDS);
    crc_prepare(lane);
    var sum = 0u;
    for (var at = lane % TEAM; at < words; at += TEAM) {
        sum = crc_add(sum, plain[job.plain_at - plan.origins[0] + start + at], at, 0u);
    }
    let checksum = crc_finish(lane, sum, words);
    if words > 0u && lane % TEAM == 0u {
        records[job.record_at + 1u + piece] = checksum;
    }
    if piece == 0u && lane == 0u {
        records[job.record_at] = word_at(job, job.bytes / 4u);
    }
    report_finished(job, lane);
}
