// Encodes a painted patch, with one of the first 32 lanes for each row. The scalar twin is `encode` in
// src/codec/dense/painted.rs.
//
// The recent colours depend on all strokes before. So each of those lanes first follows the strokes of the whole patch,
// and notes the colours with which its own row starts. On the way, it adds up what one order would cost.
// #use band.wgsl, patch.wgsl, stream.wgsl
// #use BITS, CHANNELS, ORDER_BITS, PATCH_WIDTH

const ORDERS = 1u << ORDER_BITS;
const PAINTED_HEAD_BITS = OPENING_BITS + ORDER_BITS * min(CHANNELS, 2u);

// These are the costs in bits of each order for the first plane, and then those for the other planes.
var<workgroup> order_costs: array<u32, 2u * ORDERS>;

// The colours are packed.
struct Colors {
    first: vec2<u32>,
    second: vec2<u32>,
    third: vec2<u32>,
    fourth: vec2<u32>,
    newest: vec2<u32>,
}

struct Stroke {
    first: u32,
    last: u32,
    // It is 0 for a new colour, or 1 to 4 for a recent one.
    choice: u32,
    // These are a new colour's zigzagged differences from the newest.
    numbers: vec4<u32>,
}

fn row_changes(y: u32) -> u32 {
    return changes[lane_of(0u, y)] | changes[lane_of(PATCH_WIDTH - 1u, y)];
}

fn has_stroke(marks: u32, x: u32) -> bool {
    return ((marks & 0xffffu) >> x) != 0u;
}

// Finds the row's first stroke from column `x` on, and updates the colours. `marks` are the row's changes.
fn next_stroke(marks: u32, x: u32, y: u32, colors: ptr<function, Colors>) -> Stroke {
    let first = x + firstTrailingBit(marks >> x);
    let more = firstTrailingBit((((marks >> 16u) | 0x10000u) >> first) >> 1u);
    // A stroke of one pixel takes the fewest bits, and all longer ones take equally many.
    let last = first + select(more, 0u, ((marks >> (first + 1u)) & ((1u << more) - 1u)) == 0u);

    let color = packed_color(first, y);
    let old = *colors;
    var choice = select(0u, 4u, all(color == old.fourth));
    choice = select(choice, 3u, all(color == old.third));
    choice = select(choice, 2u, all(color == old.second));
    choice = select(choice, 1u, all(color == old.first));
    let is_new = choice == 0u;
    *colors = Colors(
        select(color, old.first, is_new),
        select(select(old.first, old.second, choice == 1u), color, is_new),
        select(old.second, old.third, choice - 1u < 2u),
        select(old.third, old.fourth, choice - 1u < 3u),
        select(old.newest, color, is_new),
    );
    return Stroke(first, last, choice, zigzag(bitcast<vec4<i32>>(unpack_color(color) - unpack_color(old.newest)), BITS));
}

// Gives the zeros that Exp-Golomb numbers start with.
fn zeros_of(numbers: vec4<u32>, orders: vec4<u32>) -> vec4<u32> {
    return firstLeadingBit((numbers >> orders) + 1u);
}

// Fills in the lane's entry of `order_costs`, and gives the colours with which its row starts.
fn follow_strokes(lane: u32) -> Colors {
    let opening = packed_color(0u, 0u);
    var colors = Colors(opening, opening, opening, opening, opening);
    var own = colors;
    let order = lane % ORDERS;
    let planes = select(vec4(0u, 1u, 1u, 1u), vec4(1u, 0u, 0u, 0u), lane < ORDERS) & PLANE_MASK;
    var cost = 0u;
    for (var y = 0u; y < size.y; y++) {
        if y == lane {
            own = colors;
        }
        let marks = row_changes(y);
        for (var x = 0u; has_stroke(marks, x);) {
            let stroke = next_stroke(marks, x, y, &colors);
            x = stroke.last + 1u;
            if stroke.choice == 0u {
                let zeros = zeros_of(stroke.numbers, vec4(order));
                cost += dot(2u * zeros + order, planes);
                // The largest 16-bit number is too long for order 0.
                if BITS == 16u && any(zeros * planes == vec4(16u)) {
                    cost |= 1u << 31u;
                }
            }
        }
    }
    order_costs[lane] = cost;
    return own;
}

// Raises the order for as long as that saves bits. `first` is the place of order 0 in `order_costs`.
fn best_order(first: u32) -> u32 {
    var order = 0u;
    while order < ORDERS - 1u && order_costs[first + order + 1u] < order_costs[first + order] {
        order++;
    }
    return order;
}

fn put_column(column: u32, usual: u32) {
    put(select(1u + 2u * column, 0u, column == usual), select(5u, 1u, column == usual));
}

fn put_difference(number: u32, zeros: u32, order: u32) {
    put(((number - (((1u << zeros) - 1u) << order)) * 2u + 1u) << zeros, 2u * zeros + 1u + order);
}

// Puts row `y`, which starts with these colours. The first row comes with the stream's head.
fn paint_row(y: u32, start: Colors) {
    let orders = vec2(best_order(0u), best_order(ORDERS)).xyyy;
    if y == 0u {
        put_opening();
        put(orders.x | (orders.y << ORDER_BITS), PAINTED_HEAD_BITS - OPENING_BITS);
    }
    var colors = start;
    let marks = row_changes(y);
    var x = 0u;
    while has_stroke(marks, x) {
        let stroke = next_stroke(marks, x, y, &colors);
        put(1u, 1u);
        put_column(stroke.first, x);
        put_column(stroke.last, stroke.first);
        put_unary(stroke.choice);
        if stroke.choice == 0u {
            let zeros = zeros_of(stroke.numbers, orders);
            put_difference(stroke.numbers.x, zeros.x, orders.x);
            if CHANNELS > 1u { put_difference(stroke.numbers.y, zeros.y, orders.y); }
            if CHANNELS > 2u { put_difference(stroke.numbers.z, zeros.z, orders.z); }
            if CHANNELS > 3u { put_difference(stroke.numbers.w, zeros.w, orders.w); }
        }
        x = stroke.last + 1u;
    }
    position += u32(x < PATCH_WIDTH);
}
