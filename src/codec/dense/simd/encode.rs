//! Encodes a patch at a time, with a row of one plane in each vector.

use super::emit;
use crate::codec::dense::syntax::{
    ColorRow, Header, Kind, Opening, PATCH_HEIGHT, PATCH_WIDTH, Predictor, ROUNDING, RowWriter,
    plane_order,
};
use crate::codec::dense::{painted, plain, tuning};
use crate::codec::grid::Rect;
use crate::codec::payload::Pieces;
use crate::codec::simd::depth::Depth;
use crate::codec::simd::pixels::{self, Rows, with_channels};
use fearless_simd::prelude::*;
use fearless_simd::{i32x8, u8x32};

/// A plane's rows. One that is cut to an odd height has a spare row.
type Plane<S, D> = [<D as Depth>::Wide<S>; PATCH_HEIGHT];

/// Encodes one row of patches from `rows`, the pixel rows that it covers. `ranks` gives each
/// sample's place in the value table, if there is one.
#[inline(always)]
pub(crate) fn encode_row<S: Simd, D: Depth>(
    simd: S,
    header: &Header,
    ranks: &[u16],
    patch_row: usize,
    rows: &[u8],
) -> Pieces {
    let pixel_bytes = header.pixel_type.bytes_per_pixel();
    let mut writer = RowWriter::with_capacity(rows.len() / 2);
    let mut copy = Vec::new();
    let mut patch = PatchEncoder::<S, D>::new(simd);
    for number in header.patches_in(patch_row..patch_row + 1) {
        let rect = header.patch_rect(number);
        let source = if rect.width == PATCH_WIDTH && ranks.is_empty() {
            Rows { bytes: &rows[rect.left * pixel_bytes..], stride: header.row_bytes() }
        } else {
            let bytes = pixels::widen_patch(header, rect, PATCH_WIDTH, rows, &mut copy);
            if !ranks.is_empty() {
                for sample in bytes.chunks_exact_mut(D::BYTES) {
                    let value =
                        sample.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte));
                    sample.copy_from_slice(&ranks[value].to_le_bytes()[..D::BYTES]);
                }
            }
            Rows { bytes, stride: PATCH_WIDTH * pixel_bytes }
        };
        let fresh =
            with_channels!(header.channels(), C => patch.load::<C>(simd, rect.height, source));
        let (kind, stream) = patch.encode(simd, header, rect, fresh);
        writer.push(kind, &stream);
    }
    let mut pieces = Pieces::default();
    pieces.push(|piece| writer.finish(piece));
    pieces
}

/// Gives each sample's left neighbour. The first sample stands for its own.
#[inline(always)]
fn left_of<S: Simd, D: Depth>(row: D::Wide<S>) -> D::Wide<S> {
    row.reverse().slide::<{ PATCH_WIDTH - 1 }>(row)
}

/// A difference modulo 2^BITS, as a signed number.
#[inline(always)]
fn signed<S: Simd, D: Depth>(difference: D::Wide<S>) -> D::Wide<S> {
    (difference << D::BITS) >> D::BITS
}

#[inline(always)]
fn zigzag<S: Simd, D: Depth>(residuals: D::Wide<S>) -> D::Wide<S> {
    (residuals + residuals) ^ (residuals >> D::BITS)
}

struct PatchEncoder<S: Simd, D: Depth> {
    channels: usize,
    height: usize,
    /// There is one for each channel.
    planes: [Plane<S, D>; 4],
    /// Each row has west, northwest, northeast and the sample itself, each minus north.
    terms: [[D::Wide<S>; 4]; PATCH_HEIGHT],
    /// These are the residuals of the previous plane, of the median predictor, and of the linear one.
    residuals: [Plane<S, D>; 3],
    coded: emit::CodedPlanes,
    buffers: emit::Buffers,
}

