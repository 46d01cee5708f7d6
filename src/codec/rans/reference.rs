//! The scalar rANS coder, which takes an element at a time. Every faster one must equal it.

use crate::codec::array::DType;
use crate::codec::rans::syntax::{
    Block, CodedArray, Coding, Counts, LEAST_STATE, Model, Parts, SLOT_BITS, SLOTS, STREAMS, Span,
    VECTOR_BYTES, ZERO, join, split, write_block,
};
use crate::error::{Error, Result};

/// A block's elements, with zeros up to a whole vector.
fn elements(dtype: DType, raw: &[u8]) -> Vec<u64> {
    let mut padded = raw.to_vec();
    padded.resize(raw.len().next_multiple_of(VECTOR_BYTES), 0);
    let value = |bytes: &[u8]| bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
    padded.chunks(dtype.bytes()).map(value).collect()
}

fn stream_of(dtype: DType, element: usize) -> usize {
    element * dtype.bytes() / VECTOR_BYTES % STREAMS
}

/// Gives the special symbol of +0 or -0, if the element is a float's zero.
fn zero_symbol(dtype: DType, element: u64) -> Option<usize> {
    let sign = 1 << (8 * dtype.bytes() - 1);
    (dtype.bytes() > 1 && element & !sign == 0).then_some(ZERO + usize::from(element == sign))
}

/// Cuts a field into parts of at most 16 bits, the most that a stream gives at once. Each is its first bit and
/// its width.
fn field_parts(width: u32) -> impl DoubleEndedIterator<Item = (u32, u32)> {
    (0..width).step_by(16).map(move |at| (at, (width - at).min(16)))
}

pub(crate) fn count(dtype: DType, raw: &[u8]) -> Counts {
    let mut counts = Counts::NONE;
    for element in elements(dtype, raw) {
        let Parts { symbol, mantissa } = split(dtype.bytes(), element);
        let zero = zero_symbol(dtype, element);
        counts.symbols[zero.unwrap_or(symbol.into())] += 1;
        counts.mantissas |= if zero.is_none() { mantissa } else { 0 };
    }
    counts
}

/// Encodes one stream. rANS works like a stack, so this takes the elements in reverse order.
struct Writer {
    state: u32,
    halves: Vec<u16>,
}

impl Writer {
    fn put_half(&mut self) {
        self.halves.push(self.state as u16);
        self.state >>= 16;
    }

    fn symbol(&mut self, Span { start, frequency }: Span) {
        if self.state >> (32 - SLOT_BITS) >= frequency {
            self.put_half();
        }
        self.state = self.state / frequency * SLOTS + self.state % frequency + start;
    }

    fn bits(&mut self, value: u32, count: u32) {
        if self.state >> (32 - count) != 0 {
            self.put_half();
        }
        self.state = self.state << count | value & ((1 << count) - 1);
    }
}

/// Appends a block without its checksum.
pub(crate) fn encode_block(model: &Model, raw: &[u8], output: &mut Vec<u8>) {
    let (dtype, width) = (model.dtype, model.width as usize);
    let mut fields = vec![0; 4 * model.field_words(raw.len().div_ceil(VECTOR_BYTES))];
    let mut writers = [(); STREAMS].map(|()| Writer { state: LEAST_STATE, halves: Vec::new() });
    for (number, element) in elements(dtype, raw).into_iter().enumerate().rev() {
        let writer = &mut writers[stream_of(dtype, number)];
        let Parts { symbol, mantissa } = split(dtype.bytes(), element);
        let field = mantissa >> model.shift;
        let zero = zero_symbol(dtype, element).filter(|_| model.coding == Coding::Sparse);
        if model.coding == Coding::Split {
            for (bit, at) in (number * width..).take(width).enumerate() {
                fields[at / 8] |= ((field >> bit & 1) as u8) << (at % 8);
            }
        } else if zero.is_none() {
            for (at, bits) in field_parts(model.width).rev() {
                writer.bits((field >> at) as u32, bits);
            }
        }
        writer.symbol(model.spans[zero.unwrap_or(symbol.into())]);
    }
    for writer in &mut writers {
        writer.put_half();
        writer.put_half();
        writer.halves.reverse();
    }
    write_block(&fields, writers.each_ref().map(|writer| &writer.halves[..]), output);
}

