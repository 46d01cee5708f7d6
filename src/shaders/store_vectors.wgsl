// Stores to a buffer in which all that a strip shows starts and ends at multiples of 16 bytes.
// #use common.wgsl, lines.wgsl, stage.wgsl
// #use DecodeJob, STRIP_LANES

@group(0) @binding(3) var<storage, read_write> pixels: array<vec4<u32>>;

// A piece is a vector for each lane.
const PIECES = STEP;

// The lane copies every STRIP_LANES-th vector, from the staged vector `source` to the output vector `destination`.
struct Line {
    source: u32,
    destination: u32,
    // This many vectors lie between the lane's first and the end of the line.
    remaining: i32,
}

fn find_line(job: DecodeJob, place: Place, row: u32, plane: u32) -> Line {
    let strip_lane = place.lane % STRIP_LANES;
    return Line(
        staged_line(place, plane) + place.first_shown * STEP / 16u + strip_lane,
        output_line(job, place, row, plane) / 16u + strip_lane,
        i32(place.shown * STEP / 16u) - i32(strip_lane),
    );
}

fn store_piece(line: Line, piece: u32) {
    let offset = piece * STRIP_LANES;
    let vector = staged[min(spaced(line.source) + spaced(offset), LAST_STAGED)];
    if i32(offset) < line.remaining {
        pixels[line.destination + offset] = vector;
    }
}

fn store_ends(line: Line) {}
