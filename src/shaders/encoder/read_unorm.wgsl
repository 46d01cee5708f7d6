// Reads the encoder's input from a texture of a `Unorm` format. Rounding gives back the stored bits.
// #use band.wgsl
// #use input

@group(0) @binding(1) var source: texture_2d<f32>;

fn read_pixel(x: u32, y: u32) -> vec4<u32> {
    return vec4<u32>(textureLoad(source, vec2(x, band.source_at + y), 0) * f32(SAMPLE_MASK) + 0.5);
}
