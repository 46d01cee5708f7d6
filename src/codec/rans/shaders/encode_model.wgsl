// The steps `count` and `choose` find an array's rANS model.
// #use encode.wgsl, format.wgsl, plan.wgsl
// #use EncodeJob, COUNT_BITS, GROUP_BLOCKS, L3_BLOCK_VECTORS, L3_ELEMENT_BYTES, L3_SLOTS, L3_SPARSE
// #use L3_SPLIT, L3_SYMBOLS, L3_ZERO, LANES, SPARSE_FROM, TEAMS

var<workgroup> tally: array<atomic<u32>, MANTISSAS + 2u>;
var<private> mantissas: vec2<u32>;

fn count_float(low: u32, top: u32) {
    let parts = parts_of(low, top);
    atomicAdd(&tally[parts.sparse_symbol], 1u);
    mantissas |= select(parts.mantissa, vec2(0u), parts.is_zero);
}

fn count_word(word: u32) {
    if L3_ELEMENT_BYTES == 1u {
        atomicAdd(&tally[word & 255u], 1u);
        atomicAdd(&tally[(word >> 8u) & 255u], 1u);
        atomicAdd(&tally[(word >> 16u) & 255u], 1u);
        atomicAdd(&tally[word >> 24u], 1u);
    } else if L3_ELEMENT_BYTES == 2u {
        count_float(0u, word & 0xffffu);
        count_float(0u, word >> 16u);
    } else {
        count_float(0u, word);
    }
}

// Tells whether any of eight 16-bit floats is a zero. Only a zero's magnitude does not carry into its sign.
fn has_zero(words: vec4<u32>) -> bool {
    let carried = (words & vec4(0x7fff7fffu)) + 0x7fff7fffu;
    return (~(carried.x & carried.y & carried.z & carried.w) & 0x80008000u) != 0u;
}

// Counts two 16-bit floats that are not zeros.
fn count_pair(word: u32) {
    atomicAdd(&tally[(word >> 7u) & 255u], 1u);
    atomicAdd(&tally[(word >> 23u) & 255u], 1u);
}

// A workgroup takes TEAMS blocks.
fn count_symbols(job: EncodeJob, workgroup: u32, lane: u32) {
    let block = job.first_block + workgroup * TEAMS - job.first_workgroup * GROUP_BLOCKS;
    if job.window_start > 0u || block >= job.end_block {
        return;
    }
    for (var at = lane; at < MANTISSAS + 2u; at += LANES) {
        atomicStore(&tally[at], 0u);
    }
    workgroupBarrier();
    // This has every bit that is set in the elements that took the quick way.
    var seen = 0u;
    let end = min((block + TEAMS) * L3_BLOCK_VECTORS, vectors_of(job));
    for (var vector = block * L3_BLOCK_VECTORS + lane; vector < end; vector += LANES) {
        let words = raw_vector(job, vector);
        if L3_ELEMENT_BYTES == 2u && !has_zero(words) {
            seen |= words.x | words.y | words.z | words.w;
            count_pair(words.x);
            count_pair(words.y);
            count_pair(words.z);
            count_pair(words.w);
        } else if L3_ELEMENT_BYTES == 8u {
            count_float(words.x, words.y);
            count_float(words.z, words.w);
        } else {
            count_word(words.x);
            count_word(words.y);
            count_word(words.z);
            count_word(words.w);
        }
    }
    if L3_ELEMENT_BYTES == 2u {
        mantissas |= parts_of(0u, (seen | (seen >> 16u)) & 0xffffu).mantissa;
    }
    atomicOr(&tally[MANTISSAS], mantissas.x);
    atomicOr(&tally[MANTISSAS + 1u], mantissas.y);
    workgroupBarrier();
    for (var at = lane; at < MANTISSAS + 2u; at += LANES) {
        let value = atomicLoad(&tally[at]);
        if value != 0u && at < MANTISSAS {
            atomicAdd(&records[job.record_at + at], value);
        } else if value != 0u {
            atomicOr(&records[job.record_at + at], value);
        }
    }
}

@compute @workgroup_size(LANES)
fn count(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = job_of(group.x / (GROUP_BLOCKS / TEAMS));
    count_symbols(job, group.x, lane);
    report_finished(job, lane);
}

