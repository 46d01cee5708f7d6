// This file holds the buffers of the learned byte coder, and what both of its entry points need.
//
// A team of 16 invocations takes a stream. Its members stand for the columns of the network, so in turn for the positions of
// the window, the sources, the hidden units and the nibbles.
// #use Job, MATCHES, ROWS, WINDOW

struct Match {
    pointer: u32,
    length: u32,
    misses: u32,
    // This entry of `pointers` gets a pointer to the stream's byte after the step.
    entry: u32,
}

// `STREAM_BYTES` in src/codec/pac/wgsl.rs is its size.
struct Stream {
    // After the step, these go to those places of `slots`. The high nibble's come first.
    counted: array<vec4<u32>, 16>,
    places: array<u32, 16>,
    // The embedding that a step adds stays at the step's number modulo 16, so that none has to move.
    window: array<u32, WINDOW>,
    matches: array<Match, MATCHES>,
    current_word: u32,
    previous_word: u32,
    byte: u32,
    // These three are the range coder's state.
    range: u32,
    distance: u32,
    position: u32,
}

struct Network {
    parameters: array<i32, 16u * ROWS>,
    // Each gradient's size has a running mean here.
    sizes: array<i32, 16u * ROWS>,
    // A word has the weights of one column in four rows.
    weights: array<u32, 4u * ROWS>,
    // Each entry point reads the step's number from one of these, and leaves it for the next in the other.
    step_to_predict: u32,
    step_to_commit: u32,
}

struct Sums {
    finished: atomic<u32>,
    gradients: array<atomic<i32>, 16u * ROWS>,
}

@group(0) @binding(0) var<uniform> job: Job;
// This is the padded block.
@group(0) @binding(1) var<storage, read_write> plain: array<u32>;
// `codes_to_decode` in src/codec/pac/wgsl.rs describes it.
@group(0) @binding(2) var<storage, read_write> coded: array<u32>;
@group(0) @binding(3) var<storage, read_write> network: Network;
// Each byte has a count, and in its top bit one bit of the tag.
@group(0) @binding(4) var<storage, read_write> slots: array<vec4<u32>>;
// Each slot has the greatest claim that was made on it. Only the team that made that claim writes the slot.
@group(0) @binding(5) var<storage, read_write> claims: array<atomic<u32>>;
@group(0) @binding(6) var<storage, read_write> pointers: array<atomic<u32>>;
@group(0) @binding(7) var<storage, read_write> streams: array<Stream>;
@group(0) @binding(8) var<storage, read_write> sums: Sums;

// An entry point sets these first. `team` counts within the workgroup.
var<private> team: u32;
var<private> member: u32;
var<private> stream: u32;
var<private> now: u32;
// What is known of each nibble has a cell of workgroup memory. A team has two cells, and the high nibble the first of them.
var<private> cell: u32;

fn mix_hash(hash: u32, value: u32) -> u32 {
    let product = (hash ^ value) * 0x2c9277b5u + 0x9e3779b9u;
    return product ^ (product >> 15u);
}

fn index_of(hash: u32, bits: u32) -> u32 {
    return (hash * 0x85ebca6bu) >> (32u - bits);
}

// Gives the claim for one of the stream's 16 writes. A write that the format orders later has a greater claim.
fn claim_for(write: u32) -> u32 {
    let rank = extractBits(stream - index_of(mix_hash(now, 0u), job.stream_bits), 0u, job.stream_bits);
    return 4u * ((now << job.stream_bits) | rank) + 2u * (write / 8u) + write % 2u + 1u;
}

fn byte_at(at: u32) -> u32 {
    return extractBits(plain[at / 4u], 8u * (at % 4u), 8u);
}

// Gives a stream's byte from this many steps ago, or 0 if that is before its start.
fn byte_before(owner: u32, distance: u32) -> u32 {
    return select(0u, byte_at(owner * job.steps + now - min(distance, now)), distance <= now);
}

// Gives four of the bytes that a stream has before a step. The newest four have the age 0.
fn four_of(owner: u32, end: u32, age: u32) -> u32 {
    let start = owner * job.steps / 4u;
    let last = i32(end / 4u) - i32(age);
    let high = select(0u, plain[start + u32(max(last, 0))], last >= 0);
    let low = select(0u, plain[start + u32(max(last - 1, 0))], last >= 1);
    return (low >> (8u * (end % 4u))) | ((high << 1u) << (31u - 8u * (end % 4u)));
}

// Proves to the host that this workgroup ran to its end. The whole workgroup calls it, as its last act.
fn report_finished() {
    workgroupBarrier();
    if team == 0u && member == 0u {
        atomicAdd(&sums.finished, job.token);
    }
}
