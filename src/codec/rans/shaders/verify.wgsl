// Verifies an array's checksums. A team takes a piece: the head, or a block.
// #use crc.wgsl, format.wgsl, plan.wgsl, read.wgsl, streams.wgsl
// #use l3_coded, BAD_BLOCK, BAD_HEADER, L3_ELEMENT_BYTES, L3_STREAMS, LANES, TEAM, TEAMS

// No valid block has more words than this, because a stream takes at most half a word for each symbol, and
// half a word for each 16 bits of a field.
const LONGEST_BLOCK = L3_LENGTH_WORDS + 4096u * (1u + L3_ELEMENT_BYTES) + 2u * L3_STREAMS;

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = job_of(group.x);
    let coded = in_window(job, l3_header(job.array_at - plan.origins[0]));
    let piece = (group.x - job.first_workgroup) * TEAMS + lane / TEAM + job.source_at;
    crc_prepare(lane);

    // This counts the piece's words without its checksum.
    var words = 0u;
    var start = 0u;
    if check_header(job, coded, lane) && piece <= l3_block_count(coded) {
        if piece == 0u {
            words = select(0u, coded.index_at - 1u, job.first_start == 0u);
        } else if takes(job, coded, piece - 1u) {
            start = l3_block_start(coded, piece - 1u);
            let end = l3_block_start(coded, piece);
            if l3_is_placed(coded, piece - 1u, start, end) && end - start - 2u < LONGEST_BLOCK {
                words = end - start - 1u;
            } else {
                report(job, BAD_BLOCK + piece - 1u);
            }
        }
    }
    var sum = 0u;
    for (var at = lane % TEAM; at < words; at += TEAM) {
        sum = crc_add(sum, l3_coded[coded.origin + start + at], at, piece);
    }
    let checksum = crc_finish(lane, sum, words);
    if words > 0u && lane % TEAM == 0u && checksum != l3_coded[coded.origin + start + words] {
        report(job, select(BAD_BLOCK + piece - 1u, BAD_HEADER, piece == 0u));
    }
    report_finished(job, lane);
}
