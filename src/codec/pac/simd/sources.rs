//! Reads and updates the slots, and describes the contexts and the matches to the network.

use super::streams::Model;
use crate::codec::pac::contexts::CONTEXTS;
use crate::codec::pac::counts::{MAX_COUNT, share_factor};
use crate::codec::pac::matches::{MATCHES, Match, best_guess};
use crate::codec::pac::network::{SOURCES, log_of};
use fearless_simd::prelude::*;
use fearless_simd::{i16x16, mask8x16, u8x16};
use std::hint::select_unpredictable;

/// Each byte has a count, and in its top bit one bit of the tag.
pub(super) type Slot = [u8; 16];

/// This has `log_of` and `share_factor` for every total of a slot, and so for every length of a match.
static BY_COUNT: [[i16; 2]; 16 * (MAX_COUNT as usize + 1)] = {
    let (mut table, mut count) = ([[0; 2]; _], 0);
    while (count as usize) < table.len() {
        table[count as usize] = [log_of(count) as i16, share_factor(count) as i16];
        count += 1;
    }
    table
};

/// Adds up a slot's counts. Two of them never exceed a byte, so whole words can be added.
#[inline(always)]
fn total_of(slot: &Slot) -> usize {
    let [low, high] = bytemuck::cast::<_, [u64; 2]>(*slot).map(|half| half & 0x7f7f_7f7f_7f7f_7f7f);
    let (pairs, even) = (low + high, 0x00ff_00ff_00ff_00ff);
    (((pairs & even) + (pairs >> 8 & even)).wrapping_mul(0x0001_0001_0001_0001) >> 48) as usize
}

/// What the sources say of one nibble.
#[derive(Default)]
pub(super) struct Sources {
    /// Each context has its counts without the tag, and its line of [`BY_COUNT`].
    slots: [Slot; CONTEXTS],
    totals: [[i16; 2]; CONTEXTS],
    pub features: [[i16; 4]; SOURCES],
    /// For each nibble, a source has its two kinds of evidence side by side.
    pub evidence: [[i16; 32]; SOURCES],
}

impl Sources {
    /// Reads each context's counts, and moves its place to the slot that it will write.
    #[inline(always)]
    pub fn find_slots<S: Simd>(
        &mut self,
        simd: S,
        model: &Model,
        places: &mut [u32; CONTEXTS],
        tags: [u16; CONTEXTS],
    ) {
        let (pairs, all) =
            (model.slots.as_chunks::<2>().0, MAX_COUNT * u8::from(model.parts.counts));
        for context in 0..CONTEXTS {
            let (pair, first) =
                (&pairs[places[context] as usize / 2], places[context] as usize % 2);
            // A slot with the tag ranks before any other. Otherwise the less used one does, and then the first.
            let rank = |side: usize| {
                let slot = &pair[first ^ side];
                select_unpredictable(tag_of(simd, slot) == tags[context], 0, 2 * total_of(slot) + 2)
                    + side
            };
            let best = rank(0).min(rank(1));
            places[context] ^= best as u32 % 2;
            let counts = u8x16::load_array_ref(simd, &pair[first ^ (best % 2)])
                & select_unpredictable(best < 2, all, 0);
            counts.store_array(&mut self.slots[context]);
        }
        for (total, slot) in self.totals.iter_mut().zip(&self.slots) {
            *total = BY_COUNT[total_of(slot) % BY_COUNT.len()];
        }
    }

    #[inline(always)]
    pub fn describe<S: Simd>(
        &mut self,
        simd: S,
        matches: &[Match; MATCHES],
        nibbles: [Option<usize>; MATCHES],
    ) {
        let best = best_guess(matches, nibbles);
        let mut support = i16x16::splat(simd, 0);
        for (context, (slot, [log, factor])) in self.slots.iter().zip(self.totals).enumerate() {
            let bytes = u8x16::load_array_ref(simd, slot);
            let (low, high) = bytes.widen();
            let counts: i16x16<S> = low.combine(high).bitcast();
            let shares = (counts * factor) >> 8;
            let logs = (counts * 25).min(counts * 3 + 30).min(counts + 50).min((counts >> 2) + 70);
            let (first, second) = logs.interleave(shares);
            first.combine(second).store_array(&mut self.evidence[context]);
            support += shares;

            let half_share = |count: u8| (i16::from(count) * factor) >> 9;
            let seen = 16 - bytes.simd_eq(0).to_bitmask().count_ones() as i16;
            let guessed = slot[best.unwrap_or(0) % 16] * u8::from(best.is_some());
            self.features[context] =
                [log, half_share(bytes.reduce_max()), 7 * seen, half_share(guessed)];
        }
        for (number, (own, nibble)) in matches.iter().zip(nibbles).enumerate() {
            let (source, log) =
                (CONTEXTS + number, BY_COUNT[own.length as usize % BY_COUNT.len()][0]);
            let (is_live, nibble) = (i16::from(nibble.is_some()), nibble.unwrap_or(0) % 16);
            let features = [32, log, 7 * own.misses.count_ones() as i16, support[nibble] >> 4];
            self.features[source] = features.map(|feature| feature * is_live);
            let is_guess =
                i16x16::from_fn(simd, |lane| lane as i16).simd_eq(nibble as i16).to_vector();
            let (first, second) =
                (is_guess & (64 * is_live)).interleave(is_guess & (log * is_live));
            first.combine(second).store_array(&mut self.evidence[source]);
        }
    }

    /// Writes the slots as they are after one more of this nibble.
    #[inline(always)]
    pub fn count<S: Simd>(
        &self,
        simd: S,
        tags: [u16; CONTEXTS],
        nibble: usize,
        counted: &mut [Slot; CONTEXTS],
    ) {
        let one = u8x16::from_fn(simd, |lane| lane as u8)
            .simd_eq(nibble as u8)
            .to_vector()
            .cast_unsigned()
            & 1;
        for ((slot, tag), counted) in self.slots.iter().zip(tags).zip(counted) {
            let counts = u8x16::load_array_ref(simd, slot);
            let counts = if slot[nibble % 16] == MAX_COUNT { counts >> 1 } else { counts };
            let tag = mask8x16::from_bitmask(simd, tag.into()).to_vector().cast_unsigned() & 128;
            ((counts + one) | tag).store_array(counted);
        }
    }
}

#[inline(always)]
fn tag_of<S: Simd>(simd: S, slot: &Slot) -> u16 {
    u8x16::load_array_ref(simd, slot).cast_signed().simd_lt(0).to_bitmask() as u16
}
