//! Encodes several whole blocks at once in the split coding, a stream in each lane.
//!
//! Vectors cannot look up or store at a place of each lane's own. So a *tile* of steps has three passes: a scalar one
//! looks up the symbols, vectors take the steps, and a scalar one stores the halves that they gave.

use super::count::{find_symbols, parts};
use crate::codec::payload::Pieces;
use crate::codec::rans::syntax::{
    BLOCK_ELEMENTS, LEAST_STATE, Model, SLOT_BITS, SLOTS, STREAM_ELEMENTS, STREAMS, VECTOR_BYTES,
    ZERO, write_block,
};
use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8, u8x32, u16x16, u32x8};

/// This many blocks are encoded together, which gives enough streams to hide the time of a division.
const BLOCKS: usize = 4;
const TILE_STEPS: usize = 64;
/// Each stream has room for this many halves. It needs its state, at most 12 bits for each symbol, and a spare half.
/// The number is no power of two, so that the streams do not compete for one set of the cache.
const STREAM_HALVES: usize = STREAM_ELEMENTS - 32;
/// All streams have fewer halves than this. It is a power of two, which turns a check of bounds into a mask.
const HALVES: usize = BLOCKS * STREAMS * STREAM_ELEMENTS;

type PerStream = [u32; STREAMS];

/// The streams of one block, which are written from their ends.
#[derive(Clone, Copy)]
struct Writers<S: Simd> {
    states: u32x8<S>,
    /// This has the last two halves, with the latest in its low half. That one lies at the index `at`.
    recent: u32x8<S>,
    at: u32x8<S>,
}

impl<S: Simd> Writers<S> {
    /// Each entry has a symbol's frequency in its low half, and its first table slot in its high half.
    #[inline(always)]
    fn put_symbols(&mut self, entries: u32x8<S>) {
        let frequencies = entries & 0xffff;
        let is_full =
            (self.states >> (32 - SLOT_BITS)).cast_signed().simd_ge(frequencies.cast_signed());
        self.recent = is_full.select(self.recent << 16u32 | self.states & 0xffff, self.recent);
        self.at = is_full.select(self.at - 1, self.at);
        let states = is_full.select(self.states >> 16u32, self.states);
        // A quotient is below 2^21, so rounding moves it by less than a half. Less another half, it is right or one
        // too small, and the remainder tells which. So the result does not depend on how floats round.
        let estimates =
            f32x8::float_from(states) / f32x8::float_from(frequencies.cast_signed()) - 0.5;
        let quotients = i32x8::truncate_from(estimates).cast_unsigned();
        let remainders = states - quotients * frequencies;
        let is_short = remainders.cast_signed().simd_ge(frequencies.cast_signed());
        let slots = is_short.select(remainders - frequencies + SLOTS, remainders);
        self.states = (quotients << SLOT_BITS) + slots + (entries >> 16u32);
    }
}

/// Memory that a thread uses for one run of blocks after another.
pub(crate) struct Lanes {
    symbols: Box<[[u8; BLOCK_ELEMENTS]; BLOCKS]>,
    halves: Box<[u16]>,
    fields: Vec<u8>,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            symbols: bytemuck::zeroed_box(),
            halves: vec![0; HALVES + 1].into(),
            fields: Vec::new(),
        }
    }
}

/// Gives the index after a stream's last half.
fn end_of(block: usize, stream: usize) -> usize {
    (block * STREAMS + stream + 1) * STREAM_HALVES - 1
}

impl Lanes {
    /// Appends a piece for each whole block in `raw`, without its checksum.
    #[inline(always)]
    pub fn encode<S: Simd, const SIZE: usize>(
        &mut self,
        simd: S,
        model: &Model,
        raw: &[u8],
        pieces: &mut Pieces,
    ) {
        // Lanes that have no block take whatever symbols are left, so every symbol needs an entry.
        let mut table = [SLOTS; ZERO];
        for (symbol, span) in model.table() {
            table[symbol] = span.frequency | span.start << 16;
        }
        let field_bytes = 4 * model.field_words(BLOCK_ELEMENTS * SIZE / VECTOR_BYTES);
        self.fields.resize(field_bytes + 8, 0);
        for elements in raw.as_chunks::<SIZE>().0.chunks(BLOCKS * BLOCK_ELEMENTS) {
            find_symbols(elements, self.symbols.as_flattened_mut());
            let starts = self.code_streams::<S, SIZE>(simd, &table);
            for (block, elements) in elements.chunks_exact(BLOCK_ELEMENTS).enumerate() {
                if field_bytes > 0 {
                    pack_fields(simd, model, elements, &mut self.fields);
                }
                let halves = |stream: usize| {
                    &self.halves[starts[block][stream] as usize..end_of(block, stream)]
                };
                pieces.push(|piece| {
                    write_block(&self.fields[..field_bytes], std::array::from_fn(halves), piece)
                });
            }
        }
    }

