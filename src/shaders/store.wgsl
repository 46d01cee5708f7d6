// Copies a strip's staged row to the output, in pieces. The part `output` says what a piece is: it is
// store_vectors.wgsl, store_words.wgsl or store_texels.wgsl.
// #use common.wgsl, lines.wgsl, stage.wgsl
// #use DecodeJob, output, PLANAR, STAGED_ROWS

fn store_if_wanted(job: DecodeJob, place: Place, row: u32, piece: u32) {
    if piece < PIECES && (!PLANAR || ((job.planes >> (piece / STEP)) & 1u) != 0u) {
        store_piece(job, place, row, piece);
    }
}

fn store_four(job: DecodeJob, place: Place, row: u32, first: u32) {
    store_if_wanted(job, place, row, first);
    store_if_wanted(job, place, row, first + 1u);
    store_if_wanted(job, place, row, first + 2u);
    store_if_wanted(job, place, row, first + 3u);
}

fn store_sixteen(job: DecodeJob, place: Place, row: u32, first: u32) {
    store_four(job, place, row, first);
    store_four(job, place, row, first + 4u);
    store_four(job, place, row, first + 8u);
    store_four(job, place, row, first + 12u);
}

// Stores the staged rows of the strip's patches, if `y` is the last of them. A barrier must separate
// this from `stage_row`, before and after.
fn store_row(job: DecodeJob, place: Place, y: u32) {
    let own = y - y % STAGED_ROWS + staged_row(place);
    let row = place.output_row + own;
    let is_due = (y + 1u) % STAGED_ROWS == 0u || y + 1u == place.rows;
    if is_due && row < job.rows {
        // The stores are written out, because wgpu's loop bounding keeps drivers from unrolling a loop.
        store_sixteen(job, place, row, 0u);
        if STAGED_ROWS > 1u { store_sixteen(job, place, row, 16u); }
    }
}