// This holds each symbol's scaled count, plus PRESENT if the symbol occurs.
var<workgroup> scaled: array<u32, L3_SYMBOLS>;
const PRESENT = 1u << 22u;
// These are sums of `scaled`: one over all symbols, and for each run of symbols, one over its rare symbols
// and one over its common ones.
var<workgroup> scaled_sum: atomic<u32>;
var<workgroup> run_sums: array<array<atomic<u32>, 2>, RUNS>;
const RUN = 16u;
const RUNS = L3_SYMBOLS / RUN + 1u;

// Does what `Model::choose` does, with a workgroup for each job. A span holds its first table slot, its
// frequency from bit 11, and the symbol's place in the table from bit 23.
fn choose_model(job: EncodeJob, lane: u32) {
    if !is_first(job) || job.bytes == 0u {
        return;
    }
    let at = job.record_at;
    let elements = vectors_of(job) * (16u / L3_ELEMENT_BYTES);
    let zeros = load(at + L3_ZERO) + load(at + L3_ZERO + 1u);
    var used = vec2(load(at + MANTISSAS), load(at + MANTISSAS + 1u));
    let is_sparse = zeros >= l3_ceil_div(elements, SPARSE_FROM) && any(used != vec2(0u));
    if !is_sparse && load(at + L3_ZERO + 1u) > 0u {
        used |= parts_of(0u, 1u << L3_SIGN).mantissa;
    }
    if lane < 2u * RUNS {
        atomicStore(&run_sums[lane / 2u][lane % 2u], 0u);
        atomicStore(&scaled_sum, 0u);
    }
    workgroupBarrier();
    let scale = max(firstLeadingBit(elements) + 1u, COUNT_BITS) - COUNT_BITS;
    for (var symbol = lane; symbol < L3_SYMBOLS; symbol += LANES) {
        var count = load(at + symbol);
        if !is_sparse {
            count = select(count + select(0u, zeros, symbol == 0u), 0u, symbol >= L3_ZERO);
        }
        scaled[symbol] = (count >> scale) + select(0u, PRESENT, count > 0u);
        atomicAdd(&scaled_sum, scaled[symbol]);
    }
    workgroupBarrier();
    storageBarrier();

    let all = atomicLoad(&scaled_sum);
    // A common symbol has at least this count.
    let least = l3_ceil_div(all % PRESENT, L3_SLOTS - all / PRESENT);
    for (var symbol = lane; symbol < L3_SYMBOLS; symbol += LANES) {
        atomicAdd(&run_sums[symbol / RUN][u32(scaled[symbol] % PRESENT >= least)], scaled[symbol]);
    }
    workgroupBarrier();
    for (var own = lane; own < L3_SYMBOLS; own += LANES) {
        var before = vec2(0u);
        var total = vec2(0u);
        for (var run = 0u; run < RUNS; run++) {
            before = select(before, total, run == own / RUN);
            total += vec2(atomicLoad(&run_sums[run][0]), atomicLoad(&run_sums[run][1]));
        }
        for (var symbol = own / RUN * RUN; symbol < own; symbol++) {
            before += by_rarity(scaled[symbol], least);
        }
        let after = before + by_rarity(scaled[own], least);
        let common_counts = vec2(before.y, after.y) % PRESENT;
        let shared_slots = L3_SLOTS - total.x / PRESENT;
        let ends = vec2(before.x, after.x) / PRESENT + common_counts * shared_slots / (total.y % PRESENT);
        let span = ends.x | ((ends.y - ends.x) << 11u) | (((before.x + before.y) / PRESENT) << 23u);
        atomicStore(&records[at + own], select(0u, span, ends.y > ends.x));
    }
    if lane == 0u {
        var shift = select(countTrailingZeros(used.x), 32u + countTrailingZeros(used.y), used.x == 0u);
        shift = select(shift, 0u, shift == 64u);
        let top = select(64u - countLeadingZeros(used.y), 32u - countLeadingZeros(used.x), used.y == 0u);
        atomicStore(&records[at + CODING], select(L3_SPLIT, L3_SPARSE, is_sparse));
        atomicStore(&records[at + WIDTHS], shift | ((top - shift) << 8u) | ((all / PRESENT) << 16u));
    }
}

@compute @workgroup_size(LANES)
fn choose(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = plan.jobs[group.x];
    choose_model(job, lane);
    report_finished(job, lane);
}

fn by_rarity(count: u32, least: u32) -> vec2<u32> {
    return select(vec2(0u, count), vec2(count, 0u), count % PRESENT < least);
}
