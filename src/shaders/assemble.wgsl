// Joins decoded digits into samples, converts those, and writes them to a buffer in which lines may start and
// end at any byte. src/gpu_plan/image/assemble.rs describes jobs and records. The twin is src/cpu/assemble.rs.
// #use plan.wgsl, numbers.wgsl, store_numbers.wgsl
// #use AssemblyJob, load_job, DIGITS_AT, FROM_BITS, INTERLEAVED, SEGMENT_LANES, SEGMENT_WORDS, TOKEN_AT
// #use WORKGROUP_SEGMENTS

@group(0) @binding(1) var<storage, read> digits: array<u32>;

const DIGITS = (FROM_BITS + 15u) / 16u;
const RECORD_WORDS = DIGITS_AT + 2u * DIGITS;

struct Line {
    job: AssemblyJob,
    // The record of the first number in each of its pixels starts at this word of `plan`.
    record: u32,
    // Its first shown pixel has this number in the digit buffer.
    first_pixel: u32,
}

fn load_digit(record: u32, digit: u32, pixel: u32) -> u32 {
    let at = plan[record + DIGITS_AT + 2u * digit] + pixel * plan[record + DIGITS_AT + 2u * digit + 1u];
    return (digits[at / 4u] >> (8u * (at % 4u))) & select(0xffffu, 0xffu, FROM_BITS == 8u);
}

// Gives the bits of the number at this position in a line.
fn number_at(line: Line, position: u32) -> vec2<u32> {
    let job = line.job;
    let interleaved = select(INTERLEAVED, job.interleaved, INTERLEAVED == 0u);
    let x = position / interleaved;
    let record = line.record + (position - x * interleaved) * RECORD_WORDS;
    // Left of the shown pixels, this wraps around.
    let column = x - job.left;
    if column >= job.columns {
        return vec2(plan[record], plan[record + 1u]);
    }
    if plan[record + DIGITS_AT + 1u] == 0u {
        return vec2(plan[record + 2u], plan[record + 3u]);
    }
    let pixel = line.first_pixel + select(column, job.columns - 1u - column, job.flip != 0u);
    var ordered = vec2(load_digit(record, 0u, pixel), 0u);
    if DIGITS > 1u {
        ordered.x |= load_digit(record, 1u, pixel) << 16u;
    }
    if DIGITS > 2u {
        ordered.y = load_digit(record, 2u, pixel) | (load_digit(record, 3u, pixel) << 16u);
    }
    return converted(unordered(ordered), plan[record + 4u], plan[record + 5u]);
}

@compute @workgroup_size(SEGMENT_LANES * WORKGROUP_SEGMENTS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let workgroup = id.y * grid.x + id.x;
    let job = load_job(job_at(workgroup));
    let segment = (workgroup - job.first_workgroup) * WORKGROUP_SEGMENTS + lane / SEGMENT_LANES;
    let number = segment / job.line_segments;
    if number < job.lines {
        let plane = number / job.rows;
        let row = number - plane * job.rows;
        let line = Line(job, job.outputs_at + plane * RECORD_WORDS, row * job.row_pixels);
        let start = job.output_at + plane * job.plane_stride + row * job.row_stride;
        let first = (segment - number * job.line_segments) * SEGMENT_WORDS;
        let end = min(first + SEGMENT_WORDS, (start % 4u + job.line_bytes + 3u) / 4u);
        for (var word = first + lane % SEGMENT_LANES; word < end; word += SEGMENT_LANES) {
            store_word(line, start, job.line_bytes, word);
        }
    }
    // This proves to the host that the workgroup ran to its end. One that belongs to no job must not count.
    workgroupBarrier();
    if lane == 0u && number < job.lines {
        atomicAdd(&status[2u * job.status_at + 1u], plan[TOKEN_AT]);
    }
}
