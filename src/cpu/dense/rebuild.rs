//! Predicts up to 16 patches at once, a patch in each lane and two rows at a time.

use crate::cpu::depth::{Depth, SampleBytes};
use crate::cpu::pixels::{self, zip};
use crate::format::dense::{self, PATCH_WIDTH};
use crate::format::{CodedImage, Header, Rect};
use crate::reference::dense::predicted::{Head, Predictor, ROUNDING};
use crate::reference::dense::{Color, plane_order};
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

pub(super) struct Batch {
    lanes: Vec<Lane>,
    /// The zigzag numbers, by pair of rows, then plane, then byte.
    numbers: Vec<Tile>,
}

/// The median is the weights 8, -8, 0 and 0, held between west and north.
struct Weights<V> {
    west: V,
    north_west: V,
    north_east: V,
    earlier: V,
    /// 0 for the median; otherwise so far below 0 that it holds nothing.
    floor: V,
}

/// Swaps rows and columns within the first blocks of 16 vectors, and within the second.
#[inline(always)]
fn transpose<S: Simd>(mut vectors: [u8x32<S>; 16]) -> [u8x32<S>; 16] {
    for _ in 0..4 {
        let before = vectors;
        for i in 0..8 {
            [vectors[2 * i], vectors[2 * i + 1]] = zip(before[i], before[i + 8]);
        }
    }
    vectors
}

/// Gives column `x` of `row`, and puts its residual in the place of the plane before's.
#[inline(always)]
fn rebuild_sample<S: Simd, D: Depth>(
    weights: &Weights<D::Wide<S>>,
    above: &Columns<S, D>,
    row: &Columns<S, D>,
    x: usize,
    number: D::Wide<S>,
    earlier: &mut D::Wide<S>,
) -> D::Wide<S> {
    let (simd, north) = (number.token(), above[x]);
    let rise = if x == 0 { D::splat_wide(simd, 0) } else { row[x - 1] - north };
    let sum = weights.north_west * (above[x.saturating_sub(1)] - north)
        + weights.north_east * (above[(x + 1).min(PATCH_WIDTH - 1)] - north)
        + weights.earlier * *earlier
        + D::splat_wide(simd, ROUNDING);
    let lowest = rise.min(weights.floor);
    let offset = ((sum + weights.west * rise) >> 3u32).max(lowest).min(rise - lowest);
    *earlier = (number >> 1u32) ^ (D::splat_wide(simd, 0) - (number & D::splat_wide(simd, 1)));
    (north + *earlier + offset) & D::splat_wide(simd, (1 << D::BITS) - 1)
}

impl Batch {
    pub fn new(header: &Header, height: usize) -> Self {
        let tiles = height.div_ceil(2) * header.pixel_type.bytes_per_pixel();
        Self { lanes: Vec::with_capacity(LANES), numbers: vec![Tile::default(); tiles] }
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
        (self.lanes.len() - 1, &mut self.numbers)
    }

    /// A value for each lane, and 0 in those that are not in use.
    #[inline(always)]
    fn gather<S: Simd, D: Depth>(&self, simd: S, value: impl Fn(&Lane) -> i32) -> D::Wide<S> {
        let mut values = [0; LANES];
        values.iter_mut().zip(&self.lanes).for_each(|(slot, lane)| *slot = value(lane));
        D::wide_from_fn(simd, |lane| values[lane])
    }

    /// A plane's weights, or with no plane those of the first row.
    #[inline(always)]
    fn weights<S: Simd, D: Depth>(&self, simd: S, plane: Option<usize>) -> Weights<D::Wide<S>> {
        let of = |lane: &Lane| match plane.map(|plane| lane.predictors[plane]) {
            Some(Predictor::Linear([a, b, c, d])) => [a, b, c, d, -16 << D::BITS],
            _ => [8, -8, 0, 0, 0],
        };
        Weights {
            west: self.gather::<S, D>(simd, |lane| of(lane)[0]),
            north_west: self.gather::<S, D>(simd, |lane| of(lane)[1]),
            north_east: self.gather::<S, D>(simd, |lane| of(lane)[2]),
            earlier: self.gather::<S, D>(simd, |lane| of(lane)[3]),
            floor: self.gather::<S, D>(simd, |lane| of(lane)[4]),
        }
    }

