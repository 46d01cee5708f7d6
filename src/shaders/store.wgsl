// Copies a strip's staged row to the output, line by line and in pieces. The part `output` says what a `Line` and a
// piece are: it is store_vectors.wgsl, store_words.wgsl or store_texels.wgsl.
//
// Four stores at a time are written out, because wgpu's loop bounding keeps drivers from unrolling a loop. Writing out
// all of them would make FXC take several times as long.
// #use common.wgsl, lines.wgsl, stage.wgsl
// #use DecodeJob, output, OUTPUTS, PLANAR, STAGED_ROWS

fn store_four(line: Line, first: u32) {
    store_piece(line, first);
    if PIECES % 4u == 0u || first + 1u < PIECES { store_piece(line, first + 1u); }
    if PIECES % 4u == 0u || first + 2u < PIECES { store_piece(line, first + 2u); }
    if PIECES % 4u == 0u || first + 3u < PIECES { store_piece(line, first + 3u); }
}

fn store_plane(job: DecodeJob, place: Place, row: u32, plane: u32) {
    let line = find_line(job, place, row, plane);
    if PIECES <= 4u {
        store_four(line, 0u);
    } else {
        for (var four = 0u; 4u * four < PIECES; four++) {
            store_four(line, 4u * four);
        }
    }
    store_ends(line);
}

// Stores the staged rows of the strip's patches, if `y` is the last of them. A barrier must separate
// this from `stage_row`, before and after.
fn store_row(job: DecodeJob, place: Place, y: u32) {
    let own = y - y % STAGED_ROWS + staged_row(place);
    let row = place.output_row + own;
    let is_due = (y + 1u) % STAGED_ROWS == 0u || y + 1u == place.rows;
    if is_due && row < job.rows {
        if !PLANAR {
            store_plane(job, place, row, 0u);
            return;
        }
        for (var plane = 0u; plane < OUTPUTS; plane++) {
            if ((job.planes >> plane) & 1u) != 0u {
                store_plane(job, place, row, plane);
            }
        }
    }
}
