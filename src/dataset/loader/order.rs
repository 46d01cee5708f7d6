//! Chooses the samples of each batch.
//!
//! A saved state must give the same batches in every later version, so the random generator is written out
//! here and must never change.

use super::options::LoaderOptions;

pub(super) struct SplitMix64(u64);

impl SplitMix64 {
    /// Seeds a generator. Each list of numbers gives a different stream.
    pub fn of(numbers: &[u64]) -> Self {
        numbers.iter().fold(Self(0), |random, number| Self(Self(random.0 ^ number).next()))
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.next()) * u128::from(bound)) >> 64) as u64
    }
}

/// Counts the batches that each rank has in an epoch.
pub(super) fn batch_count(samples: usize, options: &LoaderOptions) -> usize {
    if options.drop_last {
        samples / options.world_size / options.batch_size
    } else {
        samples.div_ceil(options.world_size).div_ceil(options.batch_size)
    }
}

/// Gives the sample numbers of this rank's batches in an epoch, from batch `first` on.
pub(super) fn batches(
    samples: usize,
    options: &LoaderOptions,
    epoch: u64,
    first: usize,
) -> impl Iterator<Item = Vec<usize>> + use<> {
    let mut order: Vec<_> = (0..samples).collect();
    if options.shuffle {
        let mut random = SplitMix64::of(&[options.seed, epoch]);
        for last in (1..samples).rev() {
            order.swap(last, random.below(last as u64 + 1) as usize);
        }
    }
    let (count, size) = (batch_count(samples, options), options.batch_size);
    let mut own: Vec<_> =
        order.iter().copied().skip(options.rank).step_by(options.world_size).collect();
    if own.len() < count {
        // Every batch needs a sample, so this rank repeats one.
        own.push(order[options.rank % samples]);
    }
    own.truncate(count.saturating_mul(size));
    // A batch leaves its last sample to the next batch, if that would otherwise be empty.
    let length = own.len();
    let start = move |batch: usize| batch.saturating_mul(size).min(length - (count - batch));
    (first..count).map(move |batch| own[start(batch)..start(batch + 1)].to_vec())
}
