// Reads streams of bits, each byte's least significant first.
//
// Lanes read from unrelated places, so nearly every load from `coded` misses the cache in some
// lane, and all wait. So a reader loads 16 bytes long before it needs them, and then keeps them in
// a small ring in workgroup memory.

const RING_WORDS = 8u;
// Two rings for each lane. A ring ends with a copy of its first word, so a pair never wraps.
var<workgroup> rings: array<array<u32, WORKGROUP_LANES>, 2u * (RING_WORDS + 1u)>;

struct Reader {
    ring: u32,
    lane: u32,
    // The next bit's place in `coded`, modulo 2^32.
    bit: u32,
    // The first vector of `coded` that is not in the ring, and its content.
    next: u32,
    ahead: vec4<u32>,
}

fn coded_vector(at: u32) -> vec4<u32> {
    return vec4(coded[4u * at], coded[4u * at + 1u], coded[4u * at + 2u], coded[4u * at + 3u]);
}

// Makes the next 128 bits ready. No more than that may be taken between two calls.
fn refill(reader: ptr<private, Reader>) {
    let r = *reader;
    if i32(128u * r.next - r.bit) < 128 {
        let slot = r.ring + (r.next & 1u) * 4u;
        rings[slot][r.lane] = r.ahead.x;
        rings[slot + 1u][r.lane] = r.ahead.y;
        rings[slot + 2u][r.lane] = r.ahead.z;
        rings[slot + 3u][r.lane] = r.ahead.w;
        if (r.next & 1u) == 0u {
            rings[r.ring + RING_WORDS][r.lane] = r.ahead.x;
        }
        (*reader).next = r.next + 1u;
        (*reader).ahead = coded_vector(r.next + 1u);
    }
}

// Starts a reader at a byte of `coded`, on the lane's ring 0 or 1.
fn open(reader: ptr<private, Reader>, ring: u32, lane: u32, byte: u32) {
    *reader = Reader(ring * (RING_WORDS + 1u), lane, 8u * byte, byte / 16u, coded_vector(byte / 16u));
    refill(reader);
    refill(reader);
}

// The next 32 bits.
fn peek(reader: ptr<private, Reader>) -> u32 {
    let r = *reader;
    let slot = r.ring + (r.bit / 32u) % RING_WORDS;
    // Two shifts, as one by 32 is undefined in SPIR-V.
    return (rings[slot][r.lane] >> (r.bit & 31u)) | ((rings[slot + 1u][r.lane] << 1u) << (~r.bit & 31u));
}

// Takes a number of up to 31 bits.
fn take(reader: ptr<private, Reader>, bits: u32) -> u32 {
    let value = peek(reader) & ((1u << bits) - 1u);
    (*reader).bit += bits;
    return value;
}

// The zeros before the lowest one, counting no further than `most`, which is under 32.
fn low_zeros(bits: u32, most: u32) -> u32 {
    return firstTrailingBit(bits | (1u << most));
}

fn unzigzag(number: u32) -> u32 {
    return (number >> 1u) ^ (0u - (number & 1u));
}

// Whether the last bit taken lies in the byte before `end`.
fn ended_at(reader: ptr<private, Reader>, end: u32) -> bool {
    return 8u * end - (*reader).bit < 8u;
}
