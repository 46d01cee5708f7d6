// Reads an L3 array in place. The shader declares `var<storage, read> l3_coded: array<u32>`.
//
// An array is read as vectors of 16 bytes, with zeros after its last element. Block b has the
// L3_BLOCK_VECTORS vectors from b * L3_BLOCK_VECTORS on, which are 8,192 elements, and deals them in
// turn to its L3_STREAMS streams. One invocation reads a stream, from its start:
//
//     let coded = l3_open(at, lane, lanes);         // the whole workgroup, in uniform control flow
//     var stream = l3_start(coded, number);         // b * L3_STREAMS + s
//     while l3_has_next(&stream) {
//         let vector = l3_position(&stream);        // counted from the array's start
//         let words: vec4<u32> = l3_next(coded, &stream);
//     }
//     let is_valid = l3_ended_soundly(coded, &stream);
//
// `l3_element_count(coded)` gives the array's length, and `l3_stream_count(coded)` its streams; a later
// stream has no vectors. Every other name here is private, and may change.
//
// Several arrays may be open at once. Workgroup memory holds the table of the one that was opened last, so
// the others are read more slowly, with a search for each symbol.
//
// No checksum is verified here. Damage gives wrong vectors or none, and never more than a stream's. The
// functions load ahead, past the array's end too, so the shader needs wgpu's usual bounds checks.
// #use format.wgsl, table.wgsl
// #use array_access, l3_coded, L3_BLOCK_VECTORS, L3_ELEMENT_BYTES, L3_HEADER_WORDS, L3_LEAST_STATE, L3_SLOTS
// #use L3_SLOT_BITS, L3_SPARSE, L3_SPLIT, L3_STORED, L3_STREAMS, L3_SYMBOLS, L3_ZERO

// Its fields are private to this file.
struct L3Array {
    // The array's first word is at `at` for `l3_head`, and at `origin` for `l3_coded`.
    at: u32,
    origin: u32,
    // The array has this many words, and its index starts at word `index_at` of them.
    words: u32,
    index_at: u32,
    vectors: u32,
    coding: u32,
    shift: u32,
    width: u32,
    // It is 0, but a compiler cannot know that.
    nothing: u32,
}

// Its fields are private to this file.
struct L3Stream {
    array_at: u32,
    vector: u32,
    end: u32,
    state: u32,
    // These are the stream's next three words, and the number of halves of the first that are spent.
    low: u32,
    high: u32,
    ahead: u32,
    spent: u32,
    // The word after those is at `row_at` while that is below `rows_end`, and then at `tail_at`. Both
    // advance with every word.
    row_at: u32,
    rows_end: u32,
    tail_at: u32,
    tail_end: u32,
    // The block's fields, or its stored vectors, start at this word. Those of this stream's next vector start
    // at `field_bit` from there, and `fields` holds what has been loaded of them.
    fields_at: u32,
    field_bit: u32,
    fields: vec4<u32>,
    // These words were loaded only to bring later rows and fields into the cache.
    touched: vec2<u32>,
    is_valid: bool,
}

// Reads the header at word `at`.
fn l3_header(at: u32) -> L3Array {
    let widths = l3_head(at + 4u);
    let vectors = l3_ceil_div(l3_head(at + 2u), 16u / L3_ELEMENT_BYTES);
    let index_at = L3_HEADER_WORDS + min(widths >> 16u, L3_SYMBOLS) + 1u;
    let coding = l3_head(at + 1u) >> 16u;
    let width = (widths >> 8u) & 63u;
    return L3Array(at, at, l3_head(at + 5u), index_at, vectors, coding, widths & 63u, width, widths & 128u);
}

