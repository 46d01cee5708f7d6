// Reads the rANS stream of a lane's strip. The scalar twin is `StripReader` in src/codec/learned/stream.rs.
// #use mixture.wgsl
// #use BITS, STRIPS

@group(0) @binding(1) var<storage, read> coded: array<u32>;

var<private> state: u32;
// The stream goes on at this half of `coded`, and ends before `end_half`.
var<private> next_half: u32;
var<private> end_half: u32;
// This is the word that holds the next half. It is loaded long before it is needed.
var<private> next_word: u32;

fn refill() {
    if state < 0x10000u && next_half < end_half {
        state = (state << 16u) | ((next_word >> (next_half % 2u * 16u)) & 0xffffu);
        next_half++;
        next_word = coded[next_half / 2u];
    }
}

// Opens a strip of the patch whose index entry starts at this word, and tells whether the patch has room for its strips.
fn open_strip(entry: u32, strip: u32) -> bool {
    let start = coded[entry];
    let lengths = vec3(coded[start] & 0xffffu, coded[start] >> 16u, coded[start + 1u] & 0xffffu);
    let starts = 2u * start + STRIPS - 1u + vec4(0u, lengths.x, lengths.x + lengths.y, dot(lengths, vec3(1u)));
    let ends = vec4(starts.yzw, 2u * coded[entry + 1u]);
    let is_sound = starts.w <= ends.w;
    let is_own = vec4<u32>(vec4(0u, 1u, 2u, 3u) == vec4(strip)) * u32(is_sound);
    next_half = dot(starts, is_own);
    end_half = dot(ends, is_own);
    next_word = coded[next_half / 2u];
    refill();
    refill();
    refill();
    return is_sound;
}

fn has_ended() -> bool {
    return state == 0u && next_half == end_half;
}

// Takes one step of a binary search. `found` holds a byte, its first slot, and the first slot of the next candidate.
fn narrow(slots: ByteSlots, found: vec3<u32>, step: u32) -> vec3<u32> {
    let middle = slot_within(slots, found.x + step);
    return select(vec3(found.xy, middle), vec3(found.x + step, middle, found.z), middle <= (state & 0xffffu));
}

// Searches 16 steps of `unit` from `found.x` on. It is written out, because llvmpipe ends all loops after 65535 iterations
// together. Its callers loop, because each further copy would take FXC a second.
fn search(slots: ByteSlots, found: vec3<u32>, unit: u32) -> vec3<u32> {
    return narrow(slots, narrow(slots, narrow(slots, narrow(slots, found, 8u * unit), 4u * unit), 2u * unit), unit);
}

const NOTHING_FOUND = vec3(0u, 0u, 0x10000u);

fn take(found: vec3<u32>) -> u32 {
    state = (found.z - found.y) * (state >> 16u) + (state & 0xffffu) - found.y;
    refill();
    return found.x;
}

// The first turn searches around a guess. Only if that fails do two more search all values.
fn take_narrow_sample(mixture: Mixture) -> u32 {
    let start = u32(clamp(likely_sample(mixture, state & 0xffffu), 7, 247) - 7);
    var found = vec3(start, NOTHING_FOUND.yz);
    // Mesa 22.3's OpenGL compiler gives wrong results if the loop's bound is part of the `if` below.
    for (var turn = 0u; turn < 3u; turn++) {
        found = search(high_byte(mixture), found, select(1u, 16u, turn == 1u));
        // At either end of the 16 values, the sample may lie beyond them.
        let is_at_end = (found.x == start && start > 0u) || (found.x == start + 15u && start < 240u);
        if turn == 0u && !is_at_end {
            break;
        }
        found = select(found, NOTHING_FOUND, turn == 0u);
    }
    return take(found);
}

// Each byte takes two turns.
fn take_wide_sample(mixture: Mixture) -> u32 {
    var slots = high_byte(mixture);
    var found = NOTHING_FOUND;
    var high = 0u;
    for (var turn = 0u; turn < 4u; turn++) {
        if turn == 2u {
            high = take(found);
            slots = low_byte(mixture, high);
            found = NOTHING_FOUND;
        }
        found = search(slots, found, select(1u, 16u, turn % 2u == 0u));
    }
    return 256u * high + take(found);
}

fn take_sample(mixture: Mixture) -> u32 {
    if BITS == 8u {
        return take_narrow_sample(mixture);
    }
    return take_wide_sample(mixture);
}
