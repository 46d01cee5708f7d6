// Decodes `paeth` patches: base-delta unpacking, then the custom Paeth filter.
// The scalar twin is src/codec/paeth/reference.rs. A job's `codec_parameter` is 1 if green is to be added
// back to red and blue.
// #use common.wgsl, convert.wgsl, format.wgsl, plan.wgsl, row.wgsl, stage.wgsl
// #use store.wgsl, load_job, BITS, BLOCK_ROWS, CHANNELS, LANE_COLUMNS, RUN, TURNS, WORKGROUP_LANES

@group(0) @binding(1) var<storage, read> coded: array<u32>;

// For each lane and channel, this holds the first sample (low half) and the last (high half) of the row
// above.
var<workgroup> edges: array<vec4<u32>, WORKGROUP_LANES>;

// A `Channel` is the state of one channel of a lane, between two rows.
struct Channel {
    // These are the block's width codes and bases, shifted so that the next row's are lowest.
    codes: u32,
    bases: vec4<u32>,
    above: Row,
}

struct Reader {
    // The next row starts at this word of `coded`.
    at: u32,
    // A row of this patch has this many runs. The lane decodes the half `half` of the run `run`.
    runs: u32,
    run: u32,
    half: u32,
    widest: u32,
}
var<private> reader: Reader;

fn read_head(channel: ptr<function, Channel>) {
    let at = reader.at;
    (*channel).codes = coded[at];
    (*channel).bases = vec4(coded[at + 1u], coded[at + 2u], 0u, 0u);
    if BITS == 16u {
        (*channel).bases = vec4((*channel).bases.xy, coded[at + 3u], coded[at + 4u]);
    }
    reader.at += HEAD_WORDS;
}

fn four_words(at: u32) -> vec4<u32> {
    return vec4(coded[at], coded[at + 1u], coded[at + 2u], coded[at + 3u]);
}

// Word k holds bits 2k and 2k + 1 of sixteen numbers. Transposes that: word k of the result holds,
// in byte j, the eight bits of number 4j + k.
fn gather_bytes(words: vec4<u32>) -> vec4<u32> {
    let pairs = blend(words.yyww << vec4(2u, 0u, 2u, 0u), words.xxzz >> vec4(0u, 2u, 0u, 2u), vec4(0x33333333u));
    return blend(pairs.zwzw << vec4(4u, 4u, 0u, 0u), pairs.xyxy >> vec4(0u, 0u, 4u, 4u), vec4(0x0f0f0f0fu));
}

// Reads the lane's deltas from the run at `at`. The run's second half starts `width` bits into each number,
// which is half as many words on, and one bit more if the width is odd. Words that are read past the run's
// end give only bits that the mask drops.
fn read_deltas(at: u32, width: u32) -> Row {
    let first = at + reader.half * (width / 2u);
    let odd = reader.half & width;
    let mask = vec4(((1u << width) - 1u) * BOTH);
    var words = vec4(coded[first], coded[first + 1u], 0u, 0u);
    if BITS == 16u || odd + width > 4u {
        words = vec4(words.xy, coded[first + 2u], coded[first + 3u]);
    }
    let low = gather_bytes(words);
    if BITS == 8u {
        return Row((low >> vec4(odd)) & mask, (low >> vec4(odd + 8u)) & mask);
    }
    let high = gather_bytes(four_words(first + 4u));
    let front = blend(high << vec4(8u), low, vec4(0x00ff00ffu));
    let back = blend(high, low >> vec4(8u), vec4(0x00ff00ffu));
    return Row((front >> vec4(odd)) & mask, (back >> vec4(odd)) & mask);
}

// Gives ones in the low ten bits of each half whose bit 10 is set.
fn where_set(signs: vec4<u32>) -> vec4<u32> {
    let flags = signs & vec4(1024u * BOTH);
    return flags - (flags >> vec4(10u));
}

// Does what `nearest_wide` does, for both halves of each word. With 8 bits, no term passes 765 either way, so
// after adding 1024 bit 10 is its sign, and nothing borrows from the other half.
fn nearest(left: vec4<u32>, top: vec4<u32>, right: vec4<u32>) -> vec4<u32> {
    if BITS == 16u {
        let low = vec4(0xffffu);
        let high = vec4(16u);
        return nearest_wide(left & low, top & low, right & low)
            + nearest_wide(left >> high, top >> high, right >> high) * 0x10000u;
    }
    let bias = 1024u * BOTH;
    let sum = left + right + (bias - 3u * top);
    let side = blend(left, right, where_set((left + bias - right) ^ (sum + right)));
    return blend(side, top, where_set((sum + left) ^ (sum + right)));
}

