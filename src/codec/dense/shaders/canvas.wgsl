// This file holds what all kinds of `dense` patch share.
// #use bits.wgsl, row.wgsl
// #use CHANNELS

// This is the last decoded row of each plane. With three or four channels the planes are green, red, blue and
// alpha.
var<private> canvas: array<Row, 4>;

// Takes a pixel, and gives it in plane order.
fn take_color(window: ptr<function, vec4<u32>>, sample_bits: u32) -> vec4<u32> {
    var color = vec4(take(window, sample_bits), 0u, 0u, 0u);
    if CHANNELS > 1u { color.y = take(window, sample_bits); }
    if CHANNELS > 2u { color = vec4(color.yx, take(window, sample_bits), 0u); }
    if CHANNELS > 3u { color.w = take(window, sample_bits); }
    return color;
}
