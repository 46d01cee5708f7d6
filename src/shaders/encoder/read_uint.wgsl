// Reads the encoder's input from a texture of a `Uint` format.
// #use band.wgsl
// #use input

@group(0) @binding(1) var source: texture_2d<u32>;

fn read_pixel(x: u32, y: u32) -> vec4<u32> {
    return textureLoad(source, vec2(x, band.source_at + y), 0);
}
