// This file holds what decoding and verifying share: the status, and the check of an array's header. The
// plan's windows are `head`, `l3_coded`, the output and the rows' numbers.
// #use format.wgsl, plan.wgsl, streams.wgsl
// #use ReadJob, array_access, BAD_BLOCK, BAD_HEADER, L3_ELEMENT_BYTES, L3_HEADER_WORDS, L3_MAGIC, L3_SLOTS
// #use L3_SPARSE, L3_SPLIT, L3_STORED, L3_SYMBOLS, L3_ZERO, LANES

// It starts as zeros. src/gpu_plan/results.rs describes the two words of each read.
@group(0) @binding(4) var<storage, read_write> status: array<atomic<u32>>;

// Proves to the host that this workgroup ran to its end. The whole workgroup calls it, as its last act.
fn report_finished(job: ReadJob, lane: u32) {
    workgroupBarrier();
    if lane == 0u {
        atomicAdd(&status[2u * job.status_at + 1u], plan.token);
    }
}

fn report(job: ReadJob, fault: u32) {
    atomicMax(&status[2u * job.status_at], ~(fault + select(0u, job.first_block, fault >= BAD_BLOCK)));
}

// Gives the array with its origin moved, so that its blocks are found in the window `l3_coded`.
fn in_window(job: ReadJob, opened: L3Array) -> L3Array {
    var coded = opened;
    coded.origin = job.array_at - plan.origins[1];
    return coded;
}

// Tells whether a block starts in the window of this job.
fn takes(job: ReadJob, coded: L3Array, block: u32) -> bool {
    let start = l3_block_start(coded, block);
    return job.first_start <= start && start <= job.last_start;
}

// Checks what `CodedArray::parse` checks, except for the checksum. The lanes share out the table, and report
// what is wrong with it. A wrong table gives wrong elements, but no wrong access.
fn check_header(job: ReadJob, coded: L3Array, lane: u32) -> bool {
    let widths = head[coded.at + 4u];
    let entries = widths >> 16u;
    let blocks = l3_block_count(coded);
    var is_valid = head[coded.at] == L3_MAGIC
        && (head[coded.at + 1u] & 0xffffu) == (L3_VERSION | (job.dtype << 8u))
        && head[coded.at + 2u] == job.elements && head[coded.at + 3u] == 0u && coded.words <= job.capacity;
    if coded.coding == L3_STORED {
        is_valid = is_valid && widths == 0u && coded.words == coded.index_at + 4u * coded.vectors + blocks;
    } else {
        let last_coding = select(L3_SPARSE, L3_SPLIT, L3_ELEMENT_BYTES == 1u);
        is_valid = is_valid && coded.coding <= last_coding && entries > 0u && entries <= L3_SYMBOLS
            && (widths & 255u) + ((widths >> 8u) & 255u) <= 8u * (L3_ELEMENT_BYTES - 1u)
            && blocks > 0u && coded.words >= coded.index_at + 14u * blocks;
    }
    var is_table_valid = true;
    for (var number = lane; is_valid && number < entries; number += LANES) {
        let entry = head[coded.at + L3_HEADER_WORDS + number];
        let before = select(head[coded.at + L3_HEADER_WORDS + number - 1u], 0u, number == 0u);
        is_table_valid = is_table_valid && entry >> 16u > before >> 16u
            && (number == 0u || (entry & 0xffffu) > (before & 0xffffu))
            && (entry & 0xffffu) < select(L3_ZERO, L3_SYMBOLS, coded.coding == L3_SPARSE)
            && (number + 1u < entries || entry >> 16u == L3_SLOTS);
    }
    if !is_table_valid || (!is_valid && lane == 0u) {
        report(job, BAD_HEADER);
    }
    return is_valid;
}
