// Turns a texel's bytes into the values that `textureStore` takes.

fn four_halves(words: vec4<u32>) -> vec4<u32> {
    return (words.xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xffffu);
}

// Gives the 32-bit floats that equal four 16-bit ones. `unpack2x16float` may flush the smallest to 0.
fn widen(halves: vec4<u32>) -> vec4<f32> {
    let magnitude = halves & vec4(0x7fffu);
    let bias = select(vec4(112u << 23u), vec4(224u << 23u), magnitude >= vec4(0x7c00u));
    let subnormal = bitcast<vec4<u32>>(vec4<f32>(magnitude) * 0x1p-24f);
    let bits = select((magnitude << vec4(13u)) + bias, subnormal, magnitude < vec4(0x400u));
    return bitcast<vec4<f32>>(bits | ((halves ^ magnitude) << vec4(16u)));
}
