// This file holds what the steps of rANS encoding share. They are `count`, `choose`, `code`, `sum` and
// `pack`, in that order.
// #use format.wgsl, plan.wgsl
// #use EncodeJob, BLOCK_RECORD_WORDS, L3_BLOCK_VECTORS, L3_ELEMENT_BYTES, L3_STREAMS, L3_SYMBOLS, L3_ZERO
// #use RECORD_HEAD_WORDS

// These three are the plan's windows.
@group(0) @binding(2) var<storage, read> raw: array<u32>;
@group(0) @binding(3) var<storage, read_write> scratch: array<u32>;
@group(0) @binding(4) var<storage, read_write> coded: array<u32>;
// It holds each array's size in bytes, then each one's status, and then their records. It starts as zeros.
@group(0) @binding(5) var<storage, read_write> records: array<atomic<u32>>;

// A record opens with each symbol's count, which `choose` replaces by its span of table slots.
// Then two words have every bit that is set in any mantissa.
const MANTISSAS = L3_SYMBOLS;
// Then come the header's coding, its word of widths, and the coded array's size in bytes.
const CODING = MANTISSAS + 2u;
const WIDTHS = CODING + 1u;
const SIZE = WIDTHS + 1u;
// From RECORD_HEAD_WORDS on, each block has its streams' lengths, and the number of words before it in its
// group. Last, each group has its number of words, which `sum` replaces by the word at which it starts.
const_assert SIZE + 1u == RECORD_HEAD_WORDS;

struct Model {
    coding: u32,
    shift: u32,
    width: u32,
    symbols: u32,
}

fn load(at: u32) -> u32 {
    return atomicLoad(&records[at]);
}

fn model_of(job: EncodeJob) -> Model {
    let widths = load(job.record_at + WIDTHS);
    return Model(load(job.record_at + CODING), widths & 255u, (widths >> 8u) & 255u, widths >> 16u);
}

fn vectors_of(job: EncodeJob) -> u32 {
    return l3_ceil_div(job.bytes, 16u);
}

fn blocks_of(job: EncodeJob) -> u32 {
    return l3_ceil_div(vectors_of(job), L3_BLOCK_VECTORS);
}

fn block_vectors(job: EncodeJob, block: u32) -> u32 {
    return min(vectors_of(job) - block * L3_BLOCK_VECTORS, L3_BLOCK_VECTORS);
}

fn block_record(job: EncodeJob, block: u32) -> u32 {
    return job.record_at + RECORD_HEAD_WORDS + BLOCK_RECORD_WORDS * block;
}

fn group_record(job: EncodeJob, group: u32) -> u32 {
    return block_record(job, blocks_of(job)) + group;
}

// Gives the word at which a block's first row starts in `scratch`.
fn scratch_start(job: EncodeJob, block: u32) -> u32 {
    return job.scratch_at - plan.origins[1] + (block - job.first_block) * job.scratch_rows * L3_STREAMS;
}

// Gives the word after a block's last row in `scratch`.
fn scratch_end(job: EncodeJob, block: u32) -> u32 {
    return scratch_start(job, block + 1u);
}

// Tells whether the job stands for its array in the steps that take each array once.
fn is_first(job: EncodeJob) -> bool {
    return job.first_block == 0u && job.window_start == 0u;
}

// Gives a word of the plain array, with zeros past its end.
fn raw_word(job: EncodeJob, at: u32) -> u32 {
    let last = select(0u, l3_mask(8u * (job.bytes % 4u)), at == job.bytes / 4u);
    return raw[job.raw_at - plan.origins[0] + at] & select(last, ~0u, at < job.bytes / 4u);
}

fn raw_words(job: EncodeJob, at: vec4<u32>) -> vec4<u32> {
    return vec4(raw_word(job, at.x), raw_word(job, at.y), raw_word(job, at.z), raw_word(job, at.w));
}

fn raw_vector(job: EncodeJob, vector: u32) -> vec4<u32> {
    let at = job.raw_at - plan.origins[0] + 4u * vector;
    if vector < job.bytes / 16u {
        return vec4(raw[at], raw[at + 1u], raw[at + 2u], raw[at + 3u]);
    }
    return raw_words(job, 4u * vector + vec4(0u, 1u, 2u, 3u));
}

// `Parts` holds the parts of a float. They come from its top word and its low one, which is 0 unless it has
// two.
struct Parts {
    symbol: u32,
    mantissa: vec2<u32>,
    is_zero: bool,
    // The sparse coding uses this symbol. A zero has one of its own, and any other float has `symbol`.
    sparse_symbol: u32,
}

fn parts_of(low: u32, top: u32) -> Parts {
    let parts = l3_split(top);
    let is_zero = (low | (top & l3_mask(L3_SIGN))) == 0u;
    let mantissa = select(vec2(parts.y, 0u), vec2(low, parts.y), L3_ELEMENT_BYTES == 8u);
    return Parts(parts.x, mantissa, is_zero, select(parts.x, L3_ZERO + (top >> L3_SIGN), is_zero));
}

// Gives the 32 bits of a mantissa from bit `at`, which is below 64.
fn mantissa_bits(mantissa: vec2<u32>, at: u32) -> u32 {
    if L3_ELEMENT_BYTES < 8u {
        return mantissa.x >> (at % 32u);
    }
    return select(l3_funnel(mantissa.x, mantissa.y, at % 32u), mantissa.y >> (at % 32u), at >= 32u);
}

// Writes a word of the coded array, if it is in the job's window.
fn put(job: EncodeJob, at: u32, word: u32) {
    if at - job.window_start < job.window_words {
        coded[job.coded_at - plan.origins[2] + at] = word;
    }
}

// Counts this workgroup as finished. The whole workgroup calls it, as its last act in every step. Only the
// last of all an array's workgroups gives out its size, so the size stays 0 if any of them did not run.
fn report_finished(job: EncodeJob, lane: u32) {
    workgroupBarrier();
    if lane == 0u {
        let before = atomicAdd(&records[job.status_at + 1u], plan.token);
        if before == (job.workgroups - 1u) * plan.token {
            atomicStore(&records[job.number], load(job.record_at + SIZE));
        }
    }
}
