// Copies a strip's staged row to the output, in pieces. Another file says what a piece is.

// Where a plane of the strip's row starts in workgroup memory, in vectors.
fn staged_line(place: Place, plane: u32) -> u32 {
    return plane * PLANE_VECTORS + (place.lane - place.lane % STRIP_LANES) * STEP;
}

// Where the pixels of it that are shown start in a buffer, in bytes.
fn output_line(job: Job, place: Place, row: u32, plane: u32) -> u32 {
    return job.output_at + plane * job.plane_stride + row * job.row_stride + place.output_column * STEP;
}

fn store_if_wanted(job: Job, place: Place, row: u32, piece: u32) {
    if piece < PIECES && (!PLANAR || ((job.planes >> (piece / STEP)) & 1u) != 0u) {
        store_piece(job, place, row, piece);
    }
}

fn store_four(job: Job, place: Place, row: u32, first: u32) {
    store_if_wanted(job, place, row, first);
    store_if_wanted(job, place, row, first + 1u);
    store_if_wanted(job, place, row, first + 2u);
    store_if_wanted(job, place, row, first + 3u);
}

// Stores row `y` of the strip's patches. A barrier must separate this from `stage_row`, before and after.
fn store_row(job: Job, place: Place, y: u32) {
    let row = place.output_row + y;
    if row < job.rows {
        // Written out, because wgpu's loop bounding keeps drivers from unrolling a loop.
        store_four(job, place, row, 0u);
        store_four(job, place, row, 4u);
        store_four(job, place, row, 8u);
        store_four(job, place, row, 12u);
    }
}
