//! Decodes several whole blocks at once, a stream in each lane.
//!
//! A step is a plain loop over the lanes. Its table look-ups are gathers, which portable vectors
//! lack, so it is left to the compiler to vectorise for each level.

use crate::codec::rans::syntax::{
    BLOCK_ELEMENTS, Block, CodedArray, Coding, LEAST_STATE, Model, Parts, SLOT_BITS, SLOTS,
    STREAM_ELEMENTS, STREAMS, VECTOR_BYTES, ZERO, join,
};
use crate::error::{Error, Result};
use fearless_simd::Simd;

/// This many blocks are decoded together, which gives enough streams to hide the time of a gather.
const BLOCKS: usize = 8;
const LANES: usize = BLOCKS * STREAMS;

/// Each table slot holds its symbol in bits 0 to 8, its place in the symbol's span in bits 9 to 19, and the
/// symbol's frequency above.
pub(crate) type Table = [u32; SLOTS as usize];

pub(crate) fn table(model: &Model) -> Table {
    let mut table = [0; SLOTS as usize];
    for (symbol, span) in model.table() {
        for place in 0..span.frequency {
            table[(span.start + place) as usize] =
                symbol as u32 | place << 9 | span.frequency << 20;
        }
    }
    table
}

type PerLane = [u32; LANES];

struct Readers<'a> {
    state: PerLane,
    /// The next half of each stream, as an index of `pairs`.
    at: PerLane,
    /// For each half of each stream, this holds that half and the next.
    pairs: &'a [u32],
}

impl Readers<'_> {
    /// Gives the next two halves. A damaged stream may read on into others; the check of its end finds that.
    #[inline(always)]
    fn peek(&self) -> PerLane {
        let last = u32::try_from(self.pairs.len() - 1).expect("a few blocks") & (u32::MAX >> 8);
        let pairs = &self.pairs[..=last as usize];
        let mut ahead = [0; LANES];
        for (ahead, at) in ahead.iter_mut().zip(self.at) {
            *ahead = pairs[(at & last) as usize];
        }
        ahead
    }

    #[inline(always)]
    fn refill(&mut self, lane: usize, state: u32, ahead: &mut PerLane) {
        let is_low = u32::from(state < LEAST_STATE);
        let low = is_low.wrapping_neg();
        self.state[lane] = state & !low | (state << 16 | ahead[lane] & 0xffff) & low;
        ahead[lane] = ahead[lane] & !low | ahead[lane] >> 16 & low;
        self.at[lane] = self.at[lane].wrapping_add(is_low);
    }

    /// Takes a symbol in each lane, and gives its entry of the table.
    #[inline(always)]
    fn symbols(&mut self, table: &Table, ahead: &mut PerLane) -> PerLane {
        let mut entries = [0; LANES];
        for (entry, state) in entries.iter_mut().zip(self.state) {
            *entry = table[(state % SLOTS) as usize];
        }
        for (lane, entry) in entries.into_iter().enumerate() {
            let scaled = (entry >> 20).wrapping_mul(self.state[lane] >> SLOT_BITS);
            self.refill(lane, scaled.wrapping_add((entry >> 9) % SLOTS), ahead);
        }
        entries
    }

    /// Takes `count` bits in the lanes whose symbol is not a zero's.
    #[inline(always)]
    fn bits(&mut self, count: u32, entries: &PerLane, ahead: &mut PerLane) -> PerLane {
        let mut values = [0; LANES];
        for (lane, value) in values.iter_mut().enumerate() {
            let (state, taken) = (self.state[lane], (entries[lane] >> 8 & 1).wrapping_sub(1));
            *value = state & ((1 << count) - 1);
            self.refill(lane, state & !taken | state >> count & taken, ahead);
        }
        values
    }
}

/// Memory that a thread uses for one run of blocks after another.
#[derive(Default)]
pub(crate) struct Lanes {
    pairs: Vec<u32>,
    /// Each word holds four symbols of one lane.
    words: Vec<PerLane>,
    /// A block's symbols, in the order of its elements.
    symbols: Vec<u8>,
}

