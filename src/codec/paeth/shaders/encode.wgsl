// Encodes a band of `paeth` patches. The scalar twin is `encode` in src/codec/paeth/reference.rs.
// #use band.wgsl, format.wgsl
// #use input, BITS, BLOCK_ROWS, CHANNELS, RUN

// A line is one channel's row of a patch, and a quad four samples of it.
const LINES = BLOCK_ROWS * CHANNELS;
const MOST_QUADS = 32u;

// These are a block's residuals, two to a word. Half the range is added to each, which makes their unsigned
// order the same as their signed order.
var<workgroup> quads: array<vec2<u32>, LINES * MOST_QUADS>;
var<workgroup> lowest: array<atomic<u32>, LINES>;
var<workgroup> highest: array<atomic<u32>, LINES>;
var<workgroup> widths: array<u32, LINES>;

// Gives a pixel as it is coded, with green subtracted if the band asks for that.
fn load_pixel(x: u32, y: u32) -> vec4<u32> {
    var pixel = read_pixel(min(x, band.width - 1u), y);
    if CHANNELS > 2u {
        let amount = band.subtract_green * (pixel.y ^ HALF_RANGE);
        pixel = (pixel - vec4(amount, 0u, amount, 0u)) & vec4(SAMPLE_MASK);
    }
    return pixel;
}

// `Residuals` holds the residuals of four pixels in each channel, each plus half the range.
struct Residuals {
    a: vec4<u32>,
    b: vec4<u32>,
    c: vec4<u32>,
    d: vec4<u32>,
}

// `left` and `right` are the patch's first and last columns.
fn residuals_at(x: u32, y: u32, is_top: bool, left: u32, right: u32) -> Residuals {
    var r = Residuals(load_pixel(x, y), load_pixel(x + 1u, y), load_pixel(x + 2u, y), load_pixel(x + 3u, y));
    if !is_top {
        let before = load_pixel(max(x, left + 1u) - 1u, y - 1u);
        let a = load_pixel(x, y - 1u);
        let b = load_pixel(x + 1u, y - 1u);
        let c = load_pixel(x + 2u, y - 1u);
        let d = load_pixel(x + 3u, y - 1u);
        let after = load_pixel(min(x + 4u, right), y - 1u);
        r.a = (r.a + HALF_RANGE - nearest_wide(before, a, b)) & vec4(SAMPLE_MASK);
        r.b = (r.b + HALF_RANGE - nearest_wide(a, b, c)) & vec4(SAMPLE_MASK);
        r.c = (r.c + HALF_RANGE - nearest_wide(b, c, d)) & vec4(SAMPLE_MASK);
        r.d = (r.d + HALF_RANGE - nearest_wide(c, d, after)) & vec4(SAMPLE_MASK);
    }
    return r;
}

fn keep_quad(row: u32, channel: u32, quad: u32, r: Residuals) {
    if channel < CHANNELS {
        let line = row * CHANNELS + channel;
        let four = vec4(r.a[channel], r.b[channel], r.c[channel], r.d[channel]);
        quads[quad * LINES + line] = four.xz | (four.yw << vec2(16u));
        atomicMin(&lowest[line], min(min(four.x, four.y), min(four.z, four.w)));
        atomicMax(&highest[line], max(max(four.x, four.y), max(four.z, four.w)));
    }
}

fn deltas_of(line: u32, quad: u32, base: u32) -> vec4<u32> {
    return ((quads[quad * LINES + line].xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xffffu)) - base;
}

// Gives numbers `4 * quad` to `4 * quad + 3` of a run. Each is a delta and, above it, the delta 16 further
// on.
fn numbers_of(line: u32, quad: u32, base: u32, width: u32) -> vec4<u32> {
    return deltas_of(line, quad, base) | (deltas_of(line, quad + 4u, base) << vec4(width));
}