// Opens the array that starts at word `at`. `lane` is the invocation's
// `local_invocation_index`, and `lanes` the workgroup's size; 256 is the fastest.
fn l3_open(at: u32, lane: u32, lanes: u32) -> L3Array {
    let coded = l3_header(at);
    let table_at = at + L3_HEADER_WORDS;
    let entries = coded.index_at - L3_HEADER_WORDS - 1u;
    l3_table_owner = at;
    workgroupBarrier();
    if coded.coding != L3_STORED {
        let share = l3_ceil_div(L3_SLOTS, lanes);
        let first = lane * share;
        // This search finds the entry that holds the lane's first table slot.
        var number = 0u;
        for (var step = 256u; step > 0u; step /= 2u) {
            if number + step < entries && l3_head(table_at + number + step - 1u) >> 16u <= first {
                number += step;
            }
        }
        var start = select(l3_head(table_at + number - 1u) >> 16u, 0u, number == 0u);
        var entry = l3_head(table_at + number);
        for (var slot = first; slot < min(first + share, L3_SLOTS); slot++) {
            if slot >= entry >> 16u {
                start = entry >> 16u;
                number++;
                entry = l3_head(table_at + number);
            }
            l3_table[slot] = l3_slot_entry(entry, start, slot);
        }
    }
    workgroupBarrier();
    return coded;
}

fn l3_element_count(coded: L3Array) -> u32 {
    return l3_head(coded.at + 2u);
}

fn l3_block_count(coded: L3Array) -> u32 {
    return l3_ceil_div(coded.vectors, L3_BLOCK_VECTORS);
}

fn l3_stream_count(coded: L3Array) -> u32 {
    return l3_block_count(coded) * L3_STREAMS;
}

// Gives the word of the array at which a block starts. For the block after the last, it gives the array's
// end.
fn l3_block_start(coded: L3Array, block: u32) -> u32 {
    if block >= l3_block_count(coded) {
        return coded.words;
    }
    if coded.coding == L3_STORED {
        return coded.index_at + block * (4u * L3_BLOCK_VECTORS + 1u);
    }
    return l3_head(coded.at + coded.index_at + block);
}

// Tells whether a block lies in the array, and for the first block, whether it comes right after the index.
fn l3_is_placed(coded: L3Array, block: u32, start: u32, end: u32) -> bool {
    let first = coded.index_at + select(l3_block_count(coded), 0u, coded.coding == L3_STORED);
    return start < end && end <= coded.words && (block > 0u || start == first);
}

fn l3_start(coded: L3Array, number: u32) -> L3Stream {
    var stream: L3Stream;
    let block = number / L3_STREAMS;
    let own = number % L3_STREAMS;
    stream.array_at = coded.at;
    stream.is_valid = true;
    if block >= l3_block_count(coded) {
        return stream;
    }
    let start = l3_block_start(coded, block);
    let end = l3_block_start(coded, block + 1u);
    let at = coded.origin + start;
    let vectors = min(coded.vectors - block * L3_BLOCK_VECTORS, L3_BLOCK_VECTORS);
    stream.is_valid = l3_is_placed(coded, block, start, end);
    if coded.coding == L3_STORED {
        stream.fields_at = at + 4u * own;
    } else {
        let packed = vec4(l3_coded[at], l3_coded[at + 1u], l3_coded[at + 2u], l3_coded[at + 3u]);
        let even = ((packed & vec4(0xffffu)) + 1u) / 2u;
        let odd = ((packed >> vec4(16u)) + 1u) / 2u;
        let least = min(even, odd);
        let rows = min(min(least.x, least.y), min(least.z, least.w));
        let length = (packed[own / 2u] >> (own % 2u * 16u)) & 0xffffu;
        let before = vec4<u32>(vec4(0u, 2u, 4u, 6u) < vec4(own)) * (even - rows)
            + vec4<u32>(vec4(1u, 3u, 5u, 7u) < vec4(own)) * (odd - rows);
        let field_words = select(0u, l3_field_words(vectors, coded.width), coded.coding == L3_SPLIT);
        let words = L3_LENGTH_WORDS + field_words + dot(even + odd, vec4(1u)) + 1u;

        stream.fields_at = at + L3_LENGTH_WORDS;
        stream.field_bit = own * (16u / L3_ELEMENT_BYTES) * coded.width;
        stream.row_at = stream.fields_at + field_words + own;
        stream.rows_end = stream.fields_at + field_words + L3_STREAMS * rows;
        stream.tail_at = stream.rows_end + dot(before, vec4(1u)) - rows;
        stream.tail_end = stream.tail_at + (length + 1u) / 2u;
        l3_fetch(&stream);
        l3_fetch(&stream);
        l3_fetch(&stream);
        stream.spent = length % 2u;
        let halves = l3_peek(&stream);
        stream.state = (halves << 16u) | (halves >> 16u);
        l3_fetch(&stream);
        l3_load_fields(coded, &stream);
        stream.is_valid = stream.is_valid && words == end - start && length >= 2u
            && stream.state >= L3_LEAST_STATE;
    }
    if stream.is_valid {
        stream.vector = block * L3_BLOCK_VECTORS + own;
        stream.end = block * L3_BLOCK_VECTORS + vectors;
    }
    return stream;
}

