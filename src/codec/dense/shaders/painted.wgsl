// Decodes painted and raw `dense` patches. The scalar twin is src/codec/dense/painted.rs.
// #use bits.wgsl, canvas.wgsl, row.wgsl
// #use BITS, CHANNELS, LANE_COLUMNS

// At most this many bits follow the unary part of an Exp-Golomb number.
const LONGEST_TAIL = 16u;

// Colours take two words, to spare registers. `state.front` has the first two recent colours, and `state.back` the
// others. `state.settings` has the newest colour, and then the Exp-Golomb orders of the first plane and of the others.

fn pack_color(color: vec4<u32>) -> vec2<u32> {
    if CHANNELS < 3u {
        return color.xy;
    }
    return color.xz | (color.yw << vec2(16u));
}

fn unpack_color(color: vec2<u32>) -> vec4<u32> {
    if CHANNELS < 3u {
        return vec4(color, 0u, 0u);
    }
    return (color.xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xffffu);
}

fn start_painting(window: ptr<function, vec4<u32>>, color: vec4<u32>) {
    let c = pack_color(color);
    let orders = take(window, 4u * min(CHANNELS, 2u));
    state = State(c.xyxy, c.xyxy, vec4(c, orders % 16u, orders / 16u));
}

// Takes an Exp-Golomb number, which has at most 32 bits. Only a new colour has such numbers, so `position`
// moves only if `is_new` is set.
fn take_difference(window: ptr<function, vec4<u32>>, order: u32, is_new: bool) -> u32 {
    let most = LONGEST_TAIL - max(order, 1u);
    let zeros = low_zeros((*window).x, most + 1u);
    if is_new {
        faults |= most - zeros;
        position += 2u * zeros + 1u + order;
    }
    let range = 1u << (zeros + order);
    let number = range - (1u << order) + (((*window).x >> (zeros + 1u)) & (range - 1u));
    *window = after(after(*window, 1u), 2u * zeros + order);
    return unzigzag(number);
}

// `choice` is 0 for a new colour, or 1 to 4 for a recent one. There is no branch, as some lane
// nearly always takes each side.
fn take_paint(window: ptr<function, vec4<u32>>, choice: u32) -> vec4<u32> {
    let is_new = choice == 0u;
    var differences = vec4(take_difference(window, state.settings.z, is_new), 0u, 0u, 0u);
    if CHANNELS > 1u { differences.y = take_difference(window, state.settings.w, is_new); }
    if CHANNELS > 2u { differences.z = take_difference(window, state.settings.w, is_new); }
    if CHANNELS > 3u {
        *window = window_at(position);
        differences.w = take_difference(window, state.settings.w, is_new);
    }
    let first = state.front.xy;
    let second = state.front.zw;
    let third = state.back.xy;
    let fourth = state.back.zw;
    let newest = state.settings.xy;
    let fresh = pack_color((unpack_color(newest) + differences) & vec4((1u << BITS) - 1u));
    let recent = select(select(first, second, choice == 2u), select(third, fourth, choice == 4u), choice > 2u);
    state = State(
        vec4(select(recent, first, is_new), select(select(first, second, choice == 1u), fresh, is_new)),
        vec4(select(second, third, choice - 1u < 2u), select(third, fourth, choice - 1u < 3u)),
        vec4(select(newest, fresh, is_new), state.settings.zw),
    );
    return unpack_color(select(recent, fresh, is_new));
}

fn paint_plane(row: Row, sample: u32, mask: Row) -> Row {
    let flat = flat_row(sample);
    return Row(blend(row.front, flat.front, mask.front), blend(row.back, flat.back, mask.back));
}

fn paint(first: u32, last: u32, color: vec4<u32>) {
    let columns = (2u << last) - (1u << first);
    let halves = vec4((columns & 0xffu) | ((columns & 0xff00u) << 8u));
    let ones = fold(Row((halves >> vec4(0u, 1u, 2u, 3u)) & vec4(BOTH), (halves >> vec4(4u, 5u, 6u, 7u)) & vec4(BOTH)));
    let mask = Row(ones.front * ((1u << BITS) - 1u), ones.back * ((1u << BITS) - 1u));
    canvas = array(
        paint_plane(canvas[0], color.x, mask),
        paint_plane(canvas[1], color.y, mask),
        paint_plane(canvas[2], color.z, mask),
        paint_plane(canvas[3], color.w, mask),
    );
}

// Takes a flag and perhaps a column from `bits`, which are the stream's next. Never gives less than
// `usual`, so that a row has at most 16 strokes whatever the stream holds.
fn take_column(bits: ptr<function, u32>, usual: u32) -> u32 {
    let is_given = (*bits & 1u) != 0u;
    let column = select(usual, (*bits >> 1u) & 15u, is_given);
    let length = select(1u, 5u, is_given);
    *bits >>= length;
    position += length;
    faults |= column - usual;
    return max(column, usual);
}

fn paint_row() {
    var x = 0u;
    while x < LANE_COLUMNS {
        let start = position;
        var window = window_at(position);
        position++;
        if (window.x & 1u) == 0u {
            break;
        }
        var bits = window.x >> 1u;
        let first = take_column(&bits, x);
        let last = take_column(&bits, first);
        let choice = low_zeros(bits, 5u);
        position += choice + 1u;
        faults |= 4u - choice;
        window = after(window, position - start);
        paint(first, last, take_paint(&window, choice));
        x = last + 1u;
    }
}

// Decodes a row of a raw patch.
fn copy_row(columns: u32, sample_bits: u32) {
    for (var x = 0u; x < columns; x++) {
        var window = window_at(position);
        paint(x, x, take_color(&window, sample_bits));
    }
}
