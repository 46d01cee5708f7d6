// Decodes `learned` patches, with a lane for each of a patch's four strips. The scalar twin is
// src/codec/learned/reference.rs.
//
// A pixel needs neighbours from the strips on both sides. So each lane works one row behind the lane on its left, and
// a row is stored once the last lane has finished it.
// #use common.wgsl, context.wgsl, convert.wgsl, history.wgsl, network.wgsl, plan.wgsl, stage.wgsl, store.wgsl
// #use strip.wgsl, load_job, CHANNELS, LANE_COLUMNS, STRIPS, TURNS, WORKGROUP_LANES

// A pixel that is not coded lies outside the image. It repeats the west one, which is what the image's last column needs.
fn decode_pixel(green: u32, near: Near, x: u32, y: u32, is_coded: bool) -> Pixel {
    if !is_coded {
        return near.west;
    }
    var prediction = run_trunk(context_of(near, x, y, green));
    var samples = vec4(0u);
    for (var channel = 0u; channel < CHANNELS; channel++) {
        let sample = take_sample(run_head(prediction, channel));
        samples = select(samples, vec4(sample), vec4(0u, 1u, 2u, 3u) == vec4(channel));
        prediction = observe(green, prediction, channel, sample);
    }
    return pack_pixel(samples, green);
}

fn moved_on(four: Four, next: Pixel) -> Four {
    return Four(vec4(four.low.yzw, next.x), vec4(four.high.yzw, next.y));
}

fn first_of(four: Four) -> Pixel {
    return Pixel(four.low.x, four.high.x);
}

// Decodes the first `columns` pixels of row `y` of a lane's strip, and fills the rest. All lanes call it.
fn decode_row(green: u32, lane: u32, y: u32, columns: u32) {
    let strip = lane % STRIPS;
    let above = y - 1u;
    let two_above = select(y - 2u, 0u, y == 1u);
    let own_end = MARGIN + LANE_COLUMNS;
    let north = select(kept(above, MARGIN), Pixel(), y == 0u);
    let tail = pass_on(lane, true, array(kept(above, own_end - 1u), kept(above, own_end - 2u), kept(above, own_end - 3u)), north);
    keep(y, 1u, tail[0]);
    keep(y, 0u, tail[1]);
    if strip == 0u {
        keep(above, 1u, north);
        keep(above, 0u, north);
    }
    var near = Near(
        tail[0],
        four_kept(above, 1u),
        four_kept(two_above, 1u),
        four_of(tail[1], tail[2], kept(above, 0u), kept(two_above, 0u)),
    );
    for (var x = 0u; x < LANE_COLUMNS; x++) {
        if x == LANE_COLUMNS / 2u {
            let sent = array(kept(y, MARGIN), kept(y, MARGIN + 1u), Pixel());
            let head = pass_on(lane, false, sent, kept(above, own_end - 1u));
            keep(above, own_end, head[0]);
            keep(above, own_end + 1u, head[1]);
        }
        let ahead = min(x + 5u, KEPT_COLUMNS - 1u);
        let next = array(kept(above, ahead), kept(two_above, ahead));
        if y == 0u {
            near.above = four_of(near.west, near.west, near.west, near.west);
            near.two_above = near.above;
            near.left = Four(vec4(near.left.low.xy, near.west.xx), vec4(near.left.high.xy, near.west.yy));
        }
        let column = strip * LANE_COLUMNS + x;
        let pixel = decode_pixel(green, near, column, y, x < columns);
        keep(y, MARGIN + x, pixel);

        // To the left of the patch's top row lies its first pixel.
        let is_first = column + y == 0u && x < columns;
        let west = select(near.west, pixel, is_first);
        let two_west = select(first_of(near.left), pixel, is_first);
        let left = four_of(west, two_west, first_of(near.above), first_of(near.two_above));
        near = Near(pixel, moved_on(near.above, next[0]), moved_on(near.two_above, next[1]), left);
    }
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
    let place = locate(job, workgroup, lane);
    let green = load_network(job.constants_at, lane);
    let is_sound = open_strip(place.entry, lane % STRIPS);
    let columns = job.width - min(place.left, job.width);

    for (var step = 0u; step < workgroup_rows(job, workgroup) + STRIPS - 1u; step++) {
        // Before a lane's first row this wraps, and so lies past its last one too.
        let y = step - lane % STRIPS;
        decode_row(green, lane, y, select(0u, columns, y < place.rows));
        let finished = step - (STRIPS - 1u);
        // Finding the job and the place again frees their registers for the network.
        let output_job = load_job(at + step / 256u);
        for (var turn = 0u; turn < select(0u, TURNS, step >= STRIPS - 1u); turn++) {
            workgroupBarrier();
            if has_turn(lane, turn) {
                stage_row(output_job, lane, finished, kept_samples(finished, green));
            }
            workgroupBarrier();
            if has_turn(lane, turn) {
                store_row(output_job, locate(output_job, workgroup, lane), finished);
            }
        }
    }
    report_outcome(workgroup, lane, !is_sound || !has_ended());
}
