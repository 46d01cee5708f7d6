// Reads the words of `ImageCodec::shader_constants`.
// #use plan.wgsl

// Gives a vector of the constants that start at word `at` of the plan.
fn constant_vector(at: u32, vector: u32) -> vec4<u32> {
    let first = at + 4u * vector;
    return vec4(plan[first], plan[first + 1u], plan[first + 2u], plan[first + 3u]);
}
