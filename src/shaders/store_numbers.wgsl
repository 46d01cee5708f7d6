// Writes a line of numbers to a buffer, in which it may start and end at any byte. The part `kernel` says what a `Line`
// is, and gives the bits of its numbers with `number_at`, which may also be asked for a few beyond the line's end.
// #use kernel, TO_BITS

// The words are atomic, because one at a line's end can hold bytes of another line too.
@group(0) @binding(3) var<storage, read_write> pixels: array<atomic<u32>>;

// Gives the bytes of a line from byte `4 * word`.
fn line_word(line: Line, word: u32) -> u32 {
    if TO_BITS == 8u {
        let low = number_at(line, 4u * word).x | (number_at(line, 4u * word + 1u).x << 8u);
        let high = number_at(line, 4u * word + 2u).x | (number_at(line, 4u * word + 3u).x << 8u);
        return low | (high << 16u);
    } else if TO_BITS == 16u {
        return number_at(line, 2u * word).x | (number_at(line, 2u * word + 1u).x << 16u);
    } else if TO_BITS == 32u {
        return number_at(line, word).x;
    }
    let number = number_at(line, word / 2u);
    return select(number.x, number.y, word % 2u == 1u);
}

// A line takes `bytes` from byte `start`. This writes the word that is `word` words after the one in which it starts.
fn store_word(line: Line, start: u32, bytes: u32, word: u32) {
    let lead = start % 4u;
    var value = line_word(line, word);
    if lead != 0u {
        value = (value << (8u * lead)) | (line_word(line, max(word, 1u) - 1u) >> (32u - 8u * lead));
    }
    // The line owns the bytes of this word from `first` to `end`.
    let first = select(0u, lead, word == 0u);
    let end = min(lead + bytes - 4u * word, 4u);
    let at = start / 4u + word;
    if end - first == 4u {
        atomicStore(&pixels[at], value);
    } else {
        let mask = ((1u << (8u * (end - first))) - 1u) << (8u * first);
        atomicAnd(&pixels[at], ~mask);
        atomicOr(&pixels[at], value & mask);
    }
}
