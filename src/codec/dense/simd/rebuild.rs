//! Predicts up to 16 patches at once, a patch in each lane and two rows at a time.

use crate::codec::dense::syntax::{
    Coded, Color, Head, Header, PATCH_WIDTH, Predictor, ROUNDING, plane_order,
};
use crate::codec::grid::Rect;
use crate::codec::payload;
use crate::codec::simd::depth::{Depth, SampleBytes};
use crate::codec::simd::pixels::{self, with_channels, zip};
use fearless_simd::prelude::*;
use fearless_simd::u8x32;

const LANES: usize = 16;

/// One byte of each sample in two rows of one plane: for each patch, the upper row's 16 and then
/// the lower row's.
pub(super) type Tile = [[u8; 2 * PATCH_WIDTH]; LANES];

/// A row of one plane: for each column, that sample of every patch.
type Columns<S, D> = [<D as Depth>::Wide<S>; PATCH_WIDTH];

#[derive(Clone, Copy)]
struct Lane {
    rect: Rect,
    above: Color,
    subtract_green: bool,
    predictors: [Predictor; 4],
}

/// Patches whose residuals are known, and which wait to be predicted together.
#[derive(Default)]
pub(super) struct PatchLanes {
    lanes: Vec<Lane>,
    /// They are ordered by pair of rows, then by plane, then by byte of a sample.
    residuals: Vec<Tile>,
}

/// The median predictor equals the linear one with the weights 8, -8, 0 and 0, clamped to lie between west and north.
struct Weights<V> {
    west: V,
    north_west: V,
    north_east: V,
    earlier: V,
    /// This is 0 for the median. For a linear predictor it is so far below 0 that the clamp does nothing.
    floor: V,
}

/// Does two perfect shuffles, four vectors at a time so that they stay in registers.
#[inline(always)]
fn shuffle_twice<S: Simd>(input: impl Fn(usize) -> u8x32<S>, output: &mut [u8x32<S>; 16]) {
    for (i, output) in output.as_chunks_mut().0.iter_mut().enumerate() {
        let (even, odd) = (zip(input(i), input(i + 8)), zip(input(i + 4), input(i + 12)));
        let (front, back) = (zip(even[0], odd[0]), zip(even[1], odd[1]));
        *output = [front[0], front[1], back[0], back[1]];
    }
}

/// Swaps rows and columns within the first blocks of 16 vectors, and within the second.
#[inline(always)]
fn transpose<S: Simd>(
    input: impl Fn(usize) -> u8x32<S>,
    halfway: &mut [u8x32<S>; 16],
    output: &mut [u8x32<S>; 16],
) {
    shuffle_twice(input, halfway);
    // This hides the values from the optimiser, which would merge the steps into more values than there are registers.
    let halfway = std::hint::black_box(&*halfway);
    shuffle_twice(|i| halfway[i], output);
}

/// Moves along a row of a plane.
struct Walker<'a, V> {
    weights: &'a Weights<V>,
    west: V,
    north_west: V,
    north: V,
}

impl<'a, V: Copy> Walker<'a, V> {
    #[inline(always)]
    fn new(weights: &'a Weights<V>, north: V) -> Self {
        Self { weights, west: north, north_west: north, north }
    }

    /// Gives the next sample, and stores its residual over that of the previous plane.
    #[inline(always)]
    fn step<S: Simd, D: Depth<Wide<S> = V>>(
        &mut self,
        north_east: V,
        residual: V,
        earlier: &mut V,
    ) -> V
    where
        V: SimdInt<S>,
    {
        let Self { weights, west, north_west, north } = *self;
        let (simd, rise) = (residual.token(), west - north);
        let sum = weights.north_west * (north_west - north)
            + weights.north_east * (north_east - north)
            + weights.earlier * *earlier
            + D::splat_wide(simd, ROUNDING);
        let lowest = rise.min(weights.floor);
        let offset = ((sum + weights.west * rise) >> 3u32).max(lowest).min(rise - lowest);
        *earlier = residual;
        let sample = (north + residual + offset) & D::splat_wide(simd, (1 << D::BITS) - 1);
        (self.west, self.north_west, self.north) = (sample, north, north_east);
        sample
    }
}

