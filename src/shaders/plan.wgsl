// This file declares the bindings that all image decoders share. Binding 1 is the input, `coded`, and binding 3
// is the output. The files that use those two declare them, each with the type that suits it.

// It holds the number of jobs, the batch's token, the jobs, and their tables. They share a binding because some
// devices have only four.
@group(0) @binding(0) var<storage, read> plan: array<u32>;
// It starts as zeros. src/gpu_plan/results.rs describes the two words of each image.
@group(0) @binding(2) var<storage, read_write> status: array<atomic<u32>>;