    /// Writes the patches to `rows`, whose rows start `stride` bytes apart, and empties the batch.
    #[inline(always)]
    pub fn rebuild<S: Simd, D: Depth>(
        &mut self,
        simd: S,
        coded: &CodedImage,
        rows: &mut [u8],
        stride: usize,
    ) {
        let Some(&Lane { rect: Rect { height, .. }, .. }) = self.lanes.first() else { return };
        let header = &coded.header;
        let (channels, order) = (header.channels(), plane_order(header.channels()));
        let zero = D::splat_wide(simd, 0);
        let green_mask = self.gather::<S, D>(simd, |lane| -i32::from(lane.subtract_green));
        let half = D::splat_wide(simd, 1 << (D::BITS - 1));
        let largest = D::splat_wide(simd, header.pixel_type.max_sample() as i32);
        let first_weights = self.weights::<S, D>(simd, None);
        let mut planes = Vec::with_capacity(channels);
        for (plane, &channel) in order.iter().enumerate() {
            let above = self.gather::<S, D>(simd, |lane| lane.above[channel].into());
            planes.push((self.weights::<S, D>(simd, Some(plane)), [[above; PATCH_WIDTH]; 2]));
        }

        let blank = [u8x32::splat(simd, 0); 16];
        let (mut vectors, mut samples) = ([blank; 2], [[blank; 2]; 4]);
        let mut added = [[zero; PATCH_WIDTH]; 2];
        for (pair, tiles) in self.numbers.chunks_exact(channels * D::BYTES).enumerate() {
            let mut earlier = [[zero; PATCH_WIDTH]; 2];
            for (plane, (weights, [upper, lower])) in planes.iter_mut().enumerate() {
                for (byte, vectors) in vectors[..D::BYTES].iter_mut().enumerate() {
                    let mut by_patch = blank;
                    for (vector, bytes) in by_patch.iter_mut().zip(&tiles[plane * D::BYTES + byte])
                    {
                        *vector = u8x32::from_slice(simd, bytes);
                    }
                    *vectors = transpose(by_patch);
                }
                let upper_weights = if pair == 0 { &first_weights } else { &*weights };
                // The lower row follows one column behind, so that the two chains overlap.
                for x in 0..=PATCH_WIDTH {
                    if x < PATCH_WIDTH {
                        let [number, _] = D::to_wide([vectors[0][x], vectors[1][x]]);
                        upper[x] = rebuild_sample::<S, D>(
                            upper_weights,
                            lower,
                            upper,
                            x,
                            number,
                            &mut earlier[0][x],
                        );
                    }
                    if let Some(x) = x.checked_sub(1) {
                        let [_, number] = D::to_wide([vectors[0][x], vectors[1][x]]);
                        lower[x] = rebuild_sample::<S, D>(
                            weights,
                            upper,
                            lower,
                            x,
                            number,
                            &mut earlier[1][x],
                        );
                    }
                }
                for x in 0..PATCH_WIDTH {
                    let mut pair = [upper[x], lower[x]];
                    for (sample, added) in pair.iter_mut().zip(&mut added) {
                        match plane {
                            0 => {
                                (added[x], *sample) =
                                    ((*sample ^ half) & green_mask, *sample & largest)
                            }
                            1 | 2 => *sample += added[x],
                            _ => {}
                        }
                    }
                    [vectors[0][x], vectors[1][x]] = D::from_wide(pair);
                }
                for byte in 0..D::BYTES {
                    samples[order[plane]][byte] = transpose(vectors[byte]);
                }
            }

            let pair_rows = &mut rows[2 * pair * stride..];
            let (upper, lower) = pair_rows.split_at_mut(stride.min(pair_rows.len()));
            for (lane, Lane { rect, .. }) in (0..LANES).zip(&self.lanes) {
                let bytes = rect.bytes(header);
                let lower = if 2 * pair + 1 < height { &mut lower[bytes.clone()] } else { &mut [] };
                let of = |channel: usize| -> SampleBytes<S> {
                    [samples[channel][0][lane], samples[channel][1][lane]]
                };
                pixels::store::<S, D>(
                    [of(0), of(1), of(2), of(3)],
                    channels,
                    [&mut upper[bytes], lower],
                );
            }
        }
        for Lane { rect, .. } in self.lanes.drain(..).filter(|_| !coded.values.is_empty()) {
            for row in rows.chunks_mut(stride).take(height) {
                look_up::<D>(coded.values, &mut row[rect.bytes(header)]);
            }
        }
    }
}

fn look_up<D: Depth>(values: &[[u8; 2]], samples: &mut [u8]) {
    for sample in samples.chunks_exact_mut(D::BYTES) {
        let mut rank = [0; 2];
        rank[..D::BYTES].copy_from_slice(sample);
        let value = dense::look_up(values, u16::from_le_bytes(rank)).to_le_bytes();
        sample.copy_from_slice(&value[..D::BYTES]);
    }
}