impl Lanes {
    /// Verifies and decodes whole blocks, from block `first` on.
    #[inline(always)]
    pub fn decode<S: Simd, const SIZE: usize>(
        &mut self,
        _: S,
        coded: &CodedArray,
        table: &Table,
        first: usize,
        raw: &mut [u8],
    ) -> Result<()> {
        let (model, size) = (&coded.model, BLOCK_ELEMENTS * SIZE);
        for (raw, first) in raw.chunks_mut(BLOCKS * size).zip((first..).step_by(BLOCKS)) {
            let count = raw.len() / size;
            let parse = |block| Block::parse(model, size / VECTOR_BYTES, coded.block(block).ok()?);
            let blocks: Vec<_> = (first..first + count).map_while(parse).collect();
            let (mut readers, ends) = start(&blocks, &mut self.pairs);
            let starts = readers.state;
            let next = coded.coded_bytes_of(first + BLOCKS..first + 2 * BLOCKS);
            if SIZE > 1 && model.coding == Coding::Sparse {
                sparse::<SIZE>(&mut readers, model, table, next, raw);
            } else {
                self.words.resize(STREAM_ELEMENTS / 4, [0; LANES]);
                self.symbols.resize(BLOCK_ELEMENTS, 0);
                symbols(&mut readers, table, &mut self.words, [next, raw]);
                for (number, (block, raw)) in blocks.iter().zip(raw.chunks_mut(size)).enumerate() {
                    if SIZE == 1 {
                        put_in_order::<SIZE>(&self.words, number, raw);
                    } else {
                        put_in_order::<SIZE>(&self.words, number, &mut self.symbols);
                        merge::<SIZE>(model, &self.symbols, block.fields, raw);
                    }
                }
            }
            let is_spent = |lane: usize| {
                starts[lane] >= LEAST_STATE
                    && (readers.state[lane], readers.at[lane]) == (LEAST_STATE, ends[lane])
            };
            let valid = (0..blocks.len() * STREAMS).take_while(|&lane| is_spent(lane)).count();
            if valid / STREAMS < count {
                return Err(Error::damaged_block(first + valid / STREAMS));
            }
        }
        Ok(())
    }
}

/// Lays the streams end to end, and gives where each ends.
#[inline(always)]
fn start<'a>(blocks: &[Block], pairs: &'a mut Vec<u32>) -> (Readers<'a>, PerLane) {
    let halves: usize =
        blocks.iter().flat_map(|block| block.lengths).map(|length| length + 1).sum();
    // The length is a power of two, so that a mask keeps an index within it.
    pairs.resize(pairs.len().max(halves.next_power_of_two()), 0);
    let (mut state, mut at, mut ends) = ([0; LANES], [0; LANES], [0; LANES]);
    let mut end = 0;
    for lane in 0..blocks.len() * STREAMS {
        let (block, stream) = (&blocks[lane / STREAMS], lane % STREAMS);
        let (length, first) = (block.lengths[stream], end);
        end += length.next_multiple_of(2);
        let own = pairs[first..end].as_chunks_mut::<2>().0;
        block.words(stream).enumerate().for_each(|(at, word)| own[at][0] = word);
        for at in 0..own.len() {
            own[at][1] = own[at][0] >> 16 | own.get(at + 1).map_or(0, |next| next[0] << 16);
        }
        state[lane] = pairs[end - length].rotate_left(16);
        (at[lane], ends[lane]) = ((end - length + 2) as u32, end as u32);
    }
    (Readers { state, at, pairs }, ends)
}

/// Asks for one of `parts` equal parts of some memory to be brought into the cache. The steps wait for
/// gathers and not for memory, so they hide the time that the next input and the output take.
#[inline(always)]
fn prefetch(bytes: &[u8], part: usize, parts: usize) {
    let lines = bytes.len().div_ceil(64 * parts);
    for byte in bytes.iter().step_by(64).skip(part * lines).take(lines) {
        crate::codec::simd::prefetch_line(byte, false);
    }
}

#[inline(always)]
fn symbols(readers: &mut Readers, table: &Table, words: &mut [PerLane], wanted: [&[u8]; 2]) {
    for (step, words) in words.iter_mut().enumerate() {
        prefetch(wanted[0], step, STREAM_ELEMENTS / 4);
        prefetch(wanted[1], step, STREAM_ELEMENTS / 4);
        let mut packed = [0; LANES];
        for _ in 0..2 {
            let mut ahead = readers.peek();
            for _ in 0..2 {
                for (word, entry) in packed.iter_mut().zip(readers.symbols(table, &mut ahead)) {
                    *word = *word >> 8 | entry << 24;
                }
            }
        }
        *words = packed;
    }
}

