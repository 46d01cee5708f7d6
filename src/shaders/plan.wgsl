// This file declares the bindings that all image decoders share. Binding 1 is the input, `coded`, and binding 3
// is the output. The files that use those two declare them, each with the type that suits it.
// #use JOBS_AT, JOB_WORDS

// It holds the number of jobs, the batch's token, the jobs, and their tables. They share a binding because some
// devices have only four.
@group(0) @binding(0) var<storage, read> plan: array<u32>;
// It starts as zeros. src/gpu_plan/results.rs describes the two words of each image.
@group(0) @binding(2) var<storage, read_write> status: array<atomic<u32>>;

// Gives the word of `plan` at which a workgroup's job starts. Every job starts with its first workgroup.
fn job_at(workgroup: u32) -> u32 {
    var low = 0u;
    var high = plan[0];
    while high - low > 1u {
        let middle = (low + high) / 2u;
        if plan[JOBS_AT + middle * JOB_WORDS] <= workgroup {
            low = middle;
        } else {
            high = middle;
        }
    }
    return JOBS_AT + low * JOB_WORDS;
}
