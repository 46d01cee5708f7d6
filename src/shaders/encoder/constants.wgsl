// Reads the words of `SharedParts::constants`.
// #use CONSTANT_VECTORS

@group(0) @binding(5) var<uniform> constants: array<vec4<u32>, CONSTANT_VECTORS>;

// Gives a vector of the constants that start at vector `at`.
fn constant_vector(at: u32, vector: u32) -> vec4<u32> {
    return constants[at + vector];
}
