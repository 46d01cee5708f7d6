// What every decode kernel shares: the bindings, and which pixels an invocation owns.
//
// The host puts two constants ahead of this file: CHANNELS (1 to 4) and BITS (8 or 16).
//
// A lane is one invocation. It decodes 16 columns of all channels, from the top of a patch to its
// bottom. A strip is STRIP_LANES lanes side by side, so a whole number of patches, and a workgroup
// is one or more strips.

const LANE_COLUMNS = 16u;
const STRIP_LANES = 16u;
const WORKGROUP_LANES = 32u;

const PIXEL_BYTES = CHANNELS * BITS / 8u;

// A band: whole rows of patches of one image. Mirrors `Job` in src/gpu/job.rs.
struct Job {
    // The first workgroup of the dispatch that works on this band.
    first_workgroup: u32,
    // Where the band's index entries start in `coded`, in words.
    index_at: u32,
    // Added, wrapping, to an offset from the index to give a place in `coded`.
    payload_at: u32,
    // Where the band's first pixel goes in `pixels`, in bytes.
    pixels_at: u32,
    width: u32,
    height: u32,
    patch_width: u32,
    patch_height: u32,
    // The number in the image of the band's first patch.
    first_patch: u32,
    // For `paeth`: 1 if green is to be added back to red and blue.
    subtract_green: u32,
    // The largest sample of the image's depth.
    max_sample: u32,
    // For `dense`: the bits of a sample that is written out in full, and the value table's place
    // in `coded`, in words, and its entries.
    sample_bits: u32,
    values_at: u32,
    value_count: u32,
    // The band's word in `status`.
    status_at: u32,
}

@group(0) @binding(0) var<storage, read> jobs: array<Job>;
// Binding 1 is `coded`, the input, and binding 3 the output. The files that use them give their types.
// For each band 0, or the complement of its first damaged patch's number.
@group(0) @binding(2) var<storage, read_write> status: array<atomic<u32>>;

// Where a lane works.
struct Place {
    // The lane's number in its workgroup.
    lane: u32,
    // The strip's first column and row in the band.
    strip_left: u32,
    top: u32,
    // The lane's first column.
    left: u32,
    // The patch's rows within the image; 0 for a strip past the band's end.
    rows: u32,
    // Whether the lane lies in a patch of the image, and that patch's number in the band.
    has_patch: bool,
    patch_number: u32,
}

fn ceil_div(value: u32, divisor: u32) -> u32 {
    return (value + divisor - 1u) / divisor;
}

// The 32 bits that start `shift` bits (0 to 31) into `low` and go on into `high`.
fn funnel(low: vec4<u32>, high: vec4<u32>, shift: u32) -> vec4<u32> {
    // A product, as a shift by 32 would be one by 0.
    return (low >> vec4(shift)) + high * (2u << (31u - shift));
}

fn find_job(workgroup: u32) -> Job {
    var low = 0u;
    var high = arrayLength(&jobs);
    while high - low > 1u {
        let middle = (low + high) / 2u;
        if jobs[middle].first_workgroup <= workgroup {
            low = middle;
        } else {
            high = middle;
        }
    }
    return jobs[low];
}

fn rows_from(job: Job, top: u32) -> u32 {
    return min(job.height - min(top, job.height), job.patch_height);
}

// The most rows that any lane of the workgroup has: a uniform bound for a loop with barriers.
fn workgroup_rows(job: Job, workgroup: u32) -> u32 {
    let first_strip = (workgroup - job.first_workgroup) * (WORKGROUP_LANES / STRIP_LANES);
    let strips_across = ceil_div(job.width, STRIP_LANES * LANE_COLUMNS);
    return rows_from(job, first_strip / strips_across * job.patch_height);
}

fn locate(job: Job, workgroup: u32, lane: u32) -> Place {
    let strip = ((workgroup - job.first_workgroup) * WORKGROUP_LANES + lane) / STRIP_LANES;
    let strips_across = ceil_div(job.width, STRIP_LANES * LANE_COLUMNS);
    let patch_row = strip / strips_across;
    let patches_across = ceil_div(job.width, job.patch_width);
    var place: Place;
    place.lane = lane;
    place.strip_left = (strip - patch_row * strips_across) * STRIP_LANES * LANE_COLUMNS;
    place.top = patch_row * job.patch_height;
    place.left = place.strip_left + lane % STRIP_LANES * LANE_COLUMNS;
    place.rows = rows_from(job, place.top);
    let patch_column = place.left / job.patch_width;
    place.has_patch = place.rows > 0u && patch_column < patches_across;
    place.patch_number = patch_row * patches_across + patch_column;
    return place;
}

fn report_damage(job: Job, place: Place) {
    if place.has_patch {
        atomicMax(&status[job.status_at], ~(job.first_patch + place.patch_number));
    }
}
