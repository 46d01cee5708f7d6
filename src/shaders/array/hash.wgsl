// Computes the BLAKE3 tree over each piece of an array. A workgroup takes a piece, and a lane one of its chunks of 1 KiB.
// A piece's record is its chaining value, or the hash itself if the array has no other piece.
// #use digest.wgsl, plan.wgsl
// #use DigestJob, LANES

// These are the flags of BLAKE3's specification.
const CHUNK_START = 1u;
const CHUNK_END = 2u;
const PARENT = 4u;
const ROOT = 8u;

struct ChainingValue {
    low: vec4<u32>,
    high: vec4<u32>,
}

const INITIAL = ChainingValue(
    vec4(0x6a09e667u, 0xbb67ae85u, 0x3c6ef372u, 0xa54ff53au),
    vec4(0x510e527fu, 0x9b05688cu, 0x1f83d9abu, 0x5be0cd19u),
);

// Sixteen words, in rows of four. They are a message block, or the state of the compression function.
struct Rows {
    a: vec4<u32>,
    b: vec4<u32>,
    c: vec4<u32>,
    d: vec4<u32>,
}

fn rotate_right(words: vec4<u32>, bits: u32) -> vec4<u32> {
    return (words >> vec4(bits)) | (words << vec4(32u - bits));
}

// Mixes each of the four columns with two message words.
fn mix_columns(state: Rows, first: vec4<u32>, second: vec4<u32>) -> Rows {
    var rows = state;
    rows.a += rows.b + first;
    rows.d = rotate_right(rows.d ^ rows.a, 16u);
    rows.c += rows.d;
    rows.b = rotate_right(rows.b ^ rows.c, 12u);
    rows.a += rows.b + second;
    rows.d = rotate_right(rows.d ^ rows.a, 8u);
    rows.c += rows.d;
    rows.b = rotate_right(rows.b ^ rows.c, 7u);
    return rows;
}

fn compress(chain: ChainingValue, block: Rows, counter: u32, bytes: u32, flags: u32) -> ChainingValue {
    var state = Rows(chain.low, chain.high, INITIAL.low, vec4(counter, 0u, bytes, flags));
    var m = block;
    for (var turn = 0u; turn < 7u; turn++) {
        state = mix_columns(state, vec4(m.a.xz, m.b.xz), vec4(m.a.yw, m.b.yw));
        // Turning the rows lines the diagonals up as columns.
        state = Rows(state.a, state.b.yzwx, state.c.zwxy, state.d.wxyz);
        state = mix_columns(state, vec4(m.c.xz, m.d.xz), vec4(m.c.yw, m.d.yw));
        state = Rows(state.a, state.b.wxyz, state.c.zwxy, state.d.yzwx);
        m = Rows(
            vec4(m.a.z, m.b.z, m.a.w, m.c.z),
            vec4(m.b.w, m.a.x, m.b.x, m.d.y),
            vec4(m.a.y, m.c.w, m.d.x, m.b.y),
            vec4(m.c.y, m.d.z, m.d.w, m.c.x),
        );
    }
    return ChainingValue(state.a ^ state.c, state.b ^ state.d);
}

fn row_at(job: DigestJob, at: u32) -> vec4<u32> {
    return vec4(word_at(job, at), word_at(job, at + 1u), word_at(job, at + 2u), word_at(job, at + 3u));
}

var<workgroup> values: array<ChainingValue, LANES>;

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let job = job_of(group.x);
    let piece = group.x - job.first_workgroup;
    let chunk = piece * LANES + lane;
    // An empty array has one empty chunk.
    let chunks = max((job.bytes + 1023u) / 1024u, 1u);

    var value = INITIAL;
    if chunk < chunks {
        let bytes = min(job.bytes - 1024u * chunk, 1024u);
        let last_flags = CHUNK_END | select(0u, ROOT, chunks == 1u);
        for (var done = 0u; done < max(bytes, 1u); done += 64u) {
            let at = 256u * chunk + done / 4u;
            let block = Rows(row_at(job, at), row_at(job, at + 4u), row_at(job, at + 8u), row_at(job, at + 12u));
            let flags = select(0u, CHUNK_START, done == 0u) | select(0u, last_flags, done + 64u >= bytes);
            value = compress(value, block, chunk, min(bytes - done, 64u), flags);
        }
    }
    // Each round joins pairs of subtrees of `span` chunks. A subtree without a partner waits for a later round.
    for (var span = 1u; span < LANES; span *= 2u) {
        values[lane] = value;
        workgroupBarrier();
        if lane % (2u * span) == 0u && chunk + span < chunks {
            let right = values[lane + span];
            let flags = PARENT | select(0u, ROOT, 2u * span >= chunks);
            value = compress(INITIAL, Rows(value.low, value.high, right.low, right.high), 0u, 64u, flags);
        }
        workgroupBarrier();
    }
    if lane == 0u {
        for (var at = 0u; at < 4u; at++) {
            records[job.record_at + 8u * piece + at] = value.low[at];
            records[job.record_at + 8u * piece + 4u + at] = value.high[at];
        }
    }
    report_finished(job, lane);
}