fn pack_run(line: u32, run: u32, width: u32, at: u32) {
    let base = atomicLoad(&lowest[line]);
    let a = numbers_of(line, 8u * run, base, width);
    let b = numbers_of(line, 8u * run + 1u, base, width);
    let c = numbers_of(line, 8u * run + 2u, base, width);
    let d = numbers_of(line, 8u * run + 3u, base, width);
    for (var k = 0u; k < width; k++) {
        let shift = vec4(2u * k);
        let pairs = ((a >> shift) & vec4(3u)) + ((b >> shift) & vec4(3u)) * 0x100u
            + ((c >> shift) & vec4(3u)) * 0x10000u + ((d >> shift) & vec4(3u)) * 0x1000000u;
        scratch[at + k] = pairs.x + pairs.y * 4u + pairs.z * 16u + pairs.w * 64u;
    }
}

// Gives word `word` of a channel's head, which holds its width codes or some of its bases.
fn head_word(channel: u32, word: u32, rows: u32) -> u32 {
    let bits = select(BITS, 4u, word == 0u);
    let first = select((word - 1u) * (32u / BITS), 0u, word == 0u);
    var result = 0u;
    for (var row = first; row < min(rows, first + 32u / bits); row++) {
        let line = row * CHANNELS + channel;
        let field = select(atomicLoad(&lowest[line]) ^ HALF_RANGE, min(widths[line], 15u), word == 0u);
        result |= field << ((row - first) * bits);
    }
    return result;
}

@compute @workgroup_size(LANES)
fn pack(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let number = patch_number(id);
    let left = id.x * band.patch_height;
    let top = id.y * band.patch_height;
    let runs = (min(band.width - left, band.patch_height) + RUN - 1u) / RUN;
    let height = min(band.height - top, band.patch_height);
    var at = number * band.patch_words;
    for (var first_row = 0u; first_row < height; first_row += BLOCK_ROWS) {
        let rows = min(height - first_row, BLOCK_ROWS);
        if lane < LINES {
            atomicStore(&lowest[lane], SAMPLE_MASK);
            atomicStore(&highest[lane], 0u);
        }
        workgroupBarrier();

        let row = lane / 8u;
        for (var quad = lane % 8u; quad < 8u * runs && row < rows; quad += 8u) {
            let y = first_row + row;
            let r = residuals_at(left + 4u * quad, top + y, y == 0u, left, left + runs * RUN - 1u);
            keep_quad(row, 0u, quad, r);
            keep_quad(row, 1u, quad, r);
            keep_quad(row, 2u, quad, r);
            keep_quad(row, 3u, quad, r);
        }
        workgroupBarrier();

        if lane < LINES {
            let range = atomicLoad(&highest[lane]) - atomicLoad(&lowest[lane]);
            let width = 32u - countLeadingZeros(range);
            widths[lane] = select(0u, select(width, 16u, width == 15u), lane < rows * CHANNELS);
        }
        workgroupBarrier();

        // The first 32 lanes write the lines, and the others the heads.
        var before = 0u;
        var total = 0u;
        for (var line = 0u; line < LINES; line += 4u) {
            let four = vec4(widths[line], widths[line + 1u], widths[line + 2u], widths[line + 3u]);
            before += dot(four, vec4<u32>(line + vec4(0u, 1u, 2u, 3u) < vec4(lane)));
            total += dot(four, vec4(1u));
        }
        if lane < rows * CHANNELS {
            let width = widths[lane];
            for (var run = 0u; run < runs; run++) {
                pack_run(lane, run, width, at + CHANNELS * HEAD_WORDS + before * runs + run * width);
            }
        } else if lane - 32u < CHANNELS * HEAD_WORDS {
            scratch[at + lane - 32u] = head_word((lane - 32u) / HEAD_WORDS, (lane - 32u) % HEAD_WORDS, rows);
        }
        at += CHANNELS * HEAD_WORDS + total * runs;
        workgroupBarrier();
    }
    report_packed(number, at - number * band.patch_words, lane);
}
