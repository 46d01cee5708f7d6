// Chooses each plane's predictor, and finds its residuals. The scalar twins are `predict_plane` in
// src/codec/dense/reference/predicted.rs and `fit_weights` in src/codec/dense/tuning.rs.
// #use band.wgsl, patch.wgsl, stream.wgsl
// #use BITS, CHANNELS, FACTOR_BITS, GROUP, LARGEST_TERM, LOWEST_WEIGHTS, MOMENT_BITS, PATCH_WIDTH, ROUNDING
// #use WEIGHT_BITS

// Each plane has 16 sums. The first 14 are its moments, row by row, and the others its zigzagged residuals.
var<workgroup> sums: array<atomic<i32>, 16u * CHANNELS>;
const MEDIAN_SUM = 14u;
const LINEAR_SUM = 15u;
var<workgroup> fitted: vec4<i32>;
// These are the planes' predictors as the stream holds them, so 0 is the median.
var<workgroup> predictors: array<u32, 4>;
// For each plane and lane, these are the group's zigzagged residuals. The last four are in the high halves.
var<workgroup> numbers: array<vec4<u32>, CHANNELS * LANES>;

// `Terms` holds what a predictor weighs for four samples, and the samples. All but `earlier` have north subtracted.
struct Terms {
    west: vec4<i32>,
    north_west: vec4<i32>,
    north_east: vec4<i32>,
    earlier: vec4<i32>,
    own: vec4<i32>,
}

fn four_samples(plane: u32, x: u32, y: u32) -> vec4<i32> {
    return vec4(sample_at(plane, x, y), sample_at(plane, x + 1u, y), sample_at(plane, x + 2u, y), sample_at(plane, x + 3u, y));
}

// The first row has only the west to go by, and its first sample is the one above the patch.
fn terms_at(plane: u32, x: u32, earlier: vec4<i32>) -> Terms {
    let is_top = own_y == 0u;
    let above_y = max(own_y, 1u) - 1u;
    let left_x = max(x, 1u) - 1u;
    let own = four_samples(plane, x, own_y);
    let north = select(four_samples(plane, x, above_y), vec4(sample_at(plane, 0u, 0u)), is_top);
    let west = sample_at(plane, left_x, select(own_y, above_y, x == 0u));
    let north_west = select(sample_at(plane, left_x, above_y), north.x, is_top);
    let north_east = sample_at(plane, min(x + 4u, PATCH_WIDTH - 1u), above_y);
    return Terms(
        vec4(west, own.xyz) - north,
        vec4(north_west, north.xyz) - north,
        vec4(north.yzw, north_east) - north,
        earlier,
        own - north,
    );
}

fn wrapped(differences: vec4<i32>) -> vec4<i32> {
    return (differences << vec4(32u - BITS)) >> vec4(32u - BITS);
}

fn median_residuals(t: Terms) -> vec4<i32> {
    return wrapped(t.own - clamp(t.west - t.north_west, min(t.west, vec4(0)), max(t.west, vec4(0))));
}

fn linear_residuals(t: Terms, weights: vec4<i32>) -> vec4<i32> {
    let sum = weights.x * t.west + weights.y * t.north_west + weights.z * t.north_east + weights.w * t.earlier;
    return wrapped(t.own - ((sum + i32(ROUNDING)) >> vec4(3u)));
}

fn add_residuals(at: u32, front: vec4<i32>, back: vec4<i32>) {
    atomicAdd(&sums[at], i32(dot(zigzag(front, BITS) + zigzag(back, BITS), vec4(1u))));
}

fn cut(terms: vec4<i32>) -> vec4<i32> {
    return select(terms, clamp(terms, vec4(-i32(LARGEST_TERM)), vec4(i32(LARGEST_TERM))), BITS == 16u);
}

fn cut_terms(t: Terms) -> Terms {
    return Terms(cut(t.west), cut(t.north_west), cut(t.north_east), cut(t.earlier), cut(t.own));
}

// Adds the products of one term with itself and with each later one. The term is number `first`.
fn add_moment_row(at: u32, first: u32, front: vec4<i32>, back: vec4<i32>, f: Terms, b: Terms) {
    if first < 1u { atomicAdd(&sums[at], dot(front, f.west) + dot(back, b.west)); }
    if first < 2u { atomicAdd(&sums[at + 1u], dot(front, f.north_west) + dot(back, b.north_west)); }
    if first < 3u { atomicAdd(&sums[at + 2u], dot(front, f.north_east) + dot(back, b.north_east)); }
    atomicAdd(&sums[at + 3u], dot(front, f.earlier) + dot(back, b.earlier));
    atomicAdd(&sums[at + 4u], dot(front, f.own) + dot(back, b.own));
}

// With the products that two rows share left out, product j of row i is sum number `MOMENT_ROWS[i] + j`.
const MOMENT_ROWS = vec4(0u, 4u, 7u, 9u);

fn add_moments(at: u32, f: Terms, b: Terms) {
    add_moment_row(at + MOMENT_ROWS.x, 0u, f.west, b.west, f, b);
    add_moment_row(at + MOMENT_ROWS.y, 1u, f.north_west, b.north_west, f, b);
    add_moment_row(at + MOMENT_ROWS.z, 2u, f.north_east, b.north_east, f, b);
    add_moment_row(at + MOMENT_ROWS.w, 3u, f.earlier, b.earlier, f, b);
}

