// Turns a lane's decoded samples into the output's numbers, in registers, and stages them.
// The scalar twin is src/cpu/view.rs.
// #use common.wgsl, plan.wgsl, row.wgsl, stage.wgsl
// #use DecodeJob, BGR, BITS, CHANNELS, ELEMENT_BYTES, OUTPUTS, PLANAR, STAGED_ROWS, STRIP_LANES, TABLED

struct Samples {
    red: Row,
    green: Row,
    blue: Row,
    alpha: Row,
}

fn swap_halves(words: vec4<u32>) -> vec4<u32> {
    return (words << vec4(16u)) | (words >> vec4(16u));
}

fn mirror(job: DecodeJob, row: Row) -> Row {
    return Row(
        select(row.front, swap_halves(row.back.wzyx), is_flipped(job)),
        select(row.back, swap_halves(row.front.wzyx), is_flipped(job)),
    );
}

// Gives the samples that an output channel comes from, as `source_channel` in src/layout/tables.rs does.
fn source_row(samples: Samples, channel: u32) -> Row {
    let is_gray_color = CHANNELS < 3u && OUTPUTS > CHANNELS && channel < 3u;
    let source = select(min(channel, CHANNELS - 1u), 0u, is_gray_color);
    if !TABLED && channel == 3u && CHANNELS % 2u == 1u {
        return Row(vec4(SAMPLE_MASK), vec4(SAMPLE_MASK));
    } else if source == 0u {
        return samples.red;
    } else if source == 1u {
        return samples.green;
    } else if source == 2u {
        return samples.blue;
    }
    return samples.alpha;
}

// Only 16-bit samples need clamping, because a table for 8 bits has an entry for every sample.
fn look_up(job: DecodeJob, channel: u32, samples: vec4<u32>) -> vec4<u32> {
    let entries = select(samples, min(samples, vec4(job.last_entry)), BITS == 16u);
    let at = job.tables_at + channel * job.table_stride + entries;
    return vec4(plan[at.x], plan[at.y], plan[at.z], plan[at.w]);
}

// Gives the numbers of one channel of the lane's output pixels. `position` is the channel's place in a pixel.
fn convert(job: DecodeJob, samples: Samples, position: u32) -> Numbers {
    let channel = select(position, 2u - position, BGR && position % 2u == 0u);
    let row = mirror(job, source_row(samples, channel));
    if !TABLED {
        return Numbers(row, row);
    }
    let low = vec4(0xffffu);
    let high = vec4(16u);
    if ELEMENT_BYTES == 4u {
        let near = Row(look_up(job, channel, row.front & low), look_up(job, channel, row.back & low));
        return Numbers(near, Row(look_up(job, channel, row.front >> high), look_up(job, channel, row.back >> high)));
    }
    let front = look_up(job, channel, row.front & low) + look_up(job, channel, row.front >> high) * 0x10000u;
    let back = look_up(job, channel, row.back & low) + look_up(job, channel, row.back >> high) * 0x10000u;
    return Numbers(Row(front, back), Row());
}

fn stage_plane(job: DecodeJob, at: u32, samples: Samples, plane: u32) {
    // The branch keeps a compiler from looking up all planes at once, which would take too many registers.
    if plane < OUTPUTS && ((job.planes >> plane) & 1u) != 0u {
        let numbers = convert(job, samples, plane);
        stage_pixels(at + plane * PLANE_VECTORS, numbers, numbers, numbers, numbers);
    }
}

// Puts the lane's row `y` in workgroup memory. Channels past CHANNELS are ignored.
fn stage_row(job: DecodeJob, lane: u32, y: u32, samples: Samples) {
    let at = ((lane % STAGED_LANES) ^ select(0u, STRIP_LANES - 1u, is_flipped(job))) * STEP + y % STAGED_ROWS * ROW_VECTORS;
    if PLANAR {
        stage_plane(job, at, samples, 0u);
        stage_plane(job, at, samples, 1u);
        stage_plane(job, at, samples, 2u);
        stage_plane(job, at, samples, 3u);
        return;
    }
    let first = convert(job, samples, 0u);
    var second = first;
    var third = first;
    var fourth = first;
    if OUTPUTS > 1u { second = convert(job, samples, 1u); }
    if OUTPUTS > 2u { third = convert(job, samples, 2u); }
    if OUTPUTS > 3u { fourth = convert(job, samples, 3u); }
    stage_pixels(at, first, second, third, fourth);
}
