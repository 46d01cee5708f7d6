// Copies a strip's staged row to the output, in pieces. Another file says what a piece is.

// The lanes of a strip that store one row.
const ROW_LANES = STRIP_LANES / STAGED_ROWS;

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

fn store_sixteen(job: Job, place: Place, row: u32, first: u32) {
    store_four(job, place, row, first);
    store_four(job, place, row, first + 4u);
    store_four(job, place, row, first + 8u);
    store_four(job, place, row, first + 12u);
}

// Which of the staged rows a lane stores.
fn staged_row(place: Place) -> u32 {
    return place.lane % STRIP_LANES / ROW_LANES;
}

// Stores the staged rows of the strip's patches, if `y` is the last of them. A barrier must separate
// this from `stage_row`, before and after.
fn store_row(job: Job, place: Place, y: u32) {
    let own = y - y % STAGED_ROWS + staged_row(place);
    let row = place.output_row + own;
    let is_due = (y + 1u) % STAGED_ROWS == 0u || y + 1u == place.rows;
    if is_due && row < job.rows {
        // Written out, because wgpu's loop bounding keeps drivers from unrolling a loop.
        store_sixteen(job, place, row, 0u);
        if STAGED_ROWS > 1u { store_sixteen(job, place, row, 16u); }
    }
}