impl<S: Simd, D: Depth> PatchEncoder<S, D> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        let zero = D::splat_wide(simd, 0);
        Self {
            channels: 0,
            height: 0,
            planes: [[zero; PATCH_HEIGHT]; 4],
            terms: [[zero; 4]; PATCH_HEIGHT],
            residuals: [[zero; PATCH_HEIGHT]; 3],
            coded: Default::default(),
            buffers: Default::default(),
        }
    }

    /// Fills in the planes, and counts the pixels that differ from both the one above and the one to the left.
    #[inline(always)]
    fn load<const CHANNELS: usize>(&mut self, simd: S, height: usize, source: Rows) -> usize {
        (self.channels, self.height) = (CHANNELS, height.min(PATCH_HEIGHT));
        let zero = u8x32::splat(simd, 0);
        let first_column = u8x32::from_fn(simd, |at| u8::from(at % PATCH_WIDTH == 0));
        let (mut fresh, mut before) = (zero, [[zero; 2]; CHANNELS]);
        let mut up = u8x32::from_fn(simd, |at| u8::from(at < PATCH_WIDTH));
        for y in (0..self.height).step_by(2) {
            // A spare row repeats the last, so none of its pixels is fresh.
            let row = |y: usize| &source.bytes[y.min(height - 1) * source.stride..];
            let samples = pixels::load::<S, D, CHANNELS>(simd, [row(y), row(y + 1)]);
            let mut left = first_column;
            for ((plane, before), bytes) in self.planes.iter_mut().zip(&mut before).zip(samples) {
                [plane[y], plane[y + 1]] = D::to_wide(bytes);
                for byte in 0..D::BYTES {
                    up |= bytes[byte] ^ before[byte].slide::<PATCH_WIDTH>(bytes[byte]);
                    left |= bytes[byte] ^ pixels::shuffle(bytes[byte], |x| x.saturating_sub(1));
                }
                *before = bytes;
            }
            fresh += up.min(left).min(1);
            up = zero;
        }
        usize::from(fresh.pairwise_widening_add().reduce_sum())
    }

    #[inline(always)]
    fn prefers_subtract_green(&self, simd: S) -> bool {
        let zero = D::splat_wide(simd, 0);
        let (mut plain, mut subtracted) = (zero, zero);
        for y in (1..self.height).step_by(2) {
            let mut twists = [zero; 3];
            for (twist, plane) in twists.iter_mut().zip(&self.planes) {
                let step = plane[y] - plane[y - 1];
                *twist = step - left_of::<S, D>(step);
            }
            let [red, green, blue] = twists;
            plain += red.abs() + blue.abs();
            subtracted += (red - green).abs() + (blue - green).abs();
        }
        D::total(subtracted) <= D::total(plain)
    }

    /// Subtracts green, or with `sign` 1 adds it back.
    #[inline(always)]
    fn add_green(&mut self, simd: S, sign: i32) {
        let [red, green, blue, _] = &mut self.planes;
        let mask = D::splat_wide(simd, (1 << D::BITS) - 1);
        for y in 0..self.height {
            let amount =
                (green[y] ^ D::splat_wide(simd, 1 << (D::BITS - 1))) * D::splat_wide(simd, sign);
            (red[y], blue[y]) = ((red[y] + amount) & mask, (blue[y] + amount) & mask);
        }
    }

    #[inline(always)]
    fn color_rows(&self) -> [ColorRow; PATCH_HEIGHT] {
        let mut rows = [ColorRow::default(); PATCH_HEIGHT];
        for (channel, plane) in self.planes[..self.channels].iter().enumerate() {
            for (row, samples) in rows.iter_mut().zip(plane) {
                for (color, &sample) in row.iter_mut().zip(samples.as_slice()) {
                    color[channel] = Into::<i32>::into(sample) as u16;
                }
            }
        }
        rows
    }

    #[inline(always)]
    fn encode(&mut self, simd: S, header: &Header, rect: Rect, fresh: usize) -> (Kind, Vec<u8>) {
        let mut color = [0; 4];
        for (sample, plane) in color.iter_mut().zip(&self.planes[..self.channels]) {
            *sample = Into::<i32>::into(plane[0][0]) as u16;
        }
        // The first pixel is always fresh, and it is the only fresh one if all the others equal it.
        if fresh == 1 {
            return (Kind::Flat, plain::encode_plain(header, [color]));
        }
        let subtract_green = self.channels >= 3 && self.prefers_subtract_green(simd);
        let opening = Opening { color, subtract_green };
        if subtract_green {
            self.add_green(simd, -1);
        }
        let mut predicted = None;
        if tuning::is_worth_predicting(fresh) {
            predicted = Some(self.predict(simd, header, opening));
        }
        let paint = || painted::encode(header, opening, &self.color_rows()[..rect.height]);
        if let Some(chosen) = tuning::choose_stream(header, rect, fresh, predicted, paint) {
            return chosen;
        }
        if subtract_green {
            self.add_green(simd, 1);
        }
        (Kind::Raw, plain::encode_raw(header, rect, &self.color_rows()[..rect.height]))
    }

    #[inline(always)]
    fn predict(&mut self, simd: S, header: &Header, opening: Opening) -> Vec<u8> {
        let above = opening.above(header);
        let mut predictors = [Predictor::Median; 4];
        self.residuals[0].fill(D::splat_wide(simd, 0));
        for (plane, &channel) in plane_order(self.channels).iter().enumerate() {
            let median_sum = self.try_median(simd, channel, above[channel]);
            let weights = tuning::fit_weights(&self.moments(simd));
            let mut chosen = 1;
            if tuning::prefers_linear(median_sum, self.try_weights(simd, weights)) {
                (predictors[plane], chosen) = (Predictor::Linear(weights), 2);
            }
            let mut numbers = [[u8x32::splat(simd, 0); 2]; PATCH_HEIGHT / 2];
            for y in (0..self.height).step_by(2) {
                let pair = [
                    self.residuals[chosen][y],
                    self.residuals[chosen][(y + 1).min(self.height - 1)],
                ];
                [self.residuals[0][y], self.residuals[0][y + 1]] = pair;
                numbers[y / 2] = D::from_wide([zigzag::<S, D>(pair[0]), zigzag::<S, D>(pair[1])]);
            }
            emit::code_plane::<S, D>(
                simd,
                &numbers[..self.height.div_ceil(2)],
                &mut self.coded[plane],
            );
        }
        emit::stream::<D>(header, opening, predictors, &self.coded, self.height, &mut self.buffers)
    }

    /// Fills in a channel's terms and the median's residuals, and gives their zigzagged sum.
    #[inline(always)]
    fn try_median(&mut self, simd: S, channel: usize, above: u16) -> u32 {
        let zero = D::splat_wide(simd, 0);
        let (mut north, mut sum) = (D::splat_wide(simd, above.into()), zero);
        let has_west = D::wide_from_fn(simd, |x| -i32::from(x > 0));
        let has_east = D::wide_from_fn(simd, |x| -i32::from(x < PATCH_WIDTH - 1));
        let mut left_above = north;
        for (y, &row) in self.planes[channel][..self.height].iter().enumerate() {
            let left = zero.slide::<{ PATCH_WIDTH - 1 }>(row);
            let (west, north_west) = ((left - north) & has_west, (left_above - north) & has_west);
            self.terms[y] =
                [west, north_west, (north.slide::<1>(zero) - north) & has_east, row - north];
            let median = (west - north_west).max(west.min(zero)).min(west.max(zero));
            self.residuals[1][y] = signed::<S, D>(row - north - median);
            sum += zigzag::<S, D>(self.residuals[1][y]);
            (north, left_above) = (row, left);
        }
        D::total(sum)
    }

    #[inline(always)]
    fn moments(&self, simd: S) -> tuning::Moments {
        let mut sums = [[i32x8::splat(simd, 0); 5]; 4];
        for y in (1..self.height).step_by(2) {
            let [west, north_west, north_east, target] = self.terms[y];
            let largest = tuning::LARGEST_TERM as i16;
            let terms = [
                D::clamp_to_i16(west, largest),
                D::clamp_to_i16(north_west, largest),
                D::clamp_to_i16(north_east, largest),
                D::clamp_to_i16(self.residuals[0][y], largest),
                D::clamp_to_i16(target, largest),
            ];
            for i in 0..4 {
                for j in i..5 {
                    sums[i][j] += terms[i].pairwise_dot_product(terms[j]);
                }
            }
        }
        let mut moments = tuning::Moments::default();
        for i in 0..4 {
            for j in i..5 {
                moments[i][j] = sums[i][j].reduce_sum();
            }
        }
        moments
    }

    /// Fills in the residuals of these weights, and gives their zigzagged sum.
    #[inline(always)]
    fn try_weights(&mut self, simd: S, [a, b, c, d]: [i32; 4]) -> u32 {
        let (a, b) = (D::splat_wide(simd, a), D::splat_wide(simd, b));
        let (c, d) = (D::splat_wide(simd, c), D::splat_wide(simd, d));
        self.residuals[2][0] = self.residuals[1][0];
        let mut sum = zigzag::<S, D>(self.residuals[2][0]);
        for y in 1..self.height {
            let [west, north_west, north_east, target] = self.terms[y];
            let weighted = a * west + b * north_west + c * north_east + d * self.residuals[0][y];
            let offset = (weighted + D::splat_wide(simd, ROUNDING)) >> 3u32;
            self.residuals[2][y] = signed::<S, D>(target - offset);
            sum += zigzag::<S, D>(self.residuals[2][y]);
        }
        D::total(sum)
    }
}
