//! Takes one thread's streams through a step.
//!
//! A byte has four stages, each of which finds the addresses that the next one reads. So several streams are under way at
//! once, each a little behind the last, and the memory arrives while the others are computed.

use super::network::{Activations, Network, Window};
use super::sources::{Slot, Sources};
use super::{Parts, Writes, prefetch};
use crate::codec::pac::contexts::{CONTEXTS, History, Words, context_hashes, history_of};
use crate::codec::pac::counts::{is_copied, locate};
use crate::codec::pac::matches::{MATCHES, Match, ORDERS, entries_of, guessed_nibble, target_of};
use crate::codec::pac::network::{ROWS, Row, is_learner, state_of};
use crate::codec::pac::range::RangeCoder;
use crate::codec::pac::syntax::Shape;
use fearless_simd::prelude::*;
use fearless_simd::u8x32;

/// Each stage is this many streams behind the one before it.
const LAG: usize = 2;

#[derive(Clone, Default)]
pub(super) struct Stream {
    words: Words,
    matches: [Match; MATCHES],
    window: Window,
}

/// What all streams read during a step.
pub(super) struct Model<'a> {
    pub shape: Shape,
    pub parts: Parts,
    pub step: usize,
    pub plain: &'a [u8],
    pub slots: &'a [Slot],
    pub pointers: &'a [u32],
    pub network: &'a Network,
}

/// The streams of one thread, from the one with the number `first` on.
pub(super) struct Share<'a, 'b> {
    pub first: usize,
    pub streams: &'a mut [Stream],
    pub coders: &'a mut [RangeCoder<'b>],
    pub writes: &'a mut [Writes],
    pub gradients: &'a mut [Row; ROWS],
}

/// What one stage of a byte leaves for the next.
#[derive(Default)]
struct Pending {
    history: History,
    hashes: [u32; CONTEXTS],
    /// These belong to the nibble that is coded next.
    places: [u32; CONTEXTS],
    tags: [u16; CONTEXTS],
    candidates: [u32; MATCHES],
    guesses: [Option<u8>; MATCHES],
    activations: Activations,
}

impl Model<'_> {
    #[inline(always)]
    pub fn code<S: Simd>(&self, simd: S, share: Share) {
        let Share { first, streams, coders, writes, gradients } = share;
        let mut ring: [Pending; 4 * LAG] = Default::default();
        let mut sources = Sources::default();
        for turn in 0..streams.len() + 3 * LAG {
            let count = streams.len();
            let behind = |stage: usize| turn.checked_sub(stage * LAG).filter(|&own| own < count);
            if let Some(own) = behind(0) {
                self.hash(
                    first + own,
                    &streams[own],
                    &mut writes[own],
                    &mut ring[own % ring.len()],
                );
            }
            if let Some(own) = behind(1) {
                self.find_candidates(&streams[own], &writes[own], &mut ring[own % ring.len()]);
            }
            for half in 0..2 {
                let Some(own) = behind(2 + half) else { continue };
                let (stream, writes, pending) =
                    (&mut streams[own], &mut writes[own], &mut ring[own % ring.len()]);
                let high = (half == 1).then_some(usize::from(writes.byte));
                if high.is_none() {
                    self.find_matches(simd, stream, pending);
                    self.network.embed(
                        simd,
                        &pending.history,
                        &mut stream.window,
                        &mut pending.activations,
                    );
                }
                let nibbles = pending.guesses.map(|guess| guessed_nibble(guess, high));
                sources.find_slots(simd, self, &mut pending.places, pending.tags);
                sources.describe(simd, &stream.matches, nibbles);

                let state = state_of(self.step, high);
                let bounds =
                    self.network.predict(simd, (half, state), &sources, &mut pending.activations);
                let known = self.plain[(first + own) * self.shape.steps() + self.step]
                    >> (4 - 4 * half)
                    & 15;
                let nibble = coders[own].code(&bounds, known.into());
                writes.is_counted[half] = !is_copied(&stream.matches, nibbles, nibble);
                if writes.is_counted[half] {
                    writes.places[half] = pending.places;
                    sources.count(simd, pending.tags, nibble, &mut writes.slots[half]);
                }
                let learns = is_learner(&self.shape, first + own, self.step);
                if learns {
                    let activations = &mut pending.activations;
                    self.network.propagate(
                        simd,
                        (half, state),
                        &sources,
                        (&bounds, nibble),
                        activations,
                        gradients,
                    );
                }

                writes.byte = (high.unwrap_or(0) << 4 | nibble) as u8;
                if high.is_none() {
                    self.locate_slots(Some(nibble), pending);
                    continue;
                }
                if learns {
                    self.network.add_gradients(
                        simd,
                        &pending.history,
                        &stream.window,
                        &pending.activations,
                        gradients,
                    );
                }
                for (own, guess) in stream.matches.iter_mut().zip(pending.guesses) {
                    own.advance(&self.shape, guess == Some(writes.byte));
                }
                stream.words.advance(writes.byte);
            }
        }
    }

    #[inline(always)]
    fn hash(&self, number: usize, stream: &Stream, writes: &mut Writes, pending: &mut Pending) {
        let (shape, at) = (&self.shape, number * self.shape.steps() + self.step);
        for back in [0, size_of::<History>(), shape.stride.into()] {
            self.plain
                .get((at + 2 * shape.steps()).wrapping_sub(back))
                .inspect(|byte| prefetch(*byte));
        }
        pending.history = history_of(self.plain, at, self.step);
        writes.entries = entries_of(shape, number, &pending.history);
        for (own, entry) in stream.matches.iter().zip(writes.entries) {
            prefetch(&self.pointers[entry as usize]);
            prefetch(&self.plain[target_of(shape, own.pointer).0]);
        }
        pending.hashes =
            context_hashes(shape, self.plain, (number, self.step), &pending.history, stream.words);
        self.locate_slots(None, pending);
    }

    #[inline(always)]
    fn locate_slots(&self, high: Option<usize>, pending: &mut Pending) {
        for context in 0..CONTEXTS {
            (pending.places[context], pending.tags[context]) =
                locate(&self.shape, context, pending.hashes[context], high);
        }
        for place in pending.places {
            prefetch(&self.slots[place as usize]);
        }
    }

    /// Leaves 0 in place of a candidate that is not worth a look.
    #[inline(always)]
    fn find_candidates(&self, stream: &Stream, writes: &Writes, pending: &mut Pending) {
        for number in 0..MATCHES {
            let candidate = self.pointers[writes.entries[number] as usize];
            let is_open = self.parts.matches & stream.matches[number].is_open_to(candidate);
            pending.candidates[number] = if is_open { candidate } else { 0 };
            let at = target_of(&self.shape, pending.candidates[number]).0;
            prefetch(&self.plain[at]);
            prefetch(&self.plain[at.saturating_sub(size_of::<History>())]);
        }
    }

    #[inline(always)]
    fn find_matches<S: Simd>(&self, simd: S, stream: &mut Stream, pending: &mut Pending) {
        for (number, own) in stream.matches.iter_mut().enumerate() {
            let candidate = pending.candidates[number];
            if candidate != 0 {
                let (at, step) = target_of(&self.shape, candidate);
                let other = u8x32::load_array(simd, history_of(self.plain, at, step));
                let equal = other.simd_eq(u8x32::load_array(simd, pending.history)).to_bitmask();
                own.consider(ORDERS[number], candidate, (equal as u32).leading_ones());
            }
            let byte = self.plain[target_of(&self.shape, own.pointer).0];
            pending.guesses[number] = (own.pointer != 0).then_some(byte);
        }
    }
}
