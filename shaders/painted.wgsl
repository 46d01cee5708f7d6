// Painted and raw `dense` patches. The scalar twin is src/reference/dense/painted.rs.

// The most bits that follow the unary part of an Exp-Golomb number.
const LONGEST_TAIL = 16u;

// Colours hold two samples to a word.
struct Colors {
    first: vec2<u32>,
    second: vec2<u32>,
    third: vec2<u32>,
    fourth: vec2<u32>,
    newest: vec2<u32>,
}
var<private> colors: Colors;
// The Exp-Golomb orders: the first plane's in the low 4 bits, then the others'.
var<private> orders: u32;

fn pack_color(color: vec4<u32>) -> vec2<u32> {
    return color.xz | (color.yw << vec2(16u));
}

fn unpack_color(color: vec2<u32>) -> vec4<u32> {
    return (color.xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xffffu);
}

fn start_painting(color: vec4<u32>) {
    let c = pack_color(color);
    colors = Colors(c, c, c, c, c);
    orders = take(&stream, 4u * min(CHANNELS, 2u));
}

fn take_difference(order: u32) -> u32 {
    refill(&stream);
    let zeros = low_zeros(peek(&stream), LONGEST_TAIL + 1u - order);
    faults |= LONGEST_TAIL - order - zeros;
    stream.bit += zeros + 1u;
    return unzigzag((((1u << zeros) - 1u) << order) + take(&stream, zeros + order));
}

// `slot` is 0 for a new colour, or 1 to 4 for a recent one.
fn take_paint(slot: u32) -> vec4<u32> {
    let old = colors;
    var color = select(select(old.first, old.second, slot == 2u), select(old.third, old.fourth, slot == 4u), slot > 2u);
    if slot == 0u {
        var differences = vec4(take_difference(orders % 16u), 0u, 0u, 0u);
        if CHANNELS > 1u { differences.y = take_difference(orders / 16u); }
        if CHANNELS > 2u { differences = vec4(differences.yx, take_difference(orders / 16u), 0u); }
        if CHANNELS > 3u { differences.w = take_difference(orders / 16u); }
        color = pack_color((unpack_color(old.newest) + differences) & vec4((1u << BITS) - 1u));
        colors = Colors(old.first, color, old.second, old.third, color);
    } else {
        colors = Colors(
            color,
            select(old.second, old.first, slot > 1u),
            select(old.third, old.second, slot > 2u),
            select(old.fourth, old.third, slot > 3u),
            old.newest,
        );
    }
    return unpack_color(color);
}

fn paint_plane(row: Row, sample: u32, mask: Row) -> Row {
    let both = vec4(sample * BOTH);
    return Row(blend(row.front, both, mask.front), blend(row.back, both, mask.back));
}

fn paint(first: u32, last: u32, color: vec4<u32>) {
    let columns = (2u << last) - (1u << first);
    let halves = vec4((columns & 0xffu) | ((columns & 0xff00u) << 8u));
    let mask = Row(
        ((halves >> vec4(0u, 1u, 2u, 3u)) & vec4(BOTH)) * 0xffffu,
        ((halves >> vec4(4u, 5u, 6u, 7u)) & vec4(BOTH)) * 0xffffu,
    );
    red = paint_plane(red, color.x, mask);
    if CHANNELS > 1u { green = paint_plane(green, color.y, mask); }
    if CHANNELS > 2u { blue = paint_plane(blue, color.z, mask); }
    if CHANNELS > 3u { alpha = paint_plane(alpha, color.w, mask); }
}

// Takes a flag and perhaps a column from `bits`, which are the stream's next. Never gives less than
// `usual`, so that a row has at most 16 strokes whatever the stream holds.
fn take_column(bits: ptr<function, u32>, usual: u32) -> u32 {
    let is_given = (*bits & 1u) != 0u;
    let column = select(usual, (*bits >> 1u) & 15u, is_given);
    let length = select(1u, 5u, is_given);
    *bits >>= length;
    stream.bit += length;
    faults |= column - usual;
    return max(column, usual);
}

// A raw row is a stroke for each of its pixels that lie in the image.
fn paint_row(is_raw: bool, columns_in_image: u32, sample_bits: u32) {
    let columns = select(LANE_COLUMNS, min(columns_in_image, LANE_COLUMNS), is_raw);
    var x = 0u;
    while x < columns {
        refill(&stream);
        var first = x;
        var last = x;
        var color: vec4<u32>;
        if is_raw {
            color = take_color(sample_bits);
        } else {
            var bits = peek(&stream);
            stream.bit += 1u;
            if (bits & 1u) == 0u {
                break;
            }
            bits >>= 1u;
            first = take_column(&bits, x);
            last = take_column(&bits, first);
            let slot = low_zeros(bits, 5u);
            stream.bit += slot + 1u;
            faults |= 4u - slot;
            color = take_paint(slot);
        }
        paint(first, last, color);
        x = last + 1u;
    }
}
