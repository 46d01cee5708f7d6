// The step `pack` encodes a `learned` patch, from its last row to its first. Every lane runs the network for one pixel of
// the row, and then four lanes add the row to the strips' streams. src/codec/learned/on_gpu.rs describes the result.
// #use band.wgsl, context.wgsl, mixture.wgsl, network.wgsl
// #use input, BITS, CHANNELS, SIDE, STRIPS

const PIXEL_BYTES = CHANNELS * BITS / 8u;
const STRIP_BYTES = SIDE / STRIPS * PIXEL_BYTES;

// For each byte of the row, this holds its first slot, and its number of slots in the high half.
var<workgroup> row_slots: array<u32, SIDE * PIXEL_BYTES>;
// This holds the last three rows that were read.
var<workgroup> pixels: array<Pixel, 3u * SIDE>;
var<workgroup> strip_halves: array<u32, STRIPS>;

var<private> state: u32;
// The stream has this many halves so far, and starts at this word of `scratch`. An odd half is also in `pending`.
var<private> halves: u32;
var<private> stream_at: u32;
var<private> pending: u32;

fn put_half() {
    pending = select(state & 0xffffu, pending | (state << 16u), halves % 2u == 1u);
    scratch[stream_at + halves / 2u * STRIPS] = pending;
    halves++;
    state >>= 16u;
}

fn put_byte(slots: u32) {
    let count = slots >> 16u;
    if (state >> 16u) >= count {
        put_half();
    }
    state += state / count * (0x10000u - count) + (slots & 0xffffu);
}

fn slots_of(slots: ByteSlots, byte: u32) -> u32 {
    let first = select(slot_within(slots, byte), 0u, byte == 0u);
    return first + (select(slot_within(slots, byte + 1u), 0x10000u, byte == 255u) - first) * 0x10000u;
}

// Gives a pixel of one of the rows at hand. A column outside the patch stands for the nearest within it.
fn pixel_at(x: u32, across: i32, y: u32) -> Pixel {
    return pixels[y % 3u * SIDE + u32(clamp(i32(x) + across, 0, i32(SIDE) - 1))];
}

fn four_above(x: u32, y: u32) -> Four {
    return four_of(pixel_at(x, -1, y), pixel_at(x, 0, y), pixel_at(x, 1, y), pixel_at(x, 2, y));
}

fn near_of(x: u32, y: u32) -> Near {
    let above = max(y, 1u) - 1u;
    let two_above = max(y, 2u) - 2u;
    let outside = select(pixel_at(0u, 0, above), Pixel(), x + y == 0u);
    let west = select(pixel_at(x, -1, y), outside, x < 1u);
    let two_west = select(pixel_at(x, -2, y), outside, x < 2u);
    let three_west = select(pixel_at(x, -3, y), outside, x < 3u);
    if y == 0u {
        let same = four_of(west, west, west, west);
        return Near(west, same, same, four_of(two_west, three_west, west, west));
    }
    let left = four_of(two_west, three_west, pixel_at(x, -2, above), pixel_at(x, -2, two_above));
    return Near(west, four_above(x, above), four_above(x, two_above), left);
}

fn find_slots(green: u32, x: u32, y: u32) {
    let held = held_in(pixel_at(x, 0, y));
    var samples = (held + vec4(0u, green, green, 0u) * held.x) & vec4(SAMPLE_MASK);
    var prediction = run_trunk(context_of(near_of(x, y), x, y, green));
    for (var channel = 0u; channel < CHANNELS; channel++) {
        let mixture = run_head(prediction, channel);
        let at = x * PIXEL_BYTES + channel * BITS / 8u;
        let high = samples.x >> (BITS - 8u);
        row_slots[at] = slots_of(high_byte(mixture), high);
        if BITS == 16u {
            row_slots[at + 1u] = slots_of(low_byte(mixture, high), samples.x & 255u);
        }
        prediction = observe(green, prediction, channel, samples.x);
        samples = samples.yzwx;
    }
}

@compute @workgroup_size(LANES)
fn pack(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let green = load_network(0u, lane);
    let corner = id.xy * SIDE;
    let size = min(vec2(band.width, band.height) - corner, vec2(SIDE));
    let start = patch_number(id) * band.patch_words;
    stream_at = start + STRIPS + lane;

    // A row is read two turns before it is coded.
    for (var turn = size.y + 2u; turn > 0u; turn--) {
        if turn > 2u {
            let stored = read_pixel(corner.x + min(lane, size.x - 1u), corner.y + turn - 3u);
            pixels[turn % 3u * SIDE + lane] = pack_pixel(select(stored, stored.yxzw, CHANNELS > 2u), green);
        }
        workgroupBarrier();
        if turn <= size.y {
            find_slots(green, lane, turn - 1u);
        }
        workgroupBarrier();
        if turn <= size.y && lane < STRIPS {
            let first = lane * STRIP_BYTES;
            for (var end = min(first + STRIP_BYTES, size.x * PIXEL_BYTES); end > first; end--) {
                put_byte(row_slots[end - 1u]);
            }
        }
    }
    if lane < STRIPS {
        if state > 0u { put_half(); }
        if state > 0u { put_half(); }
        scratch[start + lane] = halves;
        strip_halves[lane] = halves;
    }
    workgroupBarrier();
    let most = max(max(strip_halves[0], strip_halves[1]), max(strip_halves[2], strip_halves[3]));
    report_packed(patch_number(id), STRIPS * (1u + (most + 1u) / 2u), lane);
}
