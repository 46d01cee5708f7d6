// What the steps of encoding share. They are `count`, `choose`, `code`, `sum` and `pack`, in that order.

// A band of blocks, and a window of the output. Mirrors `EncodeJob` in src/gpu/array/encode.rs.
struct Job {
    first_workgroup: u32,
    // The array: its number in the batch, its first word in its buffer, its bytes and its type.
    number: u32,
    raw_at: u32,
    bytes: u32,
    dtype: u32,
    // Its record in `records`.
    record_at: u32,
    // The band, which starts at a whole group.
    first_block: u32,
    end_block: u32,
    // The band's first word in the buffer of slots. A slot is `slot_rows` rows of a word for each stream
    // of a block, and a stream is written upwards from its last row.
    slots_at: u32,
    slot_rows: u32,
    // The coded array's first word in its buffer, and those of its words that are bound. Only `pack`
    // takes the jobs of later windows.
    coded_at: u32,
    window_start: u32,
    window_words: u32,
    // The array's two words of status in `records`, and its workgroups in all jobs and steps.
    status_at: u32,
    workgroups: u32,
}

// The plan's windows.
@group(0) @binding(2) var<storage, read> raw: array<u32>;
@group(0) @binding(3) var<storage, read_write> slots: array<u32>;
@group(0) @binding(4) var<storage, read_write> coded: array<u32>;
// Each array's size in bytes, then each one's status, and then their records. It starts as zeros.
@group(0) @binding(5) var<storage, read_write> records: array<atomic<u32>>;

// A record opens with each symbol's count, which `choose` replaces by its span. Then come:
// the two words of the bits that are set in any rest;
const RESTS = L3_SYMBOLS;
// the header's coding, and its word of widths;
const CODING = RESTS + 2u;
const WIDTHS = CODING + 1u;
// the coded array's size in bytes;
const SIZE = WIDTHS + 1u;
// for each block its lengths, and its words before it in its group; and each group's words, which `sum`
// replaces by its start.
const BLOCKS = SIZE + 1u;
const BLOCK_RECORD = L3_LENGTH_WORDS + 1u;

struct Model {
    coding: u32,
    shift: u32,
    width: u32,
    symbols: u32,
}

fn load(at: u32) -> u32 {
    return atomicLoad(&records[at]);
}

fn model_of(job: Job) -> Model {
    let widths = load(job.record_at + WIDTHS);
    return Model(load(job.record_at + CODING), widths & 255u, (widths >> 8u) & 255u, widths >> 16u);
}

fn vectors_of(job: Job) -> u32 {
    return l3_ceil_div(job.bytes, 16u);
}

fn blocks_of(job: Job) -> u32 {
    return l3_ceil_div(vectors_of(job), L3_BLOCK_VECTORS);
}

fn block_vectors(job: Job, block: u32) -> u32 {
    return min(vectors_of(job) - block * L3_BLOCK_VECTORS, L3_BLOCK_VECTORS);
}

fn block_record(job: Job, block: u32) -> u32 {
    return job.record_at + BLOCKS + BLOCK_RECORD * block;
}

fn group_record(job: Job, group: u32) -> u32 {
    return block_record(job, blocks_of(job)) + group;
}

// The word after the last row of a block's slot.
fn slot_end(job: Job, block: u32) -> u32 {
    return job.slots_at - plan.origins[1] + (block - job.first_block + 1u) * job.slot_rows * L3_STREAMS;
}

// Whether the job stands for its array in the steps that take each array once.
fn is_first(job: Job) -> bool {
    return job.first_block == 0u && job.window_start == 0u;
}

// A word of the array, with zeros past its end.
fn raw_word(job: Job, at: u32) -> u32 {
    let last = select(0u, l3_mask(8u * (job.bytes % 4u)), at == job.bytes / 4u);
    return raw[job.raw_at - plan.origins[0] + at] & select(last, ~0u, at < job.bytes / 4u);
}

fn raw_words(job: Job, at: vec4<u32>) -> vec4<u32> {
    return vec4(raw_word(job, at.x), raw_word(job, at.y), raw_word(job, at.z), raw_word(job, at.w));
}

fn raw_vector(job: Job, vector: u32) -> vec4<u32> {
    let at = job.raw_at - plan.origins[0] + 4u * vector;
    if vector < job.bytes / 16u {
        return vec4(raw[at], raw[at + 1u], raw[at + 2u], raw[at + 3u]);
    }
    return raw_words(job, 4u * vector + vec4(0u, 1u, 2u, 3u));
}

// A float's parts, from its low word, which is 0 unless it has two, and its top one.
struct Parts {
    symbol: u32,
    rest: vec2<u32>,
    is_zero: bool,
    // The symbol of its own if it is a zero, and otherwise `symbol`.
    sparse_symbol: u32,
}

fn parts_of(low: u32, top: u32) -> Parts {
    let parts = l3_split(top);
    let is_zero = (low | (top & l3_mask(L3_SIGN))) == 0u;
    let rest = select(vec2(parts.y, 0u), vec2(low, parts.y), L3_ELEMENT_BYTES == 8u);
    return Parts(parts.x, rest, is_zero, select(parts.x, L3_ZERO + (top >> L3_SIGN), is_zero));
}

// The 32 bits of a rest from bit `at`, which is below 64.
fn rest_bits(rest: vec2<u32>, at: u32) -> u32 {
    if L3_ELEMENT_BYTES < 8u {
        return rest.x >> (at % 32u);
    }
    return select(l3_funnel(rest.x, rest.y, at % 32u), rest.y >> (at % 32u), at >= 32u);
}

// Writes a word of the coded array, if it is in the job's window.
fn put(job: Job, at: u32, word: u32) {
    if at - job.window_start < job.window_words {
        coded[job.coded_at - plan.origins[2] + at] = word;
    }
}

// Counts this workgroup as finished. The whole workgroup calls it, as its last act in every step. Only the
// last of all an array's workgroups gives out its size, so the size stays 0 if any of them did not run.
fn report_finished(job: Job, lane: u32) {
    workgroupBarrier();
    if lane == 0u {
        let before = atomicAdd(&records[job.status_at + 1u], plan.token);
        if before == (job.workgroups - 1u) * plan.token {
            atomicStore(&records[job.number], load(job.record_at + SIZE));
        }
    }
}
