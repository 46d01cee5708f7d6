// What every decode kernel shares: the plan, and which pixels an invocation owns.
//
// The host puts constants ahead of this file; `Kernel` in src/gpu/kernel.rs describes them.
//
// A lane is one invocation. It decodes 16 columns of all channels, from the top of a patch to its
// bottom. A strip is STRIP_LANES lanes side by side, so a whole number of patches, and a workgroup
// is one or more strips.

const LANE_COLUMNS = 16u;
const STRIP_LANES = 16u;
const WORKGROUP_LANES = 32u;
const STRIP_COLUMNS = STRIP_LANES * LANE_COLUMNS;

// The bytes of a decoded pixel, before it is converted.
const PIXEL_BYTES = CHANNELS * BITS / 8u;

// A window, that is a rectangle of patches of one image, and where the part of it that is shown goes.
// Mirrors `Job` in src/gpu/job.rs.
struct Job {
    // The first workgroup of the dispatch that works on this job.
    first_workgroup: u32,
    // The first patch's two words in `coded`, and the patches from one row of that index to the next.
    index_at: u32,
    index_stride: u32,
    // The window, in pixels.
    width: u32,
    height: u32,
    patch_width: u32,
    patch_height: u32,
    // The number in the image of the window's first patch, and the patches in a row of the image.
    first_patch: u32,
    patches_across: u32,
    // For `paeth`: 1 if green is to be added back to red and blue.
    subtract_green: u32,
    // For `dense`: the bits of a sample that is written out in full.
    sample_bits: u32,
    // The image's entry in `status`.
    status_at: u32,
    // The part of the window that is shown, and 1 if it is mirrored.
    skip_left: u32,
    skip_top: u32,
    columns: u32,
    rows: u32,
    flip: u32,
    // Its place in a buffer, in bytes, and a bit for each plane that this job writes.
    output_at: u32,
    row_stride: u32,
    plane_stride: u32,
    planes: u32,
    // Its place in a texture.
    texel_x: u32,
    texel_y: u32,
    layer: u32,
    // The first channel's table in `plan`, the words from one table to the next, and their last index.
    tables_at: u32,
    table_stride: u32,
    last_entry: u32,
}

const TOKEN_AT = 1u;
const JOBS_AT = 2u;
const JOB_WORDS = 27u;

// The number of jobs, the batch's token, the jobs, and their tables. They share a binding because
// some devices have only four.
@group(0) @binding(0) var<storage, read> plan: array<u32>;
// Binding 1 is `coded`, the input, and binding 3 the output. The files that use them give their types.
// It starts as zeros. src/gpu/status.rs describes the two words of each image.
@group(0) @binding(2) var<storage, read_write> status: array<atomic<u32>>;

// Where a lane works.
struct Place {
    // The lane's number in its workgroup, and its first column in the window.
    lane: u32,
    left: u32,
    // The patch's rows within the image; 0 for a strip past the window's end.
    rows: u32,
    // Whether the lane lies in a patch of the window, and that patch's number in the image.
    has_patch: bool,
    patch_number: u32,
    // The patch's words in the index. A lane with no patch gets the window's first, so that it reads
    // only memory that exists; nothing that it decodes is stored.
    entry: u32,
    // The strip's pixels that are shown: how many, and the first among those that it stages.
    shown: u32,
    first_shown: u32,
    // Where they go within the job's output. The row is that of the patch's top, and wraps below 0.
    output_column: u32,
    output_row: u32,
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
    var high = plan[0];
    while high - low > 1u {
        let middle = (low + high) / 2u;
        if plan[JOBS_AT + middle * JOB_WORDS] <= workgroup {
            low = middle;
        } else {
            high = middle;
        }
    }
    let at = JOBS_AT + low * JOB_WORDS;
    return Job(
        plan[at], plan[at + 1u], plan[at + 2u], plan[at + 3u], plan[at + 4u], plan[at + 5u],
        plan[at + 6u], plan[at + 7u], plan[at + 8u], plan[at + 9u], plan[at + 10u], plan[at + 11u],
        plan[at + 12u], plan[at + 13u], plan[at + 14u], plan[at + 15u], plan[at + 16u], plan[at + 17u],
        plan[at + 18u], plan[at + 19u], plan[at + 20u], plan[at + 21u], plan[at + 22u], plan[at + 23u],
        plan[at + 24u], plan[at + 25u], plan[at + 26u],
    );
}

fn is_flipped(job: Job) -> bool {
    return FLIPS && job.flip != 0u;
}

fn rows_from(job: Job, top: u32) -> u32 {
    return min(job.height - min(top, job.height), job.patch_height);
}

// The most rows that any lane of the workgroup has: a uniform bound for a loop with barriers.
fn workgroup_rows(job: Job, workgroup: u32) -> u32 {
    let first_strip = (workgroup - job.first_workgroup) * (WORKGROUP_LANES / STRIP_LANES);
    return rows_from(job, first_strip / ceil_div(job.width, STRIP_COLUMNS) * job.patch_height);
}

fn locate(job: Job, workgroup: u32, lane: u32) -> Place {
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

fn report_damage(job: Job, place: Place) {
    if place.has_patch {
        atomicMax(&status[2u * job.status_at], ~place.patch_number);
    }
}

// Proves to the host that this workgroup ran to its end. The whole workgroup calls it, as its last act.
fn report_finished(job: Job, workgroup: u32, lane: u32) {
    workgroupBarrier();
    // A grid of several rows may end in workgroups that belong to no job.
    if lane == 0u && workgroup_rows(job, workgroup) > 0u {
        atomicAdd(&status[2u * job.status_at + 1u], plan[TOKEN_AT]);
    }
}
