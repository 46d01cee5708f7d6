//! Encodes whole blocks. The streams take a step in turn, so that their divisions overlap.

use crate::codec::rans::syntax::{
    BLOCK_ELEMENTS, Coding, Counts, LEAST_STATE, Model, Parts, SLOT_BITS, SLOTS, STREAM_ELEMENTS,
    STREAMS, SYMBOLS, VECTOR_BYTES, ZERO, split, write_block,
};

/// This is a power of two that exceeds the number of symbols.
const ENTRIES: usize = 512;
/// This is a power of two that exceeds a stream's length in halves, which is its state and at most five for
/// each element.
const HALVES: usize = 8 * STREAM_ELEMENTS;
/// With this scale a reciprocal divides any state exactly, and the product fits 64 bits.
const RECIPROCAL_BITS: u32 = 32 + SLOT_BITS;

/// Splits an element, and gives a float's zero its special symbol.
#[inline(always)]
fn parts<const SIZE: usize>(bytes: &[u8; SIZE]) -> (Parts, Option<usize>) {
    let mut wide = [0; 8];
    wide[..SIZE].copy_from_slice(bytes);
    let (element, sign) = (u64::from_le_bytes(wide), 8 * SIZE - 1);
    let is_zero = SIZE > 1 && element & !(1 << sign) == 0;
    (split(SIZE, element), is_zero.then_some(ZERO + (element >> sign) as usize))
}

pub(crate) fn count<const SIZE: usize>(block: &[u8]) -> Counts {
    // There are several tallies, so that a run of one symbol does not wait for its own stores.
    let (mut tallies, elements) = ([[0u16; ZERO]; 4], block.as_chunks::<SIZE>().0);
    for elements in elements.as_chunks::<4>().0 {
        for (tally, element) in tallies.iter_mut().zip(elements) {
            tally[usize::from(parts(element).0.symbol)] += 1;
        }
    }
    let mut counts = Counts::NONE;
    for (symbol, count) in counts.symbols[..ZERO].iter_mut().enumerate() {
        *count = tallies.iter().map(|tally| u64::from(tally[symbol])).sum();
    }
    if SIZE > 1 && counts.symbols[0] == 0 {
        counts.mantissas =
            elements.iter().fold(0, |mantissas, element| mantissas | parts(element).0.mantissa);
    } else if SIZE > 1 {
        let (mut zeros, mut negative_zeros) = (0, 0);
        for (Parts { mantissa, .. }, zero) in elements.iter().map(parts) {
            zeros += u64::from(zero.is_some());
            negative_zeros += u64::from(zero == Some(ZERO + 1));
            counts.mantissas |= std::hint::select_unpredictable(zero.is_some(), 0, mantissa);
        }
        counts.symbols[0] -= zeros;
        counts.symbols[ZERO..].copy_from_slice(&[zeros - negative_zeros, negative_zeros]);
    }
    counts
}

#[derive(Clone, Copy, Default)]
struct Entry {
    reciprocal: u64,
    start: u32,
    frequency: u32,
}

pub(crate) struct Encoder<'a> {
    model: &'a Model,
    entries: [Entry; ENTRIES],
    halves: Box<[[u16; HALVES]; STREAMS]>,
    fields: Vec<u8>,
}

/// A stream, which is written from its end.
struct Writer<'a> {
    state: u32,
    at: usize,
    halves: &'a mut [u16; HALVES],
}

impl Writer<'_> {
    #[inline(always)]
    fn put_half_if(&mut self, is_full: bool) {
        self.halves[self.at.wrapping_sub(1) % HALVES] = self.state as u16;
        self.at -= usize::from(is_full);
        self.state = std::hint::select_unpredictable(is_full, self.state >> 16, self.state);
    }

    #[inline(always)]
    fn symbol(&mut self, Entry { reciprocal, start, frequency }: Entry) {
        self.put_half_if(self.state >> (32 - SLOT_BITS) >= frequency);
        let quotient = ((u64::from(self.state) * reciprocal) >> RECIPROCAL_BITS) as u32;
        self.state += quotient * (SLOTS - frequency) + start;
    }

    /// `count` is 0 to 16.
    #[inline(always)]
    fn bits(&mut self, value: u32, count: u32) {
        self.put_half_if(u64::from(self.state) >> (32 - count) != 0);
        self.state = self.state << count | value & ((1 << count) - 1);
    }
}