fn l3_has_next(stream: ptr<function, L3Stream>) -> bool {
    return (*stream).vector < (*stream).end;
}

// Gives the number of the vector that `l3_next` will return.
fn l3_position(stream: ptr<function, L3Stream>) -> u32 {
    return (*stream).vector;
}

// Tells whether a stream that was read to its end kept to the format.
fn l3_ended_soundly(coded: L3Array, stream: ptr<function, L3Stream>) -> bool {
    let is_spent = (*stream).state == L3_LEAST_STATE && (*stream).spent == 0u
        && (*stream).tail_at == (*stream).tail_end + 3u;
    let has_no_words = (*stream).end == 0u || coded.coding == L3_STORED;
    return (*stream).is_valid && (is_spent || has_no_words);
}

fn l3_next(coded: L3Array, stream: ptr<function, L3Stream>) -> vec4<u32> {
    (*stream).vector += L3_STREAMS;
    if coded.coding == L3_STORED {
        let at = (*stream).fields_at;
        (*stream).fields_at += 4u * L3_STREAMS;
        return vec4(l3_coded[at], l3_coded[at + 1u], l3_coded[at + 2u], l3_coded[at + 3u]);
    }
    l3_touch(coded, stream);
    if L3_ELEMENT_BYTES == 1u {
        return vec4(l3_bytes(stream), l3_bytes(stream), l3_bytes(stream), l3_bytes(stream));
    }
    if coded.coding == L3_SPARSE {
        return vec4(l3_sparse_words(coded, stream), l3_sparse_words(coded, stream));
    }
    let fields = (*stream).fields;
    l3_load_fields(coded, stream);
    return vec4(l3_split_words(coded, stream, fields.xy), l3_split_words(coded, stream, fields.zw));
}

// A block's streams share out the loading of what comes soon, as a miss in the cache would stall every
// invocation that runs in step. The words are used only so that the loads are not dropped.
fn l3_touch(coded: L3Array, stream: ptr<function, L3Stream>) {
    let own = (*stream).vector % L3_STREAMS;
    if ((*stream).vector & L3_STREAMS) != 0u {
        (*stream).state |= ((*stream).touched.x | (*stream).touched.y) & coded.nothing;
        (*stream).touched.x = l3_coded[(*stream).row_at + L3_STREAMS * (3u + own)];
        if L3_ELEMENT_BYTES > 1u && coded.coding == L3_SPLIT {
            (*stream).touched.y = l3_coded[(*stream).fields_at + (*stream).field_bit / 32u + 16u + 8u * own];
        }
    }
}

fn l3_fetch(stream: ptr<function, L3Stream>) {
    (*stream).low = (*stream).high;
    (*stream).high = (*stream).ahead;
    let is_in_rows = (*stream).row_at < (*stream).rows_end;
    (*stream).ahead = l3_coded[select((*stream).tail_at, (*stream).row_at, is_in_rows)];
    (*stream).row_at += L3_STREAMS;
    (*stream).tail_at++;
}

