// Hashes a stream's contexts as src/codec/pac/contexts.rs does. Each of a team's first eight members takes one.
// #use model.wgsl

fn context_hash(four: u32, older: u32) -> u32 {
    let last = four >> 24u;
    let word = streams[stream].current_word;
    var first = vec2(word ^ last, stream);
    var second = vec2(word ^ last, streams[stream].previous_word);
    var eighth = vec2(word, last);
    if job.stride != 0u {
        let above = byte_before(stream, job.stride);
        let both = byte_before(stream, job.sample_bytes) + above;
        let column = (stream * job.steps + now) % job.stride;
        first = vec2((both / 4u) | (last << 8u), column % job.sample_bytes);
        second = vec2(above, column);
        eighth = vec2(both - byte_before(stream, job.stride + job.sample_bytes), last);
    }
    // These selections keep the members together, where a switch would run them one after another.
    var key = select(first, second, member == 1u);
    key = select(key, vec2(four >> 16u, 0u), member == 2u);
    key = select(key, vec2(four, older >> 16u), member == 3u);
    key = select(key, vec2(four >> 8u, 0u), member == 4u);
    key = select(key, vec2(four >> 16u, stream), member == 5u);
    key = select(key, vec2(four, 0u), member == 6u);
    key = select(key, eighth, member == 7u);
    return mix_hash(mix_hash(mix_hash(member, 0u), key.x), key.y);
}

fn advance_words(byte: u32) {
    let word = streams[stream].current_word;
    let is_letter = (byte | 32u) - 97u < 26u || byte > 127u;
    if !is_letter && word != 0u {
        streams[stream].previous_word = word;
    }
    streams[stream].current_word = select(0u, mix_hash(word, byte | 32u), is_letter);
}
