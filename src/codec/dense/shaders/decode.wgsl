// Decodes `dense` patches, one in each lane. The scalar twin is src/reference/dense/mod.rs.
// An image's value table reaches it as part of the output's tables.

// Twins of `Kind` in src/format/dense.rs.
const FLAT = 0u;
const RAW = 1u;
const PREDICTED = 2u;
const PAINTED = 3u;

// The last row of each plane. With three or four channels the planes are green, red, blue and alpha.
var<private> canvas: array<Row, 4>;

// Takes a pixel, and gives it in plane order.
fn take_color(window: ptr<function, vec4<u32>>, sample_bits: u32) -> vec4<u32> {
    var color = vec4(take(window, sample_bits), 0u, 0u, 0u);
    if CHANNELS > 1u { color.y = take(window, sample_bits); }
    if CHANNELS > 2u { color = vec4(color.yx, take(window, sample_bits), 0u); }
    if CHANNELS > 3u { color.w = take(window, sample_bits); }
    return color;
}

fn flat_row(sample: u32) -> Row {
    return Row(vec4(sample * BOTH), vec4(sample * BOTH));
}

fn decoded_samples(subtract_green: u32) -> Samples {
    if CHANNELS > 2u {
        let red = add_green(canvas[1], canvas[0], subtract_green);
        let blue = add_green(canvas[2], canvas[0], subtract_green);
        return Samples(red, canvas[0], blue, canvas[3]);
    }
    return Samples(canvas[0], canvas[1], Row(), Row());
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
    let start = coded_word(place.entry);
    let kind = select(FLAT, coded_word(place.entry + 1u) % 4u, place.has_patch);
    let length = coded_word(place.entry + 1u) / 4u;
    origin = start / 16u;
    position = start % 16u * 8u;
    let end = position + 8u * length;

    var window = window_at(position);
    var color = vec4(0u);
    var subtract_green = 0u;
    if kind != RAW {
        color = take_color(&window, job.sample_bits);
    }
    if CHANNELS > 2u && kind >= PREDICTED {
        subtract_green = take(&window, 1u);
        let amount = subtract_green * (color.x ^ (1u << (BITS - 1u)));
        color = (color - vec4(0u, amount, amount, 0u)) & vec4((1u << BITS) - 1u);
    }
    canvas = array(flat_row(color.x), flat_row(color.y), flat_row(color.z), flat_row(color.w));

    low_position = end;
    if kind == PREDICTED {
        start_predicting(&window, length);
    } else if kind == PAINTED {
        start_painting(&window, color);
    }
    let low_start = low_position;

    for (var y = 0u; y < rows; y++) {
        let task = select(FLAT, kind, y < place.rows);
        if task == PREDICTED {
            predict_row(y);
        }
        if task == PAINTED {
            paint_row();
        }
        if task == RAW {
            copy_row(min(job.width - place.left, LANE_COLUMNS), job.sample_bits);
        }
        workgroupBarrier();
        stage_row(job, lane, y, decoded_samples(subtract_green));
        workgroupBarrier();
        store_row(job, place, y);
    }
    // Each part of the stream must have ended in its last byte.
    if ((faults >> BITS) | overflows) != 0u || low_start - position >= 8u || end - low_position >= 8u {
        report_damage(job, place);
    }
    report_finished(job, workgroup, lane);
}
