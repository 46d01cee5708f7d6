// Decodes `dense` patches, one in each lane. The scalar twin is src/reference/dense/mod.rs.

// Twins of `Kind` in src/format/dense.rs.
const FLAT = 0u;
const RAW = 1u;
const PREDICTED = 2u;
const PAINTED = 3u;

// The row decoded last, by channel. Gray is in `red`, and its alpha in `green`.
var<private> red: Row;
var<private> green: Row;
var<private> blue: Row;
var<private> alpha: Row;

// Reads all of a patch's stream but a predicted patch's low bits.
var<private> stream: Reader;

// Any bit from BITS up means that the patch is damaged. So or-ing in a number checks that it fits a
// sample, and or-ing in `a - b` checks that `a` is no less than `b`.
var<private> faults: u32;

fn take_color(sample_bits: u32) -> vec4<u32> {
    var color = vec4(take(&stream, sample_bits), 0u, 0u, 0u);
    if CHANNELS > 1u { color.y = take(&stream, sample_bits); }
    if CHANNELS > 2u { color.z = take(&stream, sample_bits); }
    if CHANNELS > 3u { color.w = take(&stream, sample_bits); }
    return color;
}

fn flat_row(sample: u32) -> Row {
    return Row(vec4(sample * BOTH), vec4(sample * BOTH));
}

fn table_value(job: Job, sample: u32) -> u32 {
    let rank = min(sample, job.value_count - 1u);
    return (coded[job.values_at + rank / 2u] >> (rank % 2u * 16u)) & ((1u << BITS) - 1u);
}

fn table_values(job: Job, samples: vec4<u32>) -> vec4<u32> {
    return vec4(
        table_value(job, samples.x),
        table_value(job, samples.y),
        table_value(job, samples.z),
        table_value(job, samples.w),
    );
}

fn look_up(job: Job, row: Row) -> Row {
    let low = vec4(0xffffu);
    let high = vec4(16u);
    return Row(
        table_values(job, row.front & low) | (table_values(job, row.front >> high) << high),
        table_values(job, row.back & low) | (table_values(job, row.back >> high) << high),
    );
}

fn stage_decoded_row(job: Job, lane: u32, subtract_green: u32) {
    var r = red;
    var g = green;
    var b = blue;
    var a = alpha;
    if CHANNELS > 2u {
        r = add_green(r, g, subtract_green);
        b = add_green(b, g, subtract_green);
    }
    if job.value_count != 0u {
        r = look_up(job, r);
        if CHANNELS > 1u { g = look_up(job, g); }
        if CHANNELS > 2u { b = look_up(job, b); }
        if CHANNELS > 3u { a = look_up(job, a); }
    }
    stage_row(job, lane, r, g, b, a);
}

@compute @workgroup_size(WORKGROUP_LANES)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let workgroup = id.y * grid.x + id.x;
    let job = find_job(workgroup);
    let rows = workgroup_rows(job, workgroup);
    let place = locate(job, workgroup, lane);

    // Two words for each patch: its stream's place in bytes, and its kind below its length.
    let entry = job.index_at + 2u * select(0u, place.patch_number, place.has_patch);
    let start = 4u * job.payload_at + coded[entry];
    let kind = select(FLAT, coded[entry + 1u] % 4u, place.has_patch);
    let end = start + coded[entry + 1u] / 4u;

    open(&stream, 0u, lane, start);
    var color = vec4(0u);
    var subtract_green = 0u;
    if kind != RAW {
        color = take_color(job.sample_bits);
    }
    if CHANNELS > 2u && kind >= PREDICTED {
        subtract_green = take(&stream, 1u);
        let amount = subtract_green * (color.y ^ (1u << (BITS - 1u)));
        color = (color - vec4(amount, 0u, amount, 0u)) & vec4((1u << BITS) - 1u);
    }
    red = flat_row(color.x);
    green = flat_row(color.y);
    blue = flat_row(color.z);
    alpha = flat_row(color.w);

    var low_bytes = 0u;
    if kind == PREDICTED {
        low_bytes = start_predicting(end - start);
    } else if kind == PAINTED {
        start_painting(color);
    }
    open(&low_bits, 1u, lane, end - low_bytes);

    for (var y = 0u; y < rows; y++) {
        if y < place.rows {
            if kind == PREDICTED {
                predict_row(y);
            } else if kind != FLAT {
                paint_row(kind == RAW, job.width - place.left, job.sample_bits);
            }
        }
        workgroupBarrier();
        stage_decoded_row(job, lane, subtract_green);
        workgroupBarrier();
        store_row(job, place, y);
    }
    if (faults >> BITS) != 0u || !ended_at(&stream, end - low_bytes) || !ended_at(&low_bits, end) {
        report_damage(job, place);
    }
}