/// Replaces two rows by the two below them. The lower follows one column behind the upper, so that
/// their chains of dependent instructions overlap.
#[inline(always)]
fn rebuild_rows<S: Simd, D: Depth>(
    weights: [&Weights<D::Wide<S>>; 2],
    [low, high]: &[[u8x32<S>; 16]; 2],
    [upper, lower]: &mut [Columns<S, D>; 2],
    [upper_earlier, lower_earlier]: &mut [Columns<S, D>; 2],
) {
    const LAST: usize = PATCH_WIDTH - 1;
    let [residual, mut waiting] = D::to_signed_wide([low[0], high[0]]);
    let mut first = Walker::new(weights[0], lower[0]);
    upper[0] = first.step::<S, D>(lower[1], residual, &mut upper_earlier[0]);
    let mut second = Walker::new(weights[1], upper[0]);
    for x in 1..LAST {
        let [residual, next] = D::to_signed_wide([low[x], high[x]]);
        upper[x] = first.step::<S, D>(lower[x + 1], residual, &mut upper_earlier[x]);
        lower[x - 1] = second.step::<S, D>(upper[x], waiting, &mut lower_earlier[x - 1]);
        waiting = next;
    }
    let [residual, last] = D::to_signed_wide([low[LAST], high[LAST]]);
    upper[LAST] = first.step::<S, D>(lower[LAST], residual, &mut upper_earlier[LAST]);
    lower[LAST - 1] = second.step::<S, D>(upper[LAST], waiting, &mut lower_earlier[LAST - 1]);
    lower[LAST] = second.step::<S, D>(upper[LAST], last, &mut lower_earlier[LAST]);
}

impl PatchLanes {
    /// Frees all lanes, and makes room for patches of this height.
    pub fn reset(&mut self, header: &Header, height: usize) {
        self.lanes.clear();
        self.residuals
            .resize(height.div_ceil(2) * header.pixel_type.bytes_per_pixel(), Tile::default());
    }

    pub fn is_full(&self) -> bool {
        self.lanes.len() == LANES
    }

    /// Gives the patch's lane, and the tiles in which the caller is to fill it.
    #[inline]
    pub fn add(&mut self, header: &Header, rect: Rect, head: &Head) -> (usize, &mut [Tile]) {
        let Head { opening, predictors, .. } = *head;
        let (above, subtract_green) = (opening.above(header), opening.subtract_green);
        self.lanes.push(Lane { rect, above, subtract_green, predictors });
        (self.lanes.len() - 1, &mut self.residuals)
    }

    /// A value for each lane, and 0 in those that are not in use.
    #[inline(always)]
    fn gather<S: Simd, D: Depth>(&self, simd: S, value: impl Fn(&Lane) -> i32) -> D::Wide<S> {
        let mut values = [0; LANES];
        for (output, lane) in values.iter_mut().zip(&self.lanes) {
            *output = value(lane);
        }
        D::wide_from_fn(simd, |lane| values[lane])
    }

    /// Gives a plane's weights. Without a plane it gives those of the first row, which is the median.
    #[inline(always)]
    fn weights<S: Simd, D: Depth>(&self, simd: S, plane: Option<usize>) -> Weights<D::Wide<S>> {
        let mut lanes = [[8, -8, 0, 0, 0]; LANES];
        for (weights, lane) in lanes.iter_mut().zip(&self.lanes) {
            if let Some(Predictor::Linear([a, b, c, d])) = plane.map(|plane| lane.predictors[plane])
            {
                // The first plane has none before it, and must ignore the residuals that the last one leaves.
                *weights = [a, b, c, if plane == Some(0) { 0 } else { d }, -16 << D::BITS];
            }
        }
        Weights {
            west: D::wide_from_fn(simd, |lane| lanes[lane][0]),
            north_west: D::wide_from_fn(simd, |lane| lanes[lane][1]),
            north_east: D::wide_from_fn(simd, |lane| lanes[lane][2]),
            earlier: D::wide_from_fn(simd, |lane| lanes[lane][3]),
            floor: D::wide_from_fn(simd, |lane| lanes[lane][4]),
        }
    }

    /// Writes two rows of each patch, or one if `lower` is empty. `samples` are indexed by channel, byte and lane.
    #[inline(always)]
    fn store<S: Simd, D: Depth, const CHANNELS: usize>(
        &self,
        samples: &[[[u8x32<S>; LANES]; 2]; 4],
        upper: &mut [u8],
        lower: &mut [u8],
    ) {
        for (lane, Lane { rect, .. }) in (0..LANES).zip(&self.lanes) {
            let size = CHANNELS * D::BYTES;
            let bytes = rect.left * size..(rect.left + rect.width) * size;
            let of = |channel: usize| -> SampleBytes<S> {
                [samples[channel][0][lane], samples[channel][1][lane]]
            };
            let runs = [&mut upper[bytes.clone()], lower.get_mut(bytes).unwrap_or_default()];
            pixels::store::<S, D, CHANNELS>([of(0), of(1), of(2), of(3)], runs);
        }
    }

