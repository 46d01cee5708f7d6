// What decoding and verifying share: the job, and the check of an array's header.

// Mirrors `ReadJob` in src/gpu/array/read.rs.
struct Job {
    first_workgroup: u32,
    // The array's first word in its buffer, the most words that it can have, and what it should hold.
    array_at: u32,
    capacity: u32,
    dtype: u32,
    elements: u32,
    // The job takes the blocks that start at these words of the array, from the first to the last.
    // Their streams are bound. Jobs that differ only in this take the others.
    first_start: u32,
    last_start: u32,
    // The read's entry in `status`, and what is added to a block's number there.
    status_at: u32,
    first_block: u32,
    // It decodes `rows` runs of `row_bytes` to one after the other at `output_at`, a byte of the buffer
    // modulo 2^32. A run lies in at most `row_blocks` blocks.
    rows: u32,
    row_bytes: u32,
    row_blocks: u32,
    output_at: u32,
    // With a `row_limit` of 0, the byte of the array where the one run starts. Otherwise the word where
    // the rows' numbers start, which must be below that limit. To verify, the first piece.
    source_at: u32,
    row_limit: u32,
}

// The plan's windows are `head`, `l3_coded`, the output and the rows' numbers.
@group(0) @binding(2) var<storage, read> head: array<u32>;
@group(0) @binding(3) var<storage, read> l3_coded: array<u32>;
// It starts as zeros. src/gpu/status.rs describes the two words of each read.
@group(0) @binding(4) var<storage, read_write> status: array<atomic<u32>>;

const BAD_HEADER = 0u;
const BAD_ROW = 1u;
// The block's number is added.
const BAD_BLOCK = 2u;

fn l3_head(at: u32) -> u32 {
    return head[at];
}

// A kernel opens one array, so the table in workgroup memory is always that array's.
fn l3_entry(array_at: u32, slot: u32) -> u32 {
    return l3_table[slot];
}

// Proves to the host that this workgroup ran to its end. The whole workgroup calls it, as its last act.
fn report_finished(job: Job, lane: u32) {
    workgroupBarrier();
    if lane == 0u {
        atomicAdd(&status[2u * job.status_at + 1u], plan.token);
    }
}

fn report(job: Job, fault: u32) {
    atomicMax(&status[2u * job.status_at], ~(fault + select(0u, job.first_block, fault >= BAD_BLOCK)));
}

// The array, with its blocks where the window has them.
fn in_window(job: Job, opened: L3Array) -> L3Array {
    var coded = opened;
    coded.origin = job.array_at - plan.origins[1];
    return coded;
}

fn takes(job: Job, coded: L3Array, block: u32) -> bool {
    let start = l3_block_start(coded, block);
    return job.first_start <= start && start <= job.last_start;
}

// Twin of `CodedArray::parse`, less the checksum. The lanes share the table, and report what is wrong
// with it; a wrong table gives wrong elements, but no wrong access.
fn check_header(job: Job, coded: L3Array, lane: u32) -> bool {
    let widths = head[coded.at + 4u];
    let entries = widths >> 16u;
    let blocks = l3_block_count(coded);
    var is_sound = head[coded.at] == L3_MAGIC
        && (head[coded.at + 1u] & 0xffffu) == (L3_VERSION | (job.dtype << 8u))
        && head[coded.at + 2u] == job.elements && head[coded.at + 3u] == 0u && coded.words <= job.capacity;
    if coded.coding == L3_STORED {
        is_sound = is_sound && widths == 0u && coded.words == coded.index_at + 4u * coded.vectors + blocks;
    } else {
        let last_coding = select(L3_SPARSE, L3_SPLIT, L3_ELEMENT_BYTES == 1u);
        is_sound = is_sound && coded.coding <= last_coding && entries > 0u && entries <= L3_SYMBOLS
            && (widths & 255u) + ((widths >> 8u) & 255u) <= 8u * (L3_ELEMENT_BYTES - 1u)
            && blocks > 0u && coded.words >= coded.index_at + 14u * blocks;
    }
    var is_table_sound = true;
    for (var number = lane; is_sound && number < entries; number += LANES) {
        let entry = head[coded.at + L3_HEADER_WORDS + number];
        let before = select(head[coded.at + L3_HEADER_WORDS + number - 1u], 0u, number == 0u);
        is_table_sound = is_table_sound && entry >> 16u > before >> 16u
            && (number == 0u || (entry & 0xffffu) > (before & 0xffffu))
            && (entry & 0xffffu) < select(L3_ZERO, L3_SYMBOLS, coded.coding == L3_SPARSE)
            && (number + 1u < entries || entry >> 16u == L3_SLOTS);
    }
    if !is_table_sound || (!is_sound && lane == 0u) {
        report(job, BAD_HEADER);
    }
    return is_sound;
}