impl<'a> Encoder<'a> {
    pub fn new(model: &'a Model) -> Self {
        const { assert!(SYMBOLS <= ENTRIES) };
        let mut entries = [Entry::default(); ENTRIES];
        for (symbol, span) in model.table() {
            let reciprocal = (1u64 << RECIPROCAL_BITS).div_ceil(span.frequency.into());
            entries[symbol] = Entry { reciprocal, start: span.start, frequency: span.frequency };
        }
        Self { model, entries, halves: bytemuck::zeroed_box(), fields: Vec::new() }
    }

    /// Appends a block without its checksum.
    pub fn block<const SIZE: usize>(&mut self, raw: &[u8], output: &mut Vec<u8>) {
        let Self { model, entries, halves, fields } = self;
        let elements = raw.as_chunks::<SIZE>().0;
        let mut writers =
            halves.each_mut().map(|halves| Writer { state: LEAST_STATE, at: HALVES, halves });
        if SIZE > 1 && model.coding == Coding::Sparse {
            in_reverse(elements, &mut writers, |writer, element| {
                let (Parts { symbol, mantissa }, zero) = parts(element);
                let width = std::hint::select_unpredictable(zero.is_some(), 0, model.width);
                for at in (0..model.width.div_ceil(16)).rev().map(|piece| 16 * piece) {
                    writer.bits(
                        (mantissa >> (model.shift + at)) as u32,
                        width.saturating_sub(at).min(16),
                    );
                }
                writer.symbol(entries[zero.unwrap_or(symbol.into())]);
            });
        } else {
            in_reverse(elements, &mut writers, |writer, element| {
                writer.symbol(entries[usize::from(parts(element).0.symbol)]);
            });
        }
        let field_bytes = 4 * model.field_words(raw.len() / VECTOR_BYTES);
        fields.resize(field_bytes + 8, 0);
        if field_bytes > 0 {
            pack_fields(model, elements, fields);
        }
        let streams = writers.map(|mut writer| {
            writer.put_half_if(true);
            writer.put_half_if(true);
            &writer.halves[writer.at..]
        });
        write_block(&fields[..field_bytes], streams, output);
    }
}

/// Gives each stream its elements, last first.
#[inline(always)]
fn in_reverse<const SIZE: usize>(
    elements: &[[u8; SIZE]],
    writers: &mut [Writer; STREAMS],
    put: impl Fn(&mut Writer, &[u8; SIZE]),
) {
    let per_vector = VECTOR_BYTES / SIZE;
    for vectors in elements[..BLOCK_ELEMENTS].chunks_exact(STREAMS * per_vector).rev() {
        for place in (0..per_vector).rev() {
            for (stream, writer) in writers.iter_mut().enumerate() {
                put(writer, &vectors[stream * per_vector + place]);
            }
        }
    }
}

/// `fields` has 8 bytes to spare.
fn pack_fields<const SIZE: usize>(model: &Model, elements: &[[u8; SIZE]], fields: &mut [u8]) {
    if model.width == model.dtype.mantissa_bits() {
        for (field, element) in fields.chunks_exact_mut((SIZE - 1).max(1)).zip(elements) {
            field.copy_from_slice(&parts(element).0.mantissa.to_le_bytes()[..field.len()]);
        }
        return;
    }
    let (mut pending, mut bit) = (0u64, 0);
    for element in elements {
        pending |= parts(element).0.mantissa >> model.shift << (bit % 8);
        fields[bit / 8..][..8].copy_from_slice(&pending.to_le_bytes());
        pending >>= (bit % 8 + model.width as usize) / 8 * 8;
        bit += model.width as usize;
    }
}
