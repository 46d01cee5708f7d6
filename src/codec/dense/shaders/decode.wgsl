// Decodes `dense` patches, one in each lane. The scalar twin is src/codec/dense/reference/mod.rs. An image's
// value table reaches the kernel as part of the output's tables, and a job's `codec_parameter` is the number
// of bits in a sample that is written out in full.
// #use bits.wgsl, canvas.wgsl, common.wgsl, convert.wgsl, painted.wgsl, predicted.wgsl, plan.wgsl, row.wgsl, stage.wgsl
// #use store.wgsl, load_job, BITS, CHANNELS, FLAT, LANE_COLUMNS, PAINTED, PREDICTED, RAW, TURNS, WORKGROUP_LANES

fn decoded_samples(subtract_green: u32) -> Samples {
    let first = unfold(canvas[0]);
    if CHANNELS > 2u {
        let red = add_green(unfold(canvas[1]), first, subtract_green);
        let blue = add_green(unfold(canvas[2]), first, subtract_green);
        return Samples(red, first, blue, unfold(canvas[3]));
    }
    return Samples(first, unfold(canvas[1]), Row(), Row());
}

@compute @workgroup_size(WORKGROUP_LANES)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let workgroup = id.y * grid.x + id.x;
    let at = job_at(workgroup);
    let job = load_job(at);
    let rows = workgroup_rows(job, workgroup);
    let place = locate(job, workgroup, lane);

    // A patch's index entry has two words. The first is the byte at which its stream starts. The second has
    // its kind in the low two bits, and the stream's length in bytes above them.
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
        color = take_color(&window, job.codec_parameter);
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

    for (var step = 0u; step < rows * TURNS; step++) {
        let y = step / TURNS;
        let task = select(FLAT, kind, y < place.rows && step % TURNS == 0u);
        if task == PREDICTED {
            predict_row(y);
        }
        if task == PAINTED {
            paint_row();
        }
        if task == RAW {
            copy_row(min(job.width - place.left, LANE_COLUMNS), job.codec_parameter);
        }
        workgroupBarrier();
        if has_turn(lane, step) {
            stage_row(job_for_row(job, at, y), lane, y, decoded_samples(subtract_green));
        }
        workgroupBarrier();
        if has_turn(lane, step) {
            store_row(job_for_row(job, at, y), place, y);
        }
    }
    // Each part of the stream must have ended in its last byte.
    let has_ended = low_start - position < 8u && end - low_position < 8u;
    report_outcome(workgroup, lane, ((faults >> BITS) | overflows) != 0u || !has_ended);
}