// `beside` holds the samples above that are just left (low half) and right (high half) of the lane.
fn decode_row(channel: ptr<function, Channel>, beside: u32) {
    let code = (*channel).codes & 15u;
    let width = code + select(0u, 1u, BITS == 16u && code == 15u);
    let bases = (*channel).bases;
    let base = vec4((bases.x & ((1u << BITS) - 1u)) * BOTH);
    (*channel).codes >>= 4u;
    (*channel).bases = (bases >> vec4(BITS)) | (vec4(bases.yzw, 0u) << vec4(32u - BITS));

    let deltas = read_deltas(reader.at + reader.run * width, width);
    reader.at += reader.runs * width;
    reader.widest = max(reader.widest, width);

    let above = (*channel).above;
    let before = (beside & 0xffffu) | (above.back.w << 16u);
    let after = (above.front.x >> 16u) | (beside & 0xffff0000u);
    let front = nearest(vec4(before, above.front.xyz), above.front, vec4(above.front.yzw, above.back.x));
    let back = nearest(vec4(above.front.w, above.back.xyz), above.back, vec4(above.back.yzw, after));
    (*channel).above = Row(
        add_halves(add_halves(front, base), deltas.front) & vec4(SAMPLE_MASK),
        add_halves(add_halves(back, base), deltas.back) & vec4(SAMPLE_MASK),
    );
}

fn outer_samples(row: Row) -> u32 {
    return (row.front.x & 0xffffu) | (row.back.w & 0xffff0000u);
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
    // The patch starts and ends at these words of `coded`.
    let stream = vec2(coded[place.entry], coded[place.entry + 1u]);

    let column = place.left % job.patch_width;
    let runs = ceil_div(min(job.width - (place.left - column), job.patch_width), RUN);
    reader = Reader(stream.x, runs, column / RUN, column / LANE_COLUMNS % 2u, 0u);
    // At a patch's edge a lane is its own neighbour, and takes its other end.
    let is_first = column == 0u;
    let is_last = column + LANE_COLUMNS >= runs * RUN;
    let left_lane = select(lane - 1u, lane, is_first);
    let right_lane = select(lane + 1u, lane, is_last);
    let left_shift = vec4(select(16u, 0u, is_first));
    let right_shift = vec4(select(16u, 0u, is_last));

    var red = Channel(0u, vec4(0u), Row(vec4(HALF_RANGE), vec4(HALF_RANGE)));
    var green = red;
    var blue = red;
    var alpha = red;
    var beside = vec4(HALF_RANGE);
    for (var step = 0u; step < rows * TURNS; step++) {
        let y = step / TURNS;
        if y < place.rows && step % TURNS == 0u {
            if y % BLOCK_ROWS == 0u {
                read_head(&red);
                if CHANNELS > 1u { read_head(&green); }
                if CHANNELS > 2u { read_head(&blue); }
                if CHANNELS > 3u { read_head(&alpha); }
            }
            decode_row(&red, beside.x);
            if CHANNELS > 1u { decode_row(&green, beside.y); }
            if CHANNELS > 2u { decode_row(&blue, beside.z); }
            if CHANNELS > 3u { decode_row(&alpha, beside.w); }
        }
        workgroupBarrier();
        edges[lane] = vec4(
            outer_samples(red.above),
            outer_samples(green.above),
            outer_samples(blue.above),
            outer_samples(alpha.above),
        );
        var samples = Samples(red.above, green.above, blue.above, alpha.above);
        if CHANNELS > 2u {
            samples.red = add_green(red.above, green.above, job.codec_parameter);
            samples.blue = add_green(blue.above, green.above, job.codec_parameter);
        }
        if has_turn(lane, step) {
            stage_row(job_for_row(job, at, y), lane, y, samples);
        }
        workgroupBarrier();
        beside = blend(edges[right_lane] << right_shift, edges[left_lane] >> left_shift, vec4(0xffffu));
        if has_turn(lane, step) {
            store_row(job_for_row(job, at, y), place, y);
        }
    }
    report_outcome(workgroup, lane, reader.at != stream.y || reader.widest > BITS);
}
