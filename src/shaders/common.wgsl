// This file tells each invocation of an image decoder which pixels it owns, and reports how it fared.
// Constants that no file declares come from src/gpu_plan/image/kernel.rs.
//
// A lane is one invocation. It decodes 16 columns of all channels, from the top of a patch to its
// bottom. A strip is STRIP_LANES lanes side by side, so a whole number of patches, and a workgroup
// is one or more strips.
// #use plan.wgsl
// #use DecodeJob, load_job, BITS, CHANNELS, FLIPS, LANE_COLUMNS, STRIP_LANES, TABLED, TOKEN_AT, WORKGROUP_LANES

const STRIP_COLUMNS = STRIP_LANES * LANE_COLUMNS;

// A decoded pixel takes this many bytes before it is converted.
const PIXEL_BYTES = CHANNELS * BITS / 8u;

// A `Place` says where a lane works.
struct Place {
    // These are the lane's number in its workgroup, and its first column in the window.
    lane: u32,
    left: u32,
    // The patch has this many rows within the image. It is 0 for a strip past the window's end.
    rows: u32,
    // These say whether the lane lies in a patch of the window, and give that patch's number in the image.
    has_patch: bool,
    patch_number: u32,
    // The patch's index entry starts at this word of `coded`. A lane with no patch gets the window's first
    // entry, so that it reads only memory that exists. Nothing that it decodes is stored.
    entry: u32,
    // The strip shows this many pixels, from number `first_shown` among those that it stages.
    shown: u32,
    first_shown: u32,
    // They go to this place in the job's output. The row is that of the patch's top, and wraps below 0.
    output_column: u32,
    output_row: u32,
}

fn ceil_div(value: u32, divisor: u32) -> u32 {
    return (value + divisor - 1u) / divisor;
}

// Gives the 32 bits that start `shift` bits (0 to 31) into `low` and go on into `high`.
fn funnel(low: vec4<u32>, high: vec4<u32>, shift: u32) -> vec4<u32> {
    // It multiplies, because WGSL would take a shift by 32 for a shift by 0.
    return (low >> vec4(shift)) + high * (2u << (31u - shift));
}

fn find_job(workgroup: u32) -> DecodeJob {
    return load_job(job_at(workgroup));
}

// Gives the job for the output of row `y`. With four channels and tables, registers are so scarce that reading the job again
// beats keeping it. `at` is the result of `job_at`.
fn job_for_row(job: DecodeJob, at: u32, y: u32) -> DecodeJob {
    if CHANNELS == 4u && TABLED {
        // No patch has 256 rows. But a compiler cannot know that, so it leaves the loads within the loop.
        return load_job(at + y / 256u);
    }
    return job;
}

fn is_flipped(job: DecodeJob) -> bool {
    return FLIPS && job.flip != 0u;
}

fn rows_from(job: DecodeJob, top: u32) -> u32 {
    return min(job.height - min(top, job.height), job.patch_height);
}

// Gives the most rows that any lane of the workgroup has. A loop with barriers needs such a uniform bound.
fn workgroup_rows(job: DecodeJob, workgroup: u32) -> u32 {
    let first_strip = (workgroup - job.first_workgroup) * (WORKGROUP_LANES / STRIP_LANES);
    return rows_from(job, first_strip / ceil_div(job.width, STRIP_COLUMNS) * job.patch_height);
}

fn locate(job: DecodeJob, workgroup: u32, lane: u32) -> Place {
    let strip = ((workgroup - job.first_workgroup) * WORKGROUP_LANES + lane) / STRIP_LANES;
    let strips_across = ceil_div(job.width, STRIP_COLUMNS);
    let patch_row = strip / strips_across;
    let strip_left = (strip - patch_row * strips_across) * STRIP_COLUMNS;
    let top = patch_row * job.patch_height;
    var place: Place;
    place.lane = lane;
    place.left = strip_left + lane % STRIP_LANES * LANE_COLUMNS;
    place.rows = rows_from(job, top);
    let patch_column = place.left / job.patch_width;
    place.has_patch = place.rows > 0u && patch_column * job.patch_width < job.width;
    place.patch_number = job.first_patch + patch_row * job.patches_across + patch_column;
    place.entry = job.index_at + 2u * select(0u, patch_row * job.index_stride + patch_column, place.has_patch);

    // Every patch of a window shows something, so every strip does.
    let strip_right = strip_left + STRIP_COLUMNS;
    let shown_right = job.skip_left + job.columns;
    let start = max(strip_left, job.skip_left);
    let end = min(strip_right, shown_right);
    place.shown = end - start;
    place.first_shown = select(start - strip_left, strip_right - end, is_flipped(job));
    place.output_column = select(start - job.skip_left, shown_right - end, is_flipped(job));
    place.output_row = top - job.skip_top;
    return place;
}

// Reports a damaged patch, and proves to the host that this workgroup ran to its end. The whole workgroup calls it, as
// its last act. It finds the job again, so that no register holds these fields while the patch is decoded.
fn report_outcome(workgroup: u32, lane: u32, is_damaged: bool) {
    let job = find_job(workgroup);
    if is_damaged {
        let place = locate(job, workgroup, lane);
        if place.has_patch {
            atomicMax(&status[2u * job.status_at], ~place.patch_number);
        }
    }
    workgroupBarrier();
    // A grid of several rows may end in workgroups that belong to no job.
    if lane == 0u && workgroup_rows(job, workgroup) > 0u {
        atomicAdd(&status[2u * job.status_at + 1u], plan[TOKEN_AT]);
    }
}
