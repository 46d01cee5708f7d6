// Stores to a storage texture. The part `put_texel` declares the binding, which depends on the format.
// #use common.wgsl, lines.wgsl, stage.wgsl
// #use DecodeJob, put_texel

// A piece is a texel for each lane.
const PIECES = STRIP_COLUMNS / ROW_LANES;

fn store_piece(job: DecodeJob, place: Place, row: u32, piece: u32) {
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
