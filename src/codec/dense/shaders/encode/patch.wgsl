// Holds the patch that a workgroup encodes. Each lane owns a group of 8 pixels: the first 32 lanes have the even rows,
// and the others the odd rows. So work that only one kind of row needs fills whole waves.
// #use band.wgsl
// #use input, BITS, CHANNELS, GROUP, PATCH_HEIGHT, PATCH_WIDTH

// A colour is a vector of samples in the order of the planes. It takes this many words when it is packed.
const COLOR_WORDS = (CHANNELS * BITS + 31u) / 32u;
const COLOR_SHIFTS = (vec4(0u, 1u, 2u, 3u) * BITS) % vec4(32u);
const PLANE_MASK = select(vec4(0u), vec4(SAMPLE_MASK), vec4(0u, 1u, 2u, 3u) < vec4(CHANNELS));
// The pixels with the same place in their groups lie together. The padding spreads a row over the memory's banks.
const PLACE_STRIDE = LANES + 4u;

var<workgroup> pixels: array<u32, COLOR_WORDS * GROUP * PLACE_STRIDE>;
// For each lane, the low half marks its columns that differ from the pixel above, and the high half those that differ
// from the pixel to the left. Above the first row lies the opening colour, and the first column always differs.
var<workgroup> changes: array<u32, LANES>;
// A pixel is fresh if it equals neither the one above nor the one to its left. The first pixel always is.
var<workgroup> fresh_pixels: atomic<u32>;
// This is how much smoother red and blue are with green subtracted.
var<workgroup> green_gain: atomic<i32>;

// These are the lane's row and first column, and the patch's size within the image.
var<private> own_y: u32;
var<private> own_x: u32;
var<private> size: vec2<u32>;
// It is 1 once green has been subtracted in `pixels`.
var<private> subtracts_green: u32;

fn lane_of(x: u32, y: u32) -> u32 {
    return y % 2u * (LANES / 2u) + y / 2u * 2u + x / GROUP;
}

fn pixel_at(x: u32, y: u32) -> u32 {
    return x % GROUP * PLACE_STRIDE + lane_of(x, y);
}

fn packed_color(x: u32, y: u32) -> vec2<u32> {
    let at = pixel_at(x, y);
    return vec2(pixels[at], pixels[at + (COLOR_WORDS - 1u) * GROUP * PLACE_STRIDE]);
}

fn unpack_color(words: vec2<u32>) -> vec4<u32> {
    return (words.xxyy >> COLOR_SHIFTS) & PLANE_MASK;
}

fn color_at(x: u32, y: u32) -> vec4<u32> {
    return unpack_color(packed_color(x, y));
}

fn sample_at(plane: u32, x: u32, y: u32) -> i32 {
    let word = pixels[pixel_at(x, y) + plane * BITS / 32u * GROUP * PLACE_STRIDE];
    return i32((word >> (plane * BITS % 32u)) & SAMPLE_MASK);
}

fn set_color(x: u32, y: u32, color: vec4<u32>) {
    let parts = (color & PLANE_MASK) << COLOR_SHIFTS;
    if COLOR_WORDS == 1u {
        pixels[pixel_at(x, y)] = parts.x | parts.y | parts.z | parts.w;
    } else {
        pixels[pixel_at(x, y)] = parts.x | parts.y;
        pixels[pixel_at(x, y) + (COLOR_WORDS - 1u) * GROUP * PLACE_STRIDE] = parts.z | parts.w;
    }
}

// Changes between the order of the channels and that of the planes, in either direction.
fn reordered(color: vec4<u32>) -> vec4<u32> {
    return select(color, color.yxzw, CHANNELS > 2u);
}

// Gives what subtracting green takes from each plane of a colour.
fn green_of(color: vec4<u32>) -> vec4<u32> {
    return vec4(0u, 1u, 1u, 0u) * (color.x ^ HALF_RANGE);
}

// Gives a pixel's channels as the image has them.
fn original_color(x: u32, y: u32) -> vec4<u32> {
    let color = color_at(x, y);
    return reordered((color + subtracts_green * green_of(color)) & PLANE_MASK);
}

// Reads the patch, and repeats its last column and row. Neighbouring lanes read neighbouring pixels.
fn load_patch(corner: vec2<u32>, lane: u32) {
    own_y = lane % (LANES / 2u) / 2u * 2u + lane / (LANES / 2u);
    own_x = lane % 2u * GROUP;
    size = min(vec2(band.width, band.height) - corner, vec2(PATCH_WIDTH, PATCH_HEIGHT));
    let x = lane % PATCH_WIDTH;
    let column = corner.x + min(x, size.x - 1u);
    // Loads that are issued together wait for memory together.
    for (var top = lane / PATCH_WIDTH; top < PATCH_HEIGHT; top += 16u) {
        let y = top + vec4(0u, 4u, 8u, 12u);
        let rows = corner.y + min(y, vec4(size.y - 1u));
        let four = array(read_pixel(column, rows.x), read_pixel(column, rows.y), read_pixel(column, rows.z), read_pixel(column, rows.w));
        set_color(x, y.x, reordered(four[0]));
        set_color(x, y.y, reordered(four[1]));
        set_color(x, y.z, reordered(four[2]));
        set_color(x, y.w, reordered(four[3]));
    }
    if lane == 0u {
        atomicStore(&fresh_pixels, 0u);
        atomicStore(&green_gain, 0);
    }
}

// Fills in `changes`, `fresh_pixels` and `green_gain`.
fn survey_patch(lane: u32) {
    let above_y = max(own_y, 1u) - 1u;
    var left = packed_color(max(own_x, 1u) - 1u, own_y);
    var left_step = vec4<i32>(unpack_color(left) - color_at(max(own_x, 1u) - 1u, above_y));
    var marks = select(0u, 0x10000u, own_x == 0u);
    var gain = 0;
    for (var x = own_x; x < own_x + GROUP; x++) {
        let own = packed_color(x, own_y);
        let above = packed_color(select(x, 0u, own_y == 0u), above_y);
        marks |= (u32(any(own != above)) | select(0u, 0x10000u, any(own != left))) << x;
        left = own;
        if CHANNELS > 2u && own_y % 2u == 1u {
            let step = vec4<i32>(unpack_color(own) - unpack_color(above));
            let twist = step - left_step;
            gain += abs(twist.y) + abs(twist.z) - abs(twist.y - twist.x) - abs(twist.z - twist.x);
            left_step = step;
        }
    }
    changes[lane] = marks;
    if own_y < size.y {
        atomicAdd(&fresh_pixels, countOneBits(select(marks, 0xffffu, own_y == 0u) & (marks >> 16u)));
        atomicAdd(&green_gain, gain);
    }
}

fn subtract_green_if_smoother() {
    if CHANNELS > 2u && atomicLoad(&green_gain) >= 0 {
        subtracts_green = 1u;
        for (var x = own_x; x < own_x + GROUP; x++) {
            let color = color_at(x, own_y);
            set_color(x, own_y, color - green_of(color));
        }
    }
}
