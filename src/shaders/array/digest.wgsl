// This file holds what the two kernels that digest plain arrays share. Each writes a record for every piece of an array,
// and the host joins those.
// #use plan.wgsl
// #use DigestJob

// This is the plan's only window.
@group(0) @binding(2) var<storage, read> plain: array<u32>;
@group(0) @binding(3) var<storage, read_write> records: array<u32>;
// It starts as zeros. src/gpu_plan/results.rs describes the two words of each array.
@group(0) @binding(4) var<storage, read_write> status: array<atomic<u32>>;

// Gives a word of the array, with zeros in place of the bytes past its end.
fn word_at(job: DigestJob, at: u32) -> u32 {
    if 4u * at >= job.bytes {
        return 0u;
    }
    return extractBits(plain[job.plain_at - plan.origins[0] + at], 0u, 8u * min(job.bytes - 4u * at, 4u));
}

// Proves to the host that this workgroup ran to its end. The whole workgroup calls it, as its last act.
fn report_finished(job: DigestJob, lane: u32) {
    workgroupBarrier();
    if lane == 0u {
        atomicAdd(&status[job.status_at + 1u], plan.token);
    }
}
