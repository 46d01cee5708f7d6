// Decodes ranges and rows of rANS-coded arrays. A lane takes one stream of one block under one run of bytes.
//
// The part `output` is store_vectors.wgsl or store_bytes.wgsl. Its `store` writes the bytes `first` to `end`
// of a vector, whose byte 0 belongs at byte `at` of the output, modulo 2^32.
// #use plan.wgsl, read.wgsl, streams.wgsl
// #use ReadJob, output, BAD_BLOCK, BAD_ROW, GROUP_BLOCKS, L3_BLOCK_VECTORS, L3_ELEMENT_BYTES, L3_SPARSE
// #use L3_SPLIT, L3_STORED, L3_STREAMS, LANES

@group(0) @binding(1) var<storage, read> row_numbers: array<u32>;

// Stores what the stream has of the array's bytes `first` to `end`. Each goes to its position plus `moved`.
fn decode(opened: L3Array, coding: u32, stream: ptr<function, L3Stream>, first: u32, end: u32, moved: u32) {
    var coded = opened;
    coded.coding = coding;
    while l3_has_next(stream) && 16u * l3_position(stream) < end {
        let at = 16u * l3_position(stream);
        let words = l3_next(coded, stream);
        if at + 16u > first {
            store(at + moved, words, max(first, at) - at, min(end - at, 16u));
        }
    }
}

// Decodes the lane's stream of a `unit`, which is one block under one run.
fn decode_unit(job: ReadJob, coded: L3Array, unit: u32, lane: u32) {
    if !check_header(job, coded, lane) || unit >= job.rows * job.row_blocks {
        return;
    }
    let row = unit % job.rows;
    var first = job.source_at;
    if job.row_limit > 0u {
        let number = row_numbers[job.source_at - plan.origins[3] + row];
        if number >= job.row_limit {
            report(job, BAD_ROW);
            return;
        }
        first = number * job.row_bytes;
    }
    let end = first + job.row_bytes;
    let block = first / (16u * L3_BLOCK_VECTORS) + unit / job.rows;
    if block > (end - 1u) / (16u * L3_BLOCK_VECTORS) || !takes(job, coded, block) {
        return;
    }

    let moved = job.output_at - 4u * plan.origins[2] + row * job.row_bytes - first;
    var stream = l3_start(coded, block * L3_STREAMS + lane % L3_STREAMS);
    // Passing the coding as a constant gives each coding a loop of its own, with no test of it inside.
    if coded.coding == L3_SPLIT {
        decode(coded, L3_SPLIT, &stream, first, end, moved);
    } else if L3_ELEMENT_BYTES > 1u && coded.coding == L3_SPARSE {
        decode(coded, L3_SPARSE, &stream, first, end, moved);
    } else {
        decode(coded, L3_STORED, &stream, first, end, moved);
    }
    if !l3_has_next(&stream) && !l3_ended_soundly(coded, &stream) {
        report(job, BAD_BLOCK + block);
    }
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = job_of(group.x);
    let coded = in_window(job, l3_open(job.array_at - plan.origins[0], lane, LANES));
    // The first blocks of all runs come first. Few runs reach a second block, so the later lanes end
    // together.
    decode_unit(job, coded, (group.x - job.first_workgroup) * GROUP_BLOCKS + lane / L3_STREAMS, lane);
    report_finished(job, lane);
}
