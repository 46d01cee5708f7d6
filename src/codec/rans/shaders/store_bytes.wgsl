// Stores runs that start at any byte. Lanes share the words at a vector's ends, so they change those
// atomically.
// #use format.wgsl

@group(0) @binding(5) var<storage, read_write> output: array<atomic<u32>>;

// `wanted` has a bit for each byte.
fn store_word(at: u32, word: u32, wanted: u32) {
    if wanted == 15u {
        atomicStore(&output[at / 4u], word);
    } else if wanted != 0u {
        let mask = ((wanted * 0x204081u) & 0x1010101u) * 255u;
        atomicAnd(&output[at / 4u], ~mask);
        atomicOr(&output[at / 4u], word & mask);
    }
}

fn store(at: u32, words: vec4<u32>, first: u32, end: u32) {
    let shift = 8u * (at % 4u);
    let wanted = (l3_mask(end) & ~l3_mask(first)) << (at % 4u);
    let carried = (words >> vec4(1u)) >> vec4(31u - shift);
    let shifted = (words << vec4(shift)) | vec4(0u, carried.xyz);
    store_word(at, shifted.x, wanted & 15u);
    store_word(at + 4u, shifted.y, (wanted >> 4u) & 15u);
    store_word(at + 8u, shifted.z, (wanted >> 8u) & 15u);
    store_word(at + 12u, shifted.w, (wanted >> 12u) & 15u);
    store_word(at + 16u, carried.w, wanted >> 16u);
}
