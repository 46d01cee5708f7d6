// This file holds what all kinds of `dense` patch share.
// #use bits.wgsl, row.wgsl
// #use BITS, CHANNELS

// This is the last decoded row of each plane. With three or four channels the planes are green, red, blue and
// alpha. The rows are folded.
var<private> canvas: array<Row, 4>;

// A folded row of 8 bits takes half the registers: the samples of `back` lie in the odd bytes of `front`.
fn fold(row: Row) -> Row {
    if BITS == 8u {
        return Row(row.front + row.back * 256u, vec4(0u));
    }
    return row;
}

fn unfold(row: Row) -> Row {
    if BITS == 8u {
        return Row(row.front & vec4(SAMPLE_MASK), (row.front >> vec4(8u)) & vec4(SAMPLE_MASK));
    }
    return row;
}

fn flat_row(sample: u32) -> Row {
    return fold(Row(vec4(sample * BOTH), vec4(sample * BOTH)));
}

// Predicted and painted patches each need three vectors of state. They share these, to spare registers, and each kind's
// file says what they hold.
struct State {
    front: vec4<u32>,
    back: vec4<u32>,
    settings: vec4<u32>,
}
var<private> state: State;

// Takes a pixel, and gives it in plane order.
fn take_color(window: ptr<function, vec4<u32>>, sample_bits: u32) -> vec4<u32> {
    var color = vec4(take(window, sample_bits), 0u, 0u, 0u);
    if CHANNELS > 1u { color.y = take(window, sample_bits); }
    if CHANNELS > 2u { color = vec4(color.yx, take(window, sample_bits), 0u); }
    if CHANNELS > 3u { color.w = take(window, sample_bits); }
    return color;
}
