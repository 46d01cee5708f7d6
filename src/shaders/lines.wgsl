// Finds a strip's row of one plane, which is called a line, in workgroup memory and in the output.
// #use common.wgsl, stage.wgsl
// #use DecodeJob, STAGED_ROWS, STRIP_LANES

// This many lanes of a strip store one row.
const ROW_LANES = STRIP_LANES / STAGED_ROWS;

// Gives the vector of workgroup memory at which a plane of the strip's row starts.
fn staged_line(place: Place, plane: u32) -> u32 {
    return plane * PLANE_VECTORS + (place.lane % STAGED_LANES - place.lane % STRIP_LANES) * STEP;
}

// Gives the byte of the output buffer at which the shown pixels of that plane and row start.
fn output_line(job: DecodeJob, place: Place, row: u32, plane: u32) -> u32 {
    return job.output_at + plane * job.plane_stride + row * job.row_stride + place.output_column * STEP;
}

// Gives the number of the staged row that a lane stores.
fn staged_row(place: Place) -> u32 {
    return place.lane % STRIP_LANES / ROW_LANES;
}
