//! Encodes whole blocks in the sparse coding. Four streams take a step in turn, so that their divisions overlap and
//! their states stay in registers.

use super::count::parts;
use crate::codec::rans::syntax::{
    BLOCK_ELEMENTS, LEAST_STATE, Model, Parts, SLOT_BITS, SLOTS, STREAM_ELEMENTS, STREAMS, SYMBOLS,
    Span, VECTOR_BYTES, write_block,
};

/// This is a power of two that exceeds the number of symbols.
const ENTRIES: usize = 512;
/// This is a power of two that exceeds a stream's length in halves, which is its state and at most five for
/// each element.
const HALVES: usize = 8 * STREAM_ELEMENTS;
/// With this scale a reciprocal divides any state exactly, and the product fits 64 bits.
const RECIPROCAL_BITS: u32 = 32 + SLOT_BITS;

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Entry {
    reciprocal: u64,
    /// A larger state must give up a half before it takes this symbol.
    largest_state: u32,
    start: u32,
    /// The other symbols have this many slots.
    other_slots: u32,
}

/// Each stream has [`HALVES`] of these, so that a 16-bit index needs no check of bounds.
type Halves = [u16; STREAMS * HALVES];

pub(crate) struct SparseEncoder<'a> {
    model: &'a Model,
    entries: [Entry; ENTRIES],
    halves: Box<Halves>,
}

/// A stream, which is written from its end.
#[derive(Clone, Copy)]
struct Writer {
    state: u32,
    /// Its next half goes to this index.
    at: u16,
}

impl Writer {
    fn new(stream: usize) -> Self {
        Self { state: LEAST_STATE, at: ((stream + 1) * HALVES - 1) as u16 }
    }

    #[inline(always)]
    fn put_half_if(&mut self, is_full: bool, halves: &mut Halves) {
        halves[usize::from(self.at)] = self.state as u16;
        self.at = self.at.wrapping_sub(is_full.into());
        self.state = std::hint::select_unpredictable(is_full, self.state >> 16, self.state);
    }

    #[inline(always)]
    fn symbol(&mut self, entry: &Entry, halves: &mut Halves) {
        self.put_half_if(self.state > entry.largest_state, halves);
        let quotient = ((u64::from(self.state) * entry.reciprocal) >> RECIPROCAL_BITS) as u32;
        self.state += quotient * entry.other_slots + entry.start;
    }

    /// `count` is 0 to 16.
    #[inline(always)]
    fn bits(&mut self, value: u32, count: u32, halves: &mut Halves) {
        self.put_half_if(u64::from(self.state) >> (32 - count) != 0, halves);
        self.state = self.state << count | value & ((1 << count) - 1);
    }
}

impl<'a> SparseEncoder<'a> {
    pub fn new(model: &'a Model) -> Self {
        const { assert!(SYMBOLS <= ENTRIES) };
        let mut entries = [Entry::default(); ENTRIES];
        for (symbol, Span { start, frequency }) in model.table() {
            entries[symbol] = Entry {
                reciprocal: (1u64 << RECIPROCAL_BITS).div_ceil(frequency.into()),
                largest_state: (frequency << (32 - SLOT_BITS)).wrapping_sub(1),
                start,
                other_slots: SLOTS - frequency,
            };
        }
        Self { model, entries, halves: bytemuck::zeroed_box() }
    }

    /// Appends a block without its checksum.
    pub fn block<const SIZE: usize>(&mut self, raw: &[u8], output: &mut Vec<u8>) {
        const TOGETHER: usize = 4;
        let (elements, per_vector) =
            (&raw.as_chunks::<SIZE>().0[..BLOCK_ELEMENTS], VECTOR_BYTES / SIZE);
        let mut starts = [0; STREAMS];
        for first in (0..STREAMS).step_by(TOGETHER) {
            let mut writers: [_; TOGETHER] =
                std::array::from_fn(|number| Writer::new(first + number));
            for vectors in elements.chunks_exact(STREAMS * per_vector).rev() {
                let vectors = &vectors[first * per_vector..][..TOGETHER * per_vector];
                for place in (0..per_vector).rev() {
                    for (number, writer) in writers.iter_mut().enumerate() {
                        self.put(writer, &vectors[number * per_vector + place]);
                    }
                }
            }
            for (start, mut writer) in starts[first..].iter_mut().zip(writers) {
                writer.put_half_if(true, &mut self.halves);
                writer.put_half_if(true, &mut self.halves);
                *start = usize::from(writer.at) + 1;
            }
        }
        let streams =
            std::array::from_fn(|stream| &self.halves[starts[stream]..(stream + 1) * HALVES]);
        write_block(&[], streams, output);
    }

    #[inline(always)]
    fn put<const SIZE: usize>(&mut self, writer: &mut Writer, element: &[u8; SIZE]) {
        let Self { model, entries, halves } = self;
        let (Parts { symbol, mantissa }, zero) = parts(element);
        let width = std::hint::select_unpredictable(zero.is_some(), 0, model.width);
        for at in (0..model.width.div_ceil(16)).rev().map(|piece| 16 * piece) {
            writer.bits(
                (mantissa >> (model.shift + at)) as u32,
                width.saturating_sub(at).min(16),
                halves,
            );
        }
        writer.symbol(&entries[zero.unwrap_or(symbol.into())], halves);
    }
}
