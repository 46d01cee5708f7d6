//! Which samples each batch has, and their random choices.
//!
//! A saved state must resume alike in every later version, so the generator is fixed here.

use super::LoaderOptions;

/// SplitMix64.
pub(super) struct Random(u64);

impl Random {
    /// A stream of its own for each list of numbers.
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

/// The batches that each rank has in an epoch.
pub(super) fn batch_count(samples: usize, options: &LoaderOptions) -> usize {
    match options.drop_last {
        true => samples / options.world_size / options.batch_size,
        false => samples.div_ceil(options.world_size).div_ceil(options.batch_size),
    }
}

/// This rank's batches in an epoch, from number `first` on.
pub(super) fn batches(
    samples: usize,
    options: &LoaderOptions,
    epoch: u64,
    first: usize,
) -> impl Iterator<Item = Vec<usize>> + use<> {
    let mut order: Vec<_> = (0..samples).collect();
    if options.shuffle {
        let mut random = Random::of(&[options.seed, epoch]);
        (1..samples)
            .rev()
            .for_each(|last| order.swap(last, random.below(last as u64 + 1) as usize));
    }
    let (count, size) = (batch_count(samples, options), options.batch_size);
    let mut own: Vec<_> =
        order.iter().copied().skip(options.rank).step_by(options.world_size).collect();
    own.extend((own.len() < count).then(|| order[options.rank % samples]));
    own.truncate(count.saturating_mul(size));
    // A batch gives up a sample if the one after it would have none.
    let length = own.len();
    let start = move |batch: usize| batch.saturating_mul(size).min(length - (count - batch));
    (first..count).map(move |batch| own[start(batch)..start(batch + 1)].to_vec())
}
