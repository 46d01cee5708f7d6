// Codes a stream's nibbles as src/codec/pac/range.rs does. All members of a team hold the same state, and the first stores it.
// #use model.wgsl, network.wgsl

struct RangeCoder {
    range: u32,
    // For a decoder, this is the distance from the start of the range to the code.
    distance: u32,
    // The range starts at this byte of the code.
    position: u32,
    // A decoder has the next four bytes of the code here, with the first on top. A byte never needs more.
    ahead: u32,
    // It is false for padding, and for a stream that is stored as it is.
    is_active: bool,
}

// Gives four bytes of the stream's code from this one on, with zeros past its end.
fn read_code(at: u32) -> u32 {
    let start = coded[2u * stream];
    let words = (coded[2u * stream + 1u] + 3u) / 4u;
    let high = select(0u, coded[select(0u, start + at / 4u, at / 4u < words)], at / 4u < words);
    let low = select(0u, coded[select(0u, start + at / 4u + 1u, at / 4u + 1u < words)], at / 4u + 1u < words);
    return (high << (8u * (at % 4u))) | ((low >> 1u) >> (31u - 8u * (at % 4u)));
}

// An encoder's code is one long number. This adds to its four bytes from `at` on, unless it has outgrown its room.
fn add_to_code(at: u32, amount: u32) {
    if at >= job.steps || amount == 0u {
        return;
    }
    let start = coded[2u * stream];
    let low = (amount << 1u) << (31u - 8u * (at % 4u));
    let low_sum = coded[start + at / 4u + 1u] + low;
    coded[start + at / 4u + 1u] = low_sum;
    var carried = (amount >> (8u * (at % 4u))) + u32(low_sum < low);
    for (var word = start + at / 4u; word >= start && carried != 0u; word--) {
        let sum = coded[word] + carried;
        coded[word] = sum;
        carried = u32(sum < carried);
    }
}

fn load_coder() -> RangeCoder {
    let is_active = coded[2u * stream] != 0u && stream * job.steps + now < job.bytes;
    let range = select(streams[stream].range, 0xffffffffu, now == 0u);
    var coder = RangeCoder(range, streams[stream].distance, streams[stream].position, 0u, is_active);
    if job.is_decoding != 0u {
        coder.ahead = read_code(coder.position + 4u);
        if now == 0u {
            coder.distance = read_code(0u);
        }
    }
    return coder;
}

// Codes a nibble, and gives it. `known` is what the padded block holds, which a decoder ignores if it has a code.
fn code_nibble(coder: ptr<function, RangeCoder>, factor: u32, known: u32) -> u32 {
    if !(*coder).is_active {
        return known;
    }
    let unit = (*coder).range >> 16u;
    // These are the nibble, the start of its part of the range, and that part's size.
    var chosen = vec3(0u);
    var start = 0u;
    // #unroll
    for (var nibble = 0u; nibble < 16u; nibble++) {
        let size = frequency_of(nibble, factor) * unit;
        let fits = select(nibble == known, start <= (*coder).distance, job.is_decoding != 0u);
        chosen = select(chosen, vec3(nibble, start, size), fits);
        start += size;
    }
    if job.is_decoding == 0u && member == 0u {
        add_to_code((*coder).position, chosen.y);
    }
    let shift = countLeadingZeros(chosen.z) & 24u;
    (*coder).range = chosen.z << shift;
    (*coder).distance = (((*coder).distance - chosen.y) << shift) | (((*coder).ahead >> 1u) >> (31u - shift));
    (*coder).ahead <<= shift;
    (*coder).position += shift / 8u;
    return chosen.x;
}

// After an encoder's last byte, this also ends the code and states its size.
fn store_coder(coder: RangeCoder) {
    streams[stream].range = coder.range;
    streams[stream].distance = coder.distance;
    streams[stream].position = coder.position;
    let is_last = now + 1u == job.steps || stream * job.steps + now + 1u == job.bytes;
    if job.is_decoding == 0u && coder.is_active && is_last {
        add_to_code(coder.position, 0xffffffu);
        coded[2u * stream + 1u] = coder.position + 1u;
    }
}
