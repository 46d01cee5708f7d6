// What the kernels for arrays share: a dispatch's jobs. The kernel's own file defines `Job`.

const LANES = 256u;
// The blocks that a workgroup codes or decodes: a stream for each lane.
const GROUP_BLOCKS = LANES / L3_STREAMS;

// Mirrors `Dispatch::words` in src/gpu/array/plan.rs.
struct Plan {
    job_count: u32,
    // What a workgroup adds to its array's status when it has finished. See src/gpu/status.rs.
    token: u32,
    // The word of its buffer at which each of the four windows starts. Jobs count words from the start
    // of a buffer, modulo 2^32.
    origins: array<u32, 4>,
    jobs: array<Job>,
}

@group(0) @binding(0) var<storage, read> plan: Plan;

fn job_of(workgroup: u32) -> Job {
    var number = 0u;
    for (var step = 1u << firstLeadingBit(plan.job_count); step > 0u; step /= 2u) {
        if number + step < plan.job_count && plan.jobs[number + step].first_workgroup <= workgroup {
            number += step;
        }
    }
    return plan.jobs[number];
}
