// Stores to a storage texture. The part `put_texel` declares the binding, which depends on the format.
// #use common.wgsl, lines.wgsl, stage.wgsl
// #use DecodeJob, put_texel

// A piece is a texel for each lane.
const PIECES = STRIP_COLUMNS / ROW_LANES;

// The lane copies every ROW_LANES-th texel, from the staged word `source` to the texel `destination` of a layer.
struct Line {
    source: u32,
    destination: vec2<u32>,
    layer: u32,
    // This many texels lie between the lane's first and the end of the line.
    remaining: i32,
}

fn find_line(job: DecodeJob, place: Place, row: u32, plane: u32) -> Line {
    let row_lane = place.lane % ROW_LANES;
    let line = staged_line(place, plane) + staged_row(place) * ROW_VECTORS;
    return Line(
        4u * line + (place.first_shown + row_lane) * STEP / 4u,
        vec2(job.texel_x + place.output_column + row_lane, job.texel_y + row),
        job.layer,
        i32(place.shown) - i32(row_lane),
    );
}

fn store_piece(line: Line, piece: u32) {
    let offset = piece * ROW_LANES;
    let vectors = offset * STEP / 16u;
    var words = vec4(staged_word(line.source, vectors));
    if STEP > 4u { words.y = staged_word(line.source + 1u, vectors); }
    if STEP > 8u { words = staged[min(spaced(line.source / 4u) + spaced(vectors), LAST_STAGED)]; }
    if i32(offset) < line.remaining {
        put_texel(line.destination + vec2(offset, 0u), line.layer, words);
    }
}

fn store_ends(line: Line) {}