#[inline(always)]
fn put_in_order<const SIZE: usize>(words: &[PerLane], block: usize, symbols: &mut [u8]) {
    // A word holds a part of a vector's symbols, or those of two vectors.
    let (per_vector, per_turn) = (VECTOR_BYTES / SIZE, (VECTOR_BYTES / SIZE).max(4));
    let turns = symbols.chunks_exact_mut(STREAMS * per_turn).zip(words.chunks_exact(per_turn / 4));
    for (symbols, words) in turns {
        for (first, words) in words.iter().enumerate().map(|(number, words)| (4 * number, words)) {
            for (stream, word) in words.as_chunks::<STREAMS>().0[block].iter().enumerate() {
                for (piece, bytes) in word.to_le_bytes().chunks(per_vector.min(4)).enumerate() {
                    let at = (piece * STREAMS + stream) * per_vector + first;
                    symbols[at..at + bytes.len()].copy_from_slice(bytes);
                }
            }
        }
    }
}

/// At least 8 bytes follow the fields, as every stream has a word.
#[inline(always)]
fn merge<const SIZE: usize>(model: &Model, symbols: &[u8], fields: &[u8], raw: &mut [u8]) {
    let elements = raw.as_chunks_mut::<SIZE>().0.iter_mut().zip(symbols);
    let put = |element: &mut [u8; SIZE], symbol: u8, mantissa: u64| {
        element.copy_from_slice(&join(SIZE, Parts { symbol, mantissa }).to_le_bytes()[..SIZE]);
    };
    if SIZE <= 4 && model.width == model.dtype.mantissa_bits() {
        for ((element, &symbol), field) in elements.zip(fields.chunks_exact((SIZE - 1).max(1))) {
            put(
                element,
                symbol,
                field.iter().rfold(0, |mantissa, &byte| mantissa << 8 | u64::from(byte)),
            );
        }
    } else if SIZE == 4 && model.width == 8 {
        // bfloat16 values.
        for ((element, &symbol), &field) in elements.zip(fields) {
            put(element, symbol, u64::from(u32::from(field) << model.shift));
        }
    } else {
        let (width, mask) = (model.width as usize, (1 << model.width) - 1);
        for (number, (element, &symbol)) in elements.enumerate() {
            let bytes = fields[number * width / 8..].first_chunk().expect("8 bytes follow");
            let field = u64::from_le_bytes(*bytes) >> (number * width % 8) & mask;
            put(element, symbol, field << model.shift);
        }
    }
}

#[inline(always)]
fn sparse<const SIZE: usize>(
    readers: &mut Readers,
    model: &Model,
    table: &Table,
    next: &[u8],
    raw: &mut [u8],
) {
    let (raw, per_vector) = (raw.as_chunks_mut::<SIZE>().0, VECTOR_BYTES / SIZE);
    for step in 0..STREAM_ELEMENTS {
        prefetch(next, step, STREAM_ELEMENTS);
        let mut ahead = readers.peek();
        let entries = readers.symbols(table, &mut ahead);
        let mut elements = [0u64; LANES];
        for piece in 0..model.width.div_ceil(16) {
            if piece % 2 == 1 {
                ahead = readers.peek();
            }
            let values = readers.bits((model.width - 16 * piece).min(16), &entries, &mut ahead);
            for (mantissa, value) in elements.iter_mut().zip(values) {
                *mantissa |= u64::from(value) << (model.shift + 16 * piece);
            }
        }
        for (element, entry) in elements.iter_mut().zip(entries) {
            let other = join(SIZE, Parts { symbol: entry as u8, mantissa: *element });
            let zero = u64::from(entry & 1) << (8 * SIZE - 1);
            *element = std::hint::select_unpredictable(entry & ZERO as u32 != 0, zero, other);
        }
        let first = step / per_vector * per_vector * STREAMS + step % per_vector;
        for (raw, elements) in raw.chunks_mut(BLOCK_ELEMENTS).zip(elements.as_chunks::<STREAMS>().0)
        {
            for (stream, element) in elements.iter().enumerate() {
                raw[first + stream * per_vector].copy_from_slice(&element.to_le_bytes()[..SIZE]);
            }
        }
    }
}
