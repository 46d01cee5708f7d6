//! Chooses the samples of each batch.
//!
//! A saved state must give the same batches in every later version, so the random generator is written out
//! here and must never change.

use super::options::LoaderOptions;
use std::collections::HashMap;

pub(super) struct SplitMix64(u64);

impl SplitMix64 {
    /// Seeds a generator. Each list of numbers gives a different stream.
    pub fn of(numbers: &[u64]) -> Self {
        numbers.iter().fold(Self(0), |random, number| Self(Self(random.0 ^ number).next()))
    }

    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.next()) * u128::from(bound)) >> 64) as u64
    }

    pub fn between(&mut self, [least, most]: [f64; 2]) -> f64 {
        least + (most - least) * (self.next() >> 11) as f64 / (1_u64 << 53) as f64
    }
}

/// One appearance of a sample in an epoch.
#[derive(Clone, Copy)]
pub(super) struct Draw {
    pub sample: usize,
    /// This counts the sample's earlier appearances in the caller's list, so that each gets a crop of its own.
    pub occurrence: u32,
    /// Whether it is there only to keep the ranks in step.
    pub is_repeat: bool,
}

/// Gives the draws of an epoch for all ranks together: those of the caller's list, or else of all `samples`.
pub(super) fn epoch_order(
    samples: usize,
    list: Option<&[usize]>,
    options: &LoaderOptions,
    epoch: u64,
) -> Vec<Draw> {
    let first = |sample| Draw { sample, occurrence: 0, is_repeat: false };
    let mut counts = HashMap::new();
    let counted = |&sample: &usize| {
        let occurrence = *counts
            .entry(sample)
            .and_modify(|count: &mut u32| *count = count.wrapping_add(1))
            .or_default();
        Draw { occurrence, ..first(sample) }
    };
    let mut order: Vec<_> = match list {
        Some(list) => list.iter().map(counted).collect(),
        None => (0..samples).map(first).collect(),
    };
    if options.shuffle {
        let mut random = SplitMix64::of(&[options.seed, epoch]);
        for last in (1..order.len()).rev() {
            order.swap(last, random.below(last as u64 + 1) as usize);
        }
    }
    order
}

/// How draws are dealt out to the ranks, one after another, and cut into batches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Shares {
    pub batch_size: usize,
    pub world_size: usize,
    pub drop_last: bool,
    pub are_equal: bool,
}

impl Shares {
    pub fn of(options: &LoaderOptions) -> Self {
        let LoaderOptions { batch_size, world_size, drop_last, equal_shares, .. } = *options;
        Self { batch_size, world_size, drop_last, are_equal: equal_shares }
    }

    /// Counts the batches that each rank makes of this many draws.
    pub fn batch_count(self, draws: usize) -> usize {
        match (self.drop_last, self.are_equal) {
            (true, false) => draws / self.world_size / self.batch_size,
            (true, true) => draws.div_ceil(self.world_size) / self.batch_size,
            (false, _) => draws.div_ceil(self.world_size).div_ceil(self.batch_size),
        }
    }

    /// Counts the draws in every rank's first `batches` batches, if the epoch has more batches than that. Those draws
    /// are always the epoch's first, so the others can be dealt out anew.
    pub fn draws_in(self, batches: usize, draws: usize) -> usize {
        let dealt = batches * self.batch_size * self.world_size;
        let keeps_one_back = batches > 0
            && self.batch_size > 1
            && !self.are_equal
            && draws - dealt < self.world_size;
        if keeps_one_back { draws - self.world_size } else { dealt }
    }

    /// Gives a rank's batches from number `first` on, each as the places of its draws in `order`. A place past the end
    /// stands for a repeat, and [`draw_at`] resolves it.
    pub fn batches(
        self,
        draws: usize,
        rank: usize,
        first: usize,
    ) -> impl Iterator<Item = Vec<usize>> + use<> {
        let (count, size) = (self.batch_count(draws), self.batch_size);
        let mut own: Vec<_> = (rank..draws).step_by(self.world_size).collect();
        if self.are_equal && own.len() < draws.div_ceil(self.world_size) {
            own.push(own.len() * self.world_size + rank);
        } else if own.len() < count {
            // Every batch needs a sample, so this rank repeats one.
            own.push(draws + rank % draws);
        }
        own.truncate(count.saturating_mul(size));
        // A batch leaves its last sample to the next batch, if that would otherwise be empty.
        let length = own.len();
        let start = move |batch: usize| batch.saturating_mul(size).min(length - (count - batch));
        (first..count).map(move |batch| own[start(batch)..start(batch + 1)].to_vec())
    }
}

/// Gives the draw at a place in `order`. Past its end, the draws come round again as repeats.
pub(super) fn draw_at(order: &[Draw], place: usize) -> Draw {
    Draw { is_repeat: place >= order.len(), ..order[place % order.len()] }
}
