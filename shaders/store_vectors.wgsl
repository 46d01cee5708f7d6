// Output: tightly packed rows that start and end at multiples of 16 bytes.

@group(0) @binding(3) var<storage, read_write> pixels: array<vec4<u32>>;

// `remaining` counts the vectors from the lane's first to the end of the strip's row.
fn copy_vector(source: u32, destination: u32, remaining: i32, step: u32) {
    if step < PIXEL_BYTES {
        let offset = step * STRIP_LANES;
        let vector = staged[source + offset];
        if i32(offset) < remaining {
            pixels[destination + offset] = vector;
        }
    }
}

// Copies the strip's staged row to row `y` of its patches. A barrier must separate this from
// `stage_row`, before and after.
fn store_row(job: Job, place: Place, y: u32) {
    if y >= place.rows {
        return;
    }
    let strip_lane = place.lane % STRIP_LANES;
    let source = (place.lane - strip_lane) * PIXEL_BYTES + strip_lane;
    let start = job.pixels_at + ((place.top + y) * job.width + place.strip_left) * PIXEL_BYTES;
    let destination = start / 16u + strip_lane;
    let remaining = i32((job.width - place.strip_left) * PIXEL_BYTES / 16u) - i32(strip_lane);
    // Written out, because wgpu's loop bounding keeps drivers from unrolling a loop.
    copy_vector(source, destination, remaining, 0u);
    copy_vector(source, destination, remaining, 1u);
    copy_vector(source, destination, remaining, 2u);
    copy_vector(source, destination, remaining, 3u);
    copy_vector(source, destination, remaining, 4u);
    copy_vector(source, destination, remaining, 5u);
    copy_vector(source, destination, remaining, 6u);
    copy_vector(source, destination, remaining, 7u);
}