// Gives the stream's next two halves of a word.
fn l3_peek(stream: ptr<function, L3Stream>) -> u32 {
    return select((*stream).low, ((*stream).low >> 16u) | ((*stream).high << 16u), (*stream).spent != 0u);
}

// Brings the rANS state back into its range with the first of `halves`, and gives those that remain.
fn l3_refill(stream: ptr<function, L3Stream>, halves: u32) -> u32 {
    let is_low = (*stream).state < L3_LEAST_STATE;
    (*stream).state = select((*stream).state, ((*stream).state << 16u) | (halves & 0xffffu), is_low);
    (*stream).spent += u32(is_low);
    return select(halves, halves >> 16u, is_low);
}

// Fetches another word if the first is spent. It must follow every one or two refills.
fn l3_advance(stream: ptr<function, L3Stream>) {
    if (*stream).spent >= 2u {
        (*stream).spent -= 2u;
        l3_fetch(stream);
    }
}

// Takes one rANS step, and gives the table slot's entry. A refill must follow.
fn l3_symbol(stream: ptr<function, L3Stream>) -> u32 {
    let entry = l3_entry((*stream).array_at, (*stream).state % L3_SLOTS);
    // `entry >> 9` is the place plus L3_SLOTS frequencies.
    (*stream).state = (entry >> 20u) * (((*stream).state >> L3_SLOT_BITS) - L3_SLOTS) + (entry >> 9u);
    return entry;
}

fn l3_two_symbols(stream: ptr<function, L3Stream>) -> vec2<u32> {
    let halves = l3_peek(stream);
    let first = l3_symbol(stream);
    let others = l3_refill(stream, halves);
    let second = l3_symbol(stream);
    l3_refill(stream, others);
    l3_advance(stream);
    return vec2(first, second) & vec2(255u);
}

fn l3_bytes(stream: ptr<function, L3Stream>) -> u32 {
    let low = l3_two_symbols(stream);
    let high = l3_two_symbols(stream);
    return low.x | (low.y << 8u) | (high.x << 16u) | (high.y << 24u);
}

// Gives the 32 bits of the block's fields that start at `bit`.
fn l3_field_bits(stream: ptr<function, L3Stream>, bit: u32) -> u32 {
    let at = (*stream).fields_at + bit / 32u;
    return l3_funnel(l3_coded[at], l3_coded[at + 1u], bit % 32u);
}

// Loads the next vector's fields, a vector before they are needed. Each word starts with the field of
// an element of 4 bytes, or those of two of 2 bytes; each two words with that of one of 8 bytes.
fn l3_load_fields(coded: L3Array, stream: ptr<function, L3Stream>) {
    let bit = (*stream).field_bit;
    let width = coded.width;
    if L3_ELEMENT_BYTES == 2u {
        let low = l3_field_bits(stream, bit);
        let high = l3_field_bits(stream, bit + 4u * width);
        (*stream).fields = vec4(low, low >> (2u * width), high, high >> (2u * width));
    } else if L3_ELEMENT_BYTES > 2u {
        let wide = vec4(0u, 32u, width, width + 32u);
        let bits = bit + select(vec4(0u, 1u, 2u, 3u) * width, wide, L3_ELEMENT_BYTES == 8u);
        (*stream).fields = vec4(
            l3_field_bits(stream, bits.x),
            l3_field_bits(stream, bits.y),
            l3_field_bits(stream, bits.z),
            l3_field_bits(stream, bits.w),
        );
    }
    (*stream).field_bit += L3_STREAMS * (16u / L3_ELEMENT_BYTES) * width;
}

// Makes an element of 8 bytes. Bits past the field's width are ignored.
fn l3_join_wide(coded: L3Array, symbol: u32, bits: vec2<u32>) -> vec2<u32> {
    let mask = l3_mask(coded.width % 32u);
    let field = bits & select(vec2(mask, 0u), vec2(~0u, mask), coded.width >= 32u);
    let shift = coded.shift % 32u;
    let shifted = vec2(field.x << shift, (field.y << shift) | ((field.x >> 1u) >> (31u - shift)));
    let mantissa = select(shifted, vec2(0u, shifted.x), coded.shift >= 32u);
    return vec2(mantissa.x, l3_join(symbol, mantissa.y));
}

