// This file finds a workgroup's job, for all kernels on arrays. An `ArrayJob` is one of the jobs that
// src/gpu_plan/array/job.rs describes.
// #use ArrayJob

// `ArrayPlan::words` in src/gpu_plan/array/dispatch.rs writes this.
struct Plan {
    job_count: u32,
    // A workgroup adds this to its array's status when it has finished. src/gpu_plan/results.rs says why.
    token: u32,
    // Each of the four windows starts at this word of its buffer. Jobs count words from the start of a
    // buffer, modulo 2^32.
    origins: array<u32, 4>,
    jobs: array<ArrayJob>,
}

@group(0) @binding(0) var<storage, read> plan: Plan;

fn job_of(workgroup: u32) -> ArrayJob {
    var number = 0u;
    for (var step = 1u << firstLeadingBit(plan.job_count); step > 0u; step /= 2u) {
        if number + step < plan.job_count && plan.jobs[number + step].first_workgroup <= workgroup {
            number += step;
        }
    }
    return plan.jobs[number];
}