fn four_sums(at: vec4<u32>) -> vec4<i32> {
    return vec4(atomicLoad(&sums[at.x]), atomicLoad(&sums[at.y]), atomicLoad(&sums[at.z]), atomicLoad(&sums[at.w]));
}

// Gives the share of a pivot's row that clears a later row.
fn factor(entry: i32, pivot: i32) -> i32 {
    return sign(entry) * bitcast<i32>((bitcast<u32>(abs(entry)) << FACTOR_BITS) / u32(max(pivot, 1)));
}

fn nearest_weight(eighths: i32, pivot: i32, lowest: i32) -> i32 {
    let divisor = max(pivot, 1);
    let halves = max(2 * eighths + (1 - 2 * lowest) * divisor, 0);
    return lowest + i32(min(u32(halves) / u32(divisor) / 2u, 15u));
}

// `a` to `d` are the matrix's rows without their first column, and `corner` is the entry at its top left.
fn fit_weights(at: u32) -> vec4<i32> {
    var corner = atomicLoad(&sums[at]) + 1;
    var a = four_sums(at + MOMENT_ROWS.x + vec4(1u, 2u, 3u, 4u));
    var b = four_sums(at + MOMENT_ROWS.y + vec4(1u, 2u, 3u, 4u)) + vec4(1, 0, 0, 0);
    var c = four_sums(at + MOMENT_ROWS.z + vec4(2u, 2u, 3u, 4u)) + vec4(1, 1, 0, 0);
    var d = four_sums(at + MOMENT_ROWS.w + vec4(3u, 3u, 3u, 4u)) + vec4(1, 1, 1, 0);
    let all = abs(a) | abs(b) | abs(c) | abs(d);
    let up = vec4(30u - firstLeadingBit(u32(corner | all.x | all.y | all.z | all.w)));
    let down = vec4(31u - MOMENT_BITS);
    corner = (corner << up.x) >> down.x;
    a = (a << up) >> down;
    b = (b << up) >> down;
    c = (c << up) >> down;
    d = (d << up) >> down;

    b -= (factor(a.x, corner) * a) >> vec4(FACTOR_BITS);
    c -= (factor(a.y, corner) * a) >> vec4(FACTOR_BITS);
    d -= (factor(a.z, corner) * a) >> vec4(FACTOR_BITS);
    c -= (factor(b.y, b.x) * b) >> vec4(FACTOR_BITS);
    d -= (factor(b.z, b.x) * b) >> vec4(FACTOR_BITS);
    d -= (factor(c.z, c.y) * c) >> vec4(FACTOR_BITS);
    let w = nearest_weight(8 * d.w, d.z, LOWEST_WEIGHTS.w);
    let z = nearest_weight(8 * c.w - c.z * w, c.y, LOWEST_WEIGHTS.z);
    let y = nearest_weight(8 * b.w - b.y * z - b.z * w, b.x, LOWEST_WEIGHTS.y);
    return vec4(nearest_weight(8 * a.w - a.x * y - a.y * z - a.z * w, corner, LOWEST_WEIGHTS.x), y, z, w);
}

fn clear_sums(lane: u32) {
    if lane < 16u * CHANNELS {
        atomicStore(&sums[lane], 0);
    }
}

// Fills in `predictors` and `numbers`. The whole workgroup calls it, but only lanes that `have_work` take part.
fn predict_planes(lane: u32, have_work: bool) {
    // These hold the residuals of the plane before, until they are replaced by this plane's.
    var front = vec4(0);
    var back = vec4(0);
    for (var plane = 0u; plane < CHANNELS; plane++) {
        let at = 16u * plane;
        var f: Terms;
        var b: Terms;
        if have_work {
            f = terms_at(plane, own_x, front);
            b = terms_at(plane, own_x + GROUP / 2u, back);
            front = median_residuals(f);
            back = median_residuals(b);
            add_residuals(at + MEDIAN_SUM, front, back);
            if own_y % 2u == 1u {
                add_moments(at, cut_terms(f), cut_terms(b));
            }
        }
        workgroupBarrier();
        if have_work && lane == 0u {
            fitted = fit_weights(at);
        }
        workgroupBarrier();
        let weights = fitted;
        var linear_front = front;
        var linear_back = back;
        if have_work {
            if own_y > 0u {
                linear_front = linear_residuals(f, weights);
                linear_back = linear_residuals(b, weights);
            }
            add_residuals(at + LINEAR_SUM, linear_front, linear_back);
        }
        workgroupBarrier();
        let is_linear = atomicLoad(&sums[at + LINEAR_SUM]) + i32(WEIGHT_BITS) < atomicLoad(&sums[at + MEDIAN_SUM]);
        front = select(front, linear_front, is_linear);
        back = select(back, linear_back, is_linear);
        numbers[plane * LANES + lane] = zigzag(front, BITS) | (zigzag(back, BITS) << vec4(16u));
        if lane == 0u {
            predictors[plane] = select(0u, 1u + dot(vec4<u32>(weights - LOWEST_WEIGHTS), vec4(2u, 32u, 512u, 8192u)), is_linear);
        }
    }
}