// Decodes two elements of 2 bytes, and joins both at once.
fn l3_split_pair(coded: L3Array, stream: ptr<function, L3Stream>, fields: u32) -> u32 {
    let symbols = l3_two_symbols(stream);
    let spread = (fields & 0xffffu) | ((fields >> coded.width) << 16u);
    let mantissas = (spread & (l3_mask(coded.width) * 0x10001u)) << coded.shift;
    // The product moves each sign up by 8 bits.
    return mantissas + (mantissas & 0x800080u) * 255u + ((symbols.x | (symbols.y << 16u)) << 7u);
}

fn l3_split_words(coded: L3Array, stream: ptr<function, L3Stream>, fields: vec2<u32>) -> vec2<u32> {
    if L3_ELEMENT_BYTES == 2u {
        return vec2(l3_split_pair(coded, stream, fields.x), l3_split_pair(coded, stream, fields.y));
    }
    if L3_ELEMENT_BYTES == 4u {
        let symbols = l3_two_symbols(stream);
        let mantissas = (fields & vec2(l3_mask(coded.width))) << vec2(coded.shift);
        return vec2(l3_join(symbols.x, mantissas.x), l3_join(symbols.y, mantissas.y));
    }
    let symbol = l3_symbol(stream) & 255u;
    l3_refill(stream, l3_peek(stream));
    l3_advance(stream);
    return l3_join_wide(coded, symbol, fields);
}

// Takes the piece of a field from bit `at` on. A refill must follow.
fn l3_piece(stream: ptr<function, L3Stream>, width: u32, at: u32) -> u32 {
    let bits = min(max(width, at) - at, 16u);
    let piece = (*stream).state & l3_mask(bits);
    (*stream).state >>= bits;
    return piece;
}

// Decodes an element, and gives its low word, if it has two, and its top one.
fn l3_sparse_element(coded: L3Array, stream: ptr<function, L3Stream>) -> vec2<u32> {
    var halves = l3_peek(stream);
    let entry = l3_symbol(stream);
    let is_zero = (entry & L3_ZERO) != 0u;
    let width = select(coded.width, 0u, is_zero);
    halves = l3_refill(stream, halves);
    var field = vec2(l3_piece(stream, width, 0u), 0u);
    l3_refill(stream, halves);
    l3_advance(stream);
    if L3_ELEMENT_BYTES >= 4u {
        field.x |= l3_piece(stream, width, 16u) << 16u;
        halves = l3_refill(stream, l3_peek(stream));
        if L3_ELEMENT_BYTES == 8u {
            field.y = l3_piece(stream, width, 32u);
            l3_refill(stream, halves);
            l3_advance(stream);
            field.y |= l3_piece(stream, width, 48u) << 16u;
            l3_refill(stream, l3_peek(stream));
        }
        l3_advance(stream);
    }
    var element = vec2(0u, l3_join(entry & 255u, field.x << coded.shift));
    if L3_ELEMENT_BYTES == 8u {
        element = l3_join_wide(coded, entry & 255u, field);
    }
    return select(element, vec2(0u, (entry & 1u) << L3_SIGN), is_zero);
}

fn l3_sparse_word(coded: L3Array, stream: ptr<function, L3Stream>) -> u32 {
    var word = l3_sparse_element(coded, stream).y;
    if L3_ELEMENT_BYTES == 2u {
        word |= l3_sparse_element(coded, stream).y << 16u;
    }
    return word;
}

fn l3_sparse_words(coded: L3Array, stream: ptr<function, L3Stream>) -> vec2<u32> {
    if L3_ELEMENT_BYTES == 8u {
        return l3_sparse_element(coded, stream);
    }
    return vec2(l3_sparse_word(coded, stream), l3_sparse_word(coded, stream));
}
