// This file holds what the steps that encode a delta share. They are `choose`, `measure`, `sum`, `store` and `seal`.
// #use format.wgsl, plan.wgsl
// #use DeltaJob, DELTA_LANES, DELTA_RECORD_WORDS, UNIT_BYTES

// These three are the plan's windows.
@group(0) @binding(2) var<storage, read> new_units: array<u32>;
@group(0) @binding(3) var<storage, read> base_units: array<u32>;
@group(0) @binding(4) var<storage, read_write> coded: array<u32>;
// It holds each delta's size in bytes, then each one's status, and then a record for each block. It starts as zeros.
@group(0) @binding(5) var<storage, read_write> records: array<atomic<u32>>;

// A block's record has the second and third words of its head, and then its length in words.
const PARAMETERS = 0u;
const SIZES = 1u;
const LENGTH = 2u;
const_assert LENGTH + 1u == DELTA_RECORD_WORDS;

fn record_of(job: DeltaJob, block: u32) -> u32 {
    return job.record_at + DELTA_RECORD_WORDS * block;
}

// Gives the number of a block, which has this `place` among those of a workgroup's column of the grid.
fn block_of(job: DeltaJob, workgroup: u32, place: u32) -> u32 {
    return job.first_block + (workgroup - job.first_workgroup) * DELTA_LANES + place;
}

fn base_word(job: DeltaJob, block: u32, at: u32) -> u32 {
    return base_units[job.base_at - plan.origins[1] + block * BLOCK_WORDS + at];
}

struct Pair {
    exponent: u32,
    difference: i32,
}

fn pair_at(job: DeltaJob, block: u32, position: u32) -> Pair {
    let at = position * UNIT_BYTES / 4u;
    let base = base_word(job, block, at) >> place_of(position);
    let now = new_units[job.new_at - plan.origins[0] + block * BLOCK_WORDS + at] >> place_of(position);
    return Pair(exponent_of(job, base, position), extractBits(i32(now - base), 0u, UNIT_BITS));
}

fn change_of(pair: Pair, shift: u32) -> u32 {
    let moved = pair.difference >> shift;
    return (u32(moved) << 1u) ^ u32(moved >> 31u);
}

// Reads a word of the delta. If a driver has stopped an earlier step, `at` may lie outside the room.
fn get_word(job: DeltaJob, at: u32) -> u32 {
    return coded[job.coded_at - plan.origins[2] + min(at, job.capacity - 1u)];
}

fn set_word(job: DeltaJob, at: u32, word: u32) {
    coded[job.coded_at - plan.origins[2] + min(at, job.capacity - 1u)] = word;
}

// Proves to the host that this workgroup ran to its end. The whole workgroup calls it, as its last act.
fn report_finished(job: DeltaJob, lane: u32) {
    workgroupBarrier();
    if lane == 0u {
        atomicAdd(&records[job.status_at + 1u], plan.token);
    }
}