    /// Encodes `symbols` into `halves`, and gives the index at which each stream starts.
    #[inline(always)]
    fn code_streams<S: Simd, const SIZE: usize>(
        &mut self,
        simd: S,
        table: &[u32; ZERO],
    ) -> [PerStream; BLOCKS] {
        let (halves, per_vector) = (&mut self.halves[..=HALVES], VECTOR_BYTES / SIZE);
        let mut store = |at: u32, two: u32| {
            halves[at as usize % HALVES..][..2].copy_from_slice(&[two as u16, (two >> 16) as u16]);
        };
        let states = u32x8::splat(simd, LEAST_STATE);
        let mut all_writers = [Writers { states, recent: states, at: states }; BLOCKS];
        for (block, writers) in all_writers.iter_mut().enumerate() {
            writers.at = u32x8::from_fn(simd, |stream| end_of(block, stream) as u32);
        }
        let mut entries = [[PerStream::default(); TILE_STEPS]; BLOCKS];
        let mut written = [[[PerStream::default(); 2]; BLOCKS]; TILE_STEPS / 2];
        for tile in (0..STREAM_ELEMENTS / TILE_STEPS).rev() {
            for (entries, symbols) in entries.iter_mut().zip(&*self.symbols) {
                let symbols = &symbols.as_chunks::<{ TILE_STEPS * STREAMS }>().0[tile];
                for (steps, vectors) in entries
                    .chunks_exact_mut(per_vector)
                    .zip(symbols.chunks_exact(STREAMS * per_vector))
                {
                    for (place, step) in steps.iter_mut().enumerate() {
                        for (stream, entry) in step.iter_mut().enumerate() {
                            *entry = table[usize::from(vectors[stream * per_vector + place])];
                        }
                    }
                }
            }
            // A step gives at most one half, so `recent` is noted after every second step.
            for (pair, written) in (0..TILE_STEPS / 2).rev().zip(&mut written) {
                for step in [2 * pair + 1, 2 * pair] {
                    for (writers, entries) in all_writers.iter_mut().zip(&entries) {
                        writers.put_symbols(u32x8::simd_from(simd, entries[step]));
                    }
                }
                for (written, writers) in written.iter_mut().zip(&all_writers) {
                    *written = [writers.at.into(), writers.recent.into()];
                }
            }
            for [at, recent] in written.as_flattened() {
                (0..STREAMS).for_each(|stream| store(at[stream], recent[stream]));
            }
        }
        let mut starts = [PerStream::default(); BLOCKS];
        for (starts, writers) in starts.iter_mut().zip(all_writers) {
            *starts = (writers.at - 2).into();
            (0..STREAMS)
                .for_each(|stream| store(starts[stream], writers.states[stream].rotate_left(16)));
        }
        starts
    }
}

/// `fields` has 8 bytes to spare.
#[inline(always)]
fn pack_fields<S: Simd, const SIZE: usize>(
    simd: S,
    model: &Model,
    elements: &[[u8; SIZE]],
    fields: &mut [u8],
) {
    if SIZE == 2 && model.width == 8 {
        for (fields, bytes) in
            fields.chunks_exact_mut(32).zip(elements.as_flattened().chunks_exact(64))
        {
            let [first, second]: [u16x16<S>; 2] = [
                u8x32::from_slice(simd, &bytes[..32]).bitcast(),
                u8x32::from_slice(simd, &bytes[32..]).bitcast(),
            ];
            (first & 0x7f | first >> 8u32 & 0x80)
                .narrow(second & 0x7f | second >> 8u32 & 0x80)
                .store_slice(fields);
        }
        return;
    }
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
