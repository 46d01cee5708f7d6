// Output to a storage texture. The host adds the binding and `put_texel`, which depend on its format.

// A piece is a texel for each lane.
const PIECES = STRIP_COLUMNS / ROW_LANES;

fn store_piece(job: Job, place: Place, row: u32, piece: u32) {
    let row_lane = place.lane % ROW_LANES;
    let line = staged_line(place, 0u) + staged_row(place) * ROW_VECTORS;
    let at = 4u * line + (place.first_shown + row_lane) * STEP / 4u;
    let vectors = piece * ROW_LANES * STEP / 16u;
    let words = vec4(
        staged_word(at, vectors),
        staged_word(at + 1u, vectors),
        staged_word(at + 2u, vectors),
        staged_word(at + 3u, vectors),
    );
    let column = piece * ROW_LANES + row_lane;
    if column < place.shown {
        put_texel(vec2(job.texel_x + place.output_column + column, job.texel_y + row), job.layer, words);
    }
}

fn four_halves(words: vec4<u32>) -> vec4<u32> {
    return (words.xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xffffu);
}

// The singles that equal four IEEE halves. `unpack2x16float` may flush the smallest to 0.
fn widen(halves: vec4<u32>) -> vec4<f32> {
    let magnitude = halves & vec4(0x7fffu);
    let bias = select(vec4(112u << 23u), vec4(224u << 23u), magnitude >= vec4(0x7c00u));
    let subnormal = bitcast<vec4<u32>>(vec4<f32>(magnitude) * 0x1p-24f);
    let bits = select((magnitude << vec4(13u)) + bias, subnormal, magnitude < vec4(0x400u));
    return bitcast<vec4<f32>>(bits | ((halves ^ magnitude) << vec4(16u)));
}
