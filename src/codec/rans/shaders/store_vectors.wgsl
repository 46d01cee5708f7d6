// Stores runs that start and end at multiples of 16 bytes, in the array and in the output.

@group(0) @binding(5) var<storage, read_write> output: array<vec4<u32>>;

fn store(at: u32, words: vec4<u32>, first: u32, end: u32) {
    output[at / 16u] = words;
}
