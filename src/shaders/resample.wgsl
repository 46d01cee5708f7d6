// Filters a decoded region down its columns, or else along its rows and into a slot. src/gpu_plan/image/resample.rs
// describes jobs, and src/layout/resampling.rs the taps. The twin is src/cpu/resample.rs.
// #use plan.wgsl, numbers.wgsl, soft_float.wgsl, store_numbers.wgsl
// #use ResampleJob, load_job, BLENDS, FROM_BITS, FROM_FRACTION, FROM_SIGNED, HAS_TABLE, INPUT_BITS, IS_DOWN, TOKEN_AT
// #use WEIGHT_BITS, WORKGROUP_LANES, WORKGROUP_WORDS

@group(0) @binding(1) var<storage, read> samples: array<u32>;

// All numbers of a job are one line.
alias Line = ResampleJob;

const INPUT_BYTES = INPUT_BITS / 8u;

// Gives the bits of the input's sample that starts at this byte.
fn load_sample(at: u32) -> vec2<u32> {
    if INPUT_BITS == 64u {
        return vec2(samples[at / 4u], samples[at / 4u + 1u]);
    }
    return vec2((samples[at / 4u] >> (8u * (at % 4u))) & low_bits(INPUT_BITS).x, 0u);
}

// Takes and gives the bits of singles, and rounds both the product and the sum.
fn add_weighted(total: u32, sample: u32, weight: u32) -> u32 {
    var product = unpack_float(vec2(sample, 0u), 32u, 23u);
    let high = shift_left(vec2((product.significand.x >> 16u) * weight, 0u), 16u);
    product.significand = wide_add(high, vec2((product.significand.x & 0xffffu) * weight, 0u));
    product.exponent -= i32(WEIGHT_BITS);
    product = to_single(product);
    var sum = unpack_float(vec2(total, 0u), 32u, 23u);
    if product.kind == FINITE {
        product.is_negative = !product.is_negative;
        sum = subtract(sum, product);
    } else if sum.kind == FINITE {
        sum = product;
    } else if product.kind == NOT_A_NUMBER || product.is_negative != sum.is_negative {
        sum.kind = NOT_A_NUMBER;
    }
    return pack_float(sum, 32u, 23u).x;
}

// Applies the taps at word `entry` of `plan` to samples that lie `step` bytes apart, from byte `start`.
fn filtered(entry: u32, start: u32, step: u32) -> vec2<u32> {
    let first = start + plan[entry] * step;
    if !BLENDS {
        return load_sample(first);
    }
    let count = plan[entry + 1u];
    if FROM_FRACTION != 0u {
        // Adding to minus zero changes no number.
        var total = 0x80000000u;
        for (var tap = 0u; tap < count; tap++) {
            let weight = plan[entry + 2u + tap];
            if weight != 0u {
                total = add_weighted(total, load_sample(first + tap * step).x, weight);
            }
        }
        return vec2(total, 0u);
    }
    // Between the two passes, samples are unsigned and have 16 bits.
    let spare_bits = 16u - min(FROM_BITS, 16u);
    let sign_bit = select(0u, 0x8000u >> spare_bits, FROM_SIGNED);
    let shift = WEIGHT_BITS + select(spare_bits, 0u, IS_DOWN);
    var sum = 1u << (shift - 1u);
    for (var tap = 0u; tap < count; tap++) {
        let sample = load_sample(first + tap * step).x;
        sum += select(sample, (sample ^ sign_bit) << spare_bits, IS_DOWN) * plan[entry + 2u + tap];
    }
    return vec2((sum >> shift) ^ select(sign_bit, 0u, IS_DOWN), 0u);
}

fn number_at(job: Line, position: u32) -> vec2<u32> {
    let pixels_in_plane = job.width * job.height;
    if position >= pixels_in_plane * job.channels {
        return vec2(0u);
    }
    if IS_DOWN {
        let row = position / (job.width * job.channels);
        let start = job.input_at + (position - row * job.width * job.channels) * INPUT_BYTES;
        return filtered(job.down_at + row * job.down_stride, start, job.input_stride);
    }
    let is_planar = job.planar != 0u;
    let divisor = select(job.channels, pixels_in_plane, is_planar);
    let split = vec2(position / divisor, position % divisor);
    let pixel = select(split.x, split.y, is_planar);
    let channel = select(split.y, split.x, is_planar);
    let in_slot = vec2(pixel % job.width, pixel / job.width);
    let place = select(in_slot, in_slot.yx, job.transposes != 0u);
    let across = job.across_at + place.x * job.across_stride;
    let down = job.down_at + place.y * job.down_stride;
    let output = job.outputs_at + 4u * channel;
    if place.x >= job.across_count || place.y >= job.down_count || plan[across + 1u] == 0u || plan[down + 1u] == 0u {
        return vec2(plan[output], plan[output + 1u]);
    }
    let start = job.input_at + select(plan[down], place.y, BLENDS) * job.input_stride + channel * INPUT_BYTES;
    let sample = filtered(across, start, job.channels * INPUT_BYTES);
    if HAS_TABLE {
        return vec2(plan[job.table_at + 256u * channel + sample.x], 0u);
    }
    return converted(sample, plan[output + 2u], plan[output + 3u]);
}

@compute @workgroup_size(WORKGROUP_LANES)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let workgroup = id.y * grid.x + id.x;
    let job = load_job(job_at(workgroup));
    let first = (workgroup - job.first_workgroup) * WORKGROUP_WORDS;
    let end = min(first + WORKGROUP_WORDS, (job.output_at % 4u + job.output_bytes + 3u) / 4u);
    for (var word = first + lane; word < end; word += WORKGROUP_LANES) {
        store_word(job, job.output_at, job.output_bytes, word);
    }
    // This proves to the host that the workgroup ran to its end. One that belongs to no job must not count.
    workgroupBarrier();
    if lane == 0u && 4u * first < job.output_bytes + 3u {
        atomicAdd(&status[2u * job.status_at + 1u], plan[TOKEN_AT]);
    }
}
