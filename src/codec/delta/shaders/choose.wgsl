// Chooses each block's parameters as src/codec/delta/choice.rs does. A workgroup takes a block, and a lane a candidate.
// #use encode.wgsl, format.wgsl, plan.wgsl
// #use CANDIDATES, COLUMNS, DEEPEST, FLAT, ROWS, SAMPLING

const ZERO_ROW = ROWS - 1u;

var<workgroup> cells: array<atomic<u32>, ROWS * COLUMNS>;
var<workgroup> greatest_exponent: atomic<u32>;
var<workgroup> difference_bits: atomic<u32>;
// This is the greatest of the candidates' keys. A key is the complement of a cost and a candidate's number.
var<workgroup> best_key: atomic<u32>;

fn half_bits(column: u32, order: u32) -> u32 {
    let over = max(column - u32(column >= 3u), order) - order;
    return 2u * order + select(4u * over + 3u, (0x0d070402u >> (8u * (over % 4u))) & 255u, over < 4u);
}

struct Estimate {
    // This is the cost of the busy units, in half bits. The other three describe the quiet ones.
    cost: u32,
    unchanged: u32,
    changed: u32,
    excess: u32,
}

fn estimate_for(candidate: u32) -> Estimate {
    var estimate: Estimate;
    for (var cell = 0u; cell < ROWS * COLUMNS; cell++) {
        let count = atomicLoad(&cells[cell]);
        if count == 0u {
            continue;
        }
        let row = cell / COLUMNS;
        let column = cell % COLUMNS;
        let sloped = select(i32(candidate + row) - i32(FLAT + DEEPEST + 1u), -1, row == ZERO_ROW);
        let order = select(sloped, i32(candidate) - 1, candidate < FLAT);
        if order >= 0 {
            estimate.cost += count * half_bits(column, min(u32(order), 31u));
        } else if column == 0u {
            estimate.unchanged += count;
        } else {
            estimate.changed += count;
            estimate.excess += count * (max(column, 2u) - 2u);
        }
    }
    return estimate;
}

@compute @workgroup_size(CANDIDATES)
fn choose(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = job_of(group.x);
    let block = block_of(job, group.x, group.y);
    let count = select(0u, units_in(job, block), block < job.end_block);
    for (var cell = lane; cell < ROWS * COLUMNS; cell += CANDIDATES) {
        atomicStore(&cells[cell], 0u);
    }
    atomicStore(&greatest_exponent, 0u);
    atomicStore(&difference_bits, 0u);
    atomicStore(&best_key, 0u);
    workgroupBarrier();

    var top = 0u;
    var bits = 0u;
    for (var position = lane; position < count; position += CANDIDATES) {
        let pair = pair_at(job, block, position);
        top = max(top, pair.exponent);
        bits |= u32(pair.difference);
    }
    atomicMax(&greatest_exponent, top);
    atomicOr(&difference_bits, bits);
    workgroupBarrier();
    top = atomicLoad(&greatest_exponent);
    let shift = countTrailingZeros(atomicLoad(&difference_bits)) % 32u;

    for (var position = lane; position < count; position += CANDIDATES) {
        let pair = pair_at(job, block, position);
        let change = change_of(pair, shift);
        if change != 0u || position % SAMPLING == 0u {
            let row = select(min(top - pair.exponent, ZERO_ROW - 1u), ZERO_ROW, pair.exponent == 0u);
            let column = min(change, 33u - countLeadingZeros(change));
            atomicAdd(&cells[row * COLUMNS + column], select(1u, SAMPLING, change == 0u));
        }
    }
    workgroupBarrier();

    var estimate: Estimate;
    if count > 0u {
        estimate = estimate_for(lane);
    }
    let changed = max(estimate.changed, 1u);
    let gap_order = firstLeadingBit(max(estimate.unchanged / changed, 1u));
    let jump = select(clamp(estimate.excess / changed, 1u, 31u), 0u, estimate.excess == 0u);
    let gaps = changed * (2u * gap_order + 1u) + 2u * (estimate.unchanged >> gap_order);
    let moves = 2u * changed * (1u + u32(jump > 0u)) + 3u * estimate.excess;
    let cost = estimate.cost + select(gaps + moves, 0u, estimate.changed == 0u);
    let scale = select(i32(lane + top) - i32(FLAT + DEEPEST), i32(lane), lane < FLAT);
    let key = select(0u, ~(cost * CANDIDATES + lane), scale >= 0);
    atomicMax(&best_key, key);
    workgroupBarrier();
    if count > 0u && key == atomicLoad(&best_key) {
        let parameters = Parameters(u32(scale), lane >= FLAT, shift, gap_order, jump);
        atomicStore(&records[record_of(job, block) + PARAMETERS], word_from(parameters));
    }
    report_finished(job, lane);
}
