// Builds a patch's stream in workgroup memory. Each lane writes its own bits, at a place that it has worked out.
// #use band.wgsl, patch.wgsl
// #use BITS, CHANNELS, PATCH_HEIGHT, PATCH_WIDTH

const PIXEL_BITS = CHANNELS * BITS;
const OPENING_BITS = PIXEL_BITS + u32(CHANNELS > 2u);
// No stream that is written is longer than the raw one. A number of no bits may lie in the word after it.
const STREAM_WORDS = PATCH_WIDTH * PATCH_HEIGHT * PIXEL_BITS / 32u + 1u;

var<workgroup> stream: array<atomic<u32>, STREAM_WORDS>;
// These are the lengths of the rows, in a unit that their writer chooses.
var<workgroup> row_lengths: array<atomic<u32>, PATCH_HEIGHT>;

// The lane writes this bit of the stream next.
var<private> position: u32;
// While it is false, `put` only counts.
var<private> is_writing: bool;

fn clear_stream(lane: u32) {
    for (var at = lane; at < STREAM_WORDS; at += LANES) {
        atomicStore(&stream[at], 0u);
    }
    if lane < PATCH_HEIGHT {
        atomicStore(&row_lengths[lane], 0u);
    }
}

// `value` fits in `bits` bits, which are at most 32.
fn put(value: u32, bits: u32) {
    if is_writing {
        atomicOr(&stream[position / 32u], value << (position % 32u));
        let rest = (value >> 1u) >> (31u - position % 32u);
        if rest != 0u {
            atomicOr(&stream[position / 32u + 1u], rest);
        }
    }
    position += bits;
}

fn put_unary(zeros: u32) {
    put(1u << zeros, zeros + 1u);
}

fn put_pixel(x: u32, y: u32) {
    let parts = original_color(x, y) << COLOR_SHIFTS;
    if COLOR_WORDS == 1u {
        put(parts.x | parts.y | parts.z | parts.w, PIXEL_BITS);
    } else {
        put(parts.x | parts.y, 32u);
        put(parts.z | parts.w, PIXEL_BITS - min(PIXEL_BITS, 32u));
    }
}

fn put_opening() {
    position = 0u;
    put_pixel(0u, 0u);
    put(subtracts_green, OPENING_BITS - PIXEL_BITS);
}

// Gives the sum of `row_lengths` before a row, and then their whole sum.
fn sum_rows(row: u32) -> vec2<u32> {
    var sums = vec2(0u);
    for (var first = 0u; first < PATCH_HEIGHT; first += 4u) {
        let y = first + vec4(0u, 1u, 2u, 3u);
        let four = vec4(
            atomicLoad(&row_lengths[y.x]),
            atomicLoad(&row_lengths[y.y]),
            atomicLoad(&row_lengths[y.z]),
            atomicLoad(&row_lengths[y.w]),
        );
        sums += vec2(dot(select(vec4(0u), four, y < vec4(row)), vec4(1u)), dot(four, vec4(1u)));
    }
    return sums;
}

// Zigzags differences that are taken modulo 2^bits.
fn zigzag(differences: vec4<i32>, bits: u32) -> vec4<u32> {
    let high = differences << vec4(32u - bits);
    return bitcast<vec4<u32>>((high >> vec4(31u - bits)) ^ (high >> vec4(31u)));
}