struct Reader {
    state: u32,
    halves: std::vec::IntoIter<u32>,
}

impl Reader {
    fn new(block: &Block, stream: usize) -> Option<Self> {
        let halves = block.words(stream).flat_map(|word| [word & 0xffff, word >> 16]);
        let mut halves = halves.skip(block.lengths[stream] % 2).collect::<Vec<_>>().into_iter();
        let state = halves.next()? << 16 | halves.next()?;
        if state < LEAST_STATE { None } else { Some(Self { state, halves }) }
    }

    fn refill(&mut self) -> Option<()> {
        if self.state < LEAST_STATE {
            self.state = self.state << 16 | self.halves.next()?;
        }
        Some(())
    }

    fn symbol(&mut self, model: &Model, symbol_at: &[u16]) -> Option<usize> {
        let slot = self.state % SLOTS;
        let symbol = usize::from(symbol_at[slot as usize]);
        let Span { start, frequency } = model.spans[symbol];
        self.state = frequency * (self.state / SLOTS) + slot - start;
        self.refill()?;
        Some(symbol)
    }

    fn bits(&mut self, count: u32) -> Option<u64> {
        let value = self.state & ((1 << count) - 1);
        self.state >>= count;
        self.refill()?;
        Some(value.into())
    }
}

/// Verifies a block, and decodes it into `raw`, which has its length.
pub(crate) fn decode_block(coded: &CodedArray, block: usize, raw: &mut [u8]) -> Result<()> {
    let bytes = coded.block(block)?;
    if coded.model.coding == Coding::Stored {
        raw.copy_from_slice(&bytes[..raw.len()]);
        return Ok(());
    }
    decode_streams(&coded.model, bytes, raw).ok_or_else(|| Error::damaged_block(block))
}

fn decode_streams(model: &Model, bytes: &[u8], raw: &mut [u8]) -> Option<()> {
    let (size, width) = (model.dtype.bytes(), model.width as usize);
    let vectors = raw.len().div_ceil(VECTOR_BYTES);
    let block = Block::parse(model, vectors, bytes)?;
    let readers = (0..STREAMS).map(|stream| Reader::new(&block, stream));
    let mut readers = readers.collect::<Option<Vec<_>>>()?;
    let slots_of = |(symbol, span): (usize, Span)| vec![symbol as u16; span.frequency as usize];
    let symbol_at: Vec<_> = model.table().flat_map(slots_of).collect();

    for number in 0..vectors * VECTOR_BYTES / size {
        let reader = &mut readers[stream_of(model.dtype, number)];
        let symbol = reader.symbol(model, &symbol_at)?;
        let mut field = 0;
        if model.coding == Coding::Split {
            for (bit, at) in (number * width..).take(width).enumerate() {
                field |= u64::from(block.fields[at / 8] >> (at % 8) & 1) << bit;
            }
        } else if symbol < ZERO {
            for (at, bits) in field_parts(model.width) {
                field |= reader.bits(bits)? << at;
            }
        }
        let element = match symbol {
            ZERO.. => ((symbol - ZERO) as u64) << (8 * size - 1),
            _ => join(size, Parts { symbol: symbol as u8, mantissa: field << model.shift }),
        };
        if let Some(bytes) = raw.get_mut(number * size..(number + 1) * size) {
            bytes.copy_from_slice(&element.to_le_bytes()[..size]);
        }
    }
    let is_spent = |reader: &Reader| reader.state == LEAST_STATE && reader.halves.len() == 0;
    if readers.iter().all(is_spent) { Some(()) } else { None }
}
