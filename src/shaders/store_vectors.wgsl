// Stores to a buffer in which all that a strip shows starts and ends at multiples of 16 bytes.
// #use common.wgsl, lines.wgsl, stage.wgsl
// #use DecodeJob, STRIP_LANES

@group(0) @binding(3) var<storage, read_write> pixels: array<vec4<u32>>;

// A piece is a vector for each lane.
const PIECES = OUTPUT_BYTES;

fn store_piece(job: DecodeJob, place: Place, row: u32, piece: u32) {
    let plane = piece / STEP;
    let strip_lane = place.lane % STRIP_LANES;
    let offset = piece % STEP * STRIP_LANES;
    let source = staged_line(place, plane) + place.first_shown * STEP / 16u + strip_lane;
    let vector = staged[min(spaced(source) + spaced(offset), LAST_STAGED)];
    if i32(offset) < i32(place.shown * STEP / 16u) - i32(strip_lane) {
        pixels[output_line(job, place, row, plane) / 16u + strip_lane + offset] = vector;
    }
}