    /// Writes the patches to `rows`, whose rows start `stride` bytes apart, and frees all lanes.
    #[inline(always)]
    pub fn rebuild<S: Simd, D: Depth>(
        &mut self,
        simd: S,
        coded: &Coded,
        rows: &mut [u8],
        stride: usize,
    ) {
        let Some(&Lane { rect: Rect { height, .. }, .. }) = self.lanes.first() else { return };
        let header = &coded.header;
        let (channels, order) = (header.channels(), plane_order(header.channels()));
        let zero = D::splat_wide(simd, 0);
        let green_mask = self.gather::<S, D>(simd, |lane| -i32::from(lane.subtract_green));
        let green_mask = D::to_run(D::from_wide([green_mask; 2]));
        let half = D::splat_run(simd, 1 << (D::BITS - 1));
        let largest = D::splat_run(simd, header.pixel_type.max_sample());
        let first_weights = self.weights::<S, D>(simd, None);
        let mut planes = Vec::with_capacity(channels);
        for (plane, &channel) in order.iter().enumerate() {
            let above = self.gather::<S, D>(simd, |lane| lane.above[channel].into());
            planes.push((self.weights::<S, D>(simd, Some(plane)), [[above; PATCH_WIDTH]; 2]));
        }

        let blank = [u8x32::splat(simd, 0); 16];
        let (mut scratch, mut vectors, mut samples) = (blank, [blank; 2], [[blank; 2]; 4]);
        let (mut greens, mut earlier) = ([half; PATCH_WIDTH], [[zero; PATCH_WIDTH]; 2]);
        for (pair, tiles) in self.residuals.chunks_exact(channels * D::BYTES).enumerate() {
            for (plane, (weights, rows)) in planes.iter_mut().enumerate() {
                for (byte, vectors) in vectors[..D::BYTES].iter_mut().enumerate() {
                    let tile = &tiles[plane * D::BYTES + byte];
                    transpose(|lane| u8x32::simd_from(simd, tile[lane]), &mut scratch, vectors);
                }
                let upper_weights = if pair == 0 { &first_weights } else { &*weights };
                rebuild_rows::<S, D>([upper_weights, weights], &vectors, rows, &mut earlier);
                for (x, green) in greens.iter_mut().enumerate() {
                    let mut run = D::to_run(D::from_wide([rows[0][x], rows[1][x]]));
                    match plane {
                        0 => (*green, run) = ((run ^ half) & green_mask, run & largest),
                        // These are red and blue. Without colours, the mask is 0.
                        1 | 2 => run += *green,
                        _ => {}
                    }
                    for (vectors, bytes) in vectors[..D::BYTES].iter_mut().zip(D::from_run(run)) {
                        vectors[x] = bytes;
                    }
                }
                for byte in 0..D::BYTES {
                    transpose(|x| vectors[byte][x], &mut scratch, &mut samples[order[plane]][byte]);
                }
            }

            let pair_rows = &mut rows[2 * pair * stride..];
            let (upper, lower) = pair_rows.split_at_mut(stride.min(pair_rows.len()));
            let lower = if 2 * pair + 1 < height { lower } else { &mut [] };
            with_channels!(channels, C => self.store::<S, D, C>(&samples, upper, lower));
        }
        if !coded.values.is_empty() {
            for Lane { rect, .. } in &self.lanes {
                for row in rows.chunks_mut(stride).take(height) {
                    look_up::<D>(coded.values, &mut row[rect.bytes(header)]);
                }
            }
        }
        self.lanes.clear();
    }
}

fn look_up<D: Depth>(values: &[[u8; 2]], samples: &mut [u8]) {
    for sample in samples.chunks_exact_mut(D::BYTES) {
        let mut rank = [0; 2];
        rank[..D::BYTES].copy_from_slice(sample);
        let value = payload::look_up(values, u16::from_le_bytes(rank)).to_le_bytes();
        sample.copy_from_slice(&value[..D::BYTES]);
    }
}
