//! The encoder's choices for a block's header. Any others would decode as well.

use super::syntax::{STREAM_BITS, Shape, TABLE_BITS};

/// A longer stream compresses a little better, but leaves a GPU more steps to take one after another.
const LONGEST_STREAM: usize = 16 << 10;
const LONGEST_STRIDE: usize = 4096;
const MOST_SAMPLES: usize = 8192;

impl Shape {
    /// Chooses the shape for 1 to `MAX_BLOCK_BYTES` bytes.
    pub fn suiting(plain: &[u8]) -> Self {
        let bytes = plain.len();
        let bits = |count: usize, range: std::ops::RangeInclusive<u32>| {
            count.next_power_of_two().ilog2().clamp(*range.start(), *range.end())
        };
        // Even a small block needs several streams, because the network's update costs as much as ten bytes do.
        let stream_bits = bits((bytes.isqrt() / 8).max(bytes / LONGEST_STREAM), STREAM_BITS);
        let table_bits = bits(4 * bytes, TABLE_BITS);
        let shape = Self { bytes, stride: 0, sample_bytes: 1, stream_bits, table_bits };
        let stride = find_stride(plain, LONGEST_STRIDE.min(shape.steps() / 4));
        Self { stride, sample_bytes: find_sample_bytes(plain, stride), ..shape }
    }
}

/// Gives the distance from 1 to 4 over which the bytes differ least. Rows must have whole samples.
fn find_sample_bytes(plain: &[u8], stride: u16) -> u8 {
    let roughness = |&distance: &u8| -> usize {
        let pairs = plain.iter().zip(plain.iter().skip(distance.into()));
        // This gap reaches every byte of a sample, whatever its size.
        let gap = 6 * (plain.len() / MOST_SAMPLES / 6) + 1;
        pairs.step_by(gap).map(|(one, other)| usize::from(one.abs_diff(*other))).sum()
    };
    let fitting = (1..=4).filter(|&distance| stride > 0 && stride.is_multiple_of(distance.into()));
    fitting.min_by_key(roughness).unwrap_or(1)
}

/// Gives the distance, up to `longest`, at which bytes most often repeat. It gives 0 unless that distance stands out.
fn find_stride(plain: &[u8], longest: usize) -> u16 {
    if longest < 16 {
        return 0;
    }
    // The count for a distance is at that distance from the end.
    let mut repeats = vec![0_u16; longest];
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..MOST_SAMPLES.min(plain.len() / 16) {
        let at = random.u32(longest as u32..plain.len() as u32) as usize;
        // A run of equal bytes, or of equal pairs, repeats at almost every distance.
        if !plain[at - 2..at].contains(&plain[at]) {
            for (count, &earlier) in repeats.iter_mut().zip(&plain[at - longest..at]) {
                *count += u16::from(earlier == plain[at]);
            }
        }
    }
    // In text, repeats merely grow rarer with the distance. So a count is compared with its neighbours.
    let stands_out = |distance: usize| {
        let place = longest - distance;
        let near = &repeats[place.saturating_sub(8)..longest.min(place + 9)];
        let mean = near.iter().map(|&count| usize::from(count)).sum::<usize>() / near.len();
        usize::from(repeats[place]) > 3 * mean / 2 + 16
    };
    let stride = longest - (0..longest).max_by_key(|&place| repeats[place]).expect("it has 16");
    // Rows repeat at twice their length too, which a common word does not.
    let is_real = stands_out(stride) && (2 * stride > longest || stands_out(2 * stride));
    if is_real { stride as u16 } else { 0 }
}
