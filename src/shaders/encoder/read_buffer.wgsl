// Reads the encoder's input from interleaved pixels in a buffer, at any alignment.
// #use band.wgsl
// #use BITS, CHANNELS

@group(0) @binding(1) var<storage, read> source: array<u32>;

// Loads no word that lies wholly past the pixel, and so perhaps past the buffer.
fn read_pixel(x: u32, y: u32) -> vec4<u32> {
    let at = band.source_at + y * band.row_stride + x * band.pixel_stride;
    let last = (at + CHANNELS * BITS / 8u - 1u) / 4u;
    let words = vec3(source[at / 4u], source[min(at / 4u + 1u, last)], source[last]);
    let shift = at % 4u * 8u;
    let bytes = (words.xy >> vec2(shift)) + words.yz * (2u << (31u - shift));
    let pixel = (select(bytes.xxyy, bytes.xxxx, BITS == 8u) >> (vec4(0u, 1u, 2u, 3u) * BITS % 32u)) & vec4(SAMPLE_MASK);
    return select(pixel, pixel.zyxw, band.is_bgr != 0u);
}
