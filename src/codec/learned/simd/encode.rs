//! Encodes patches, with a lane for each pixel of a strip's row.

use super::mixture::ByteSlots;
use super::predict::{Matrices, Predictor};
use crate::codec::grid::Rect;
use crate::codec::learned::context::{OFFSETS, Pixel};
use crate::codec::learned::stream::{self, STRIP_COLUMNS, STRIPS, Slots};
use crate::codec::learned::{RankedPixels, SIDE};
use crate::codec::payload::Pieces;
use fearless_simd::prelude::*;
use fearless_simd::{i32x16, u32x16};

/// One channel of a patch's row has this many more columns on either side.
const MARGIN: usize = 3;
type Row = [i32; MARGIN + SIDE + MARGIN];

/// Moves the rows down to row `y`. The row itself starts with the pixel above it, and the rows above with their own.
fn load_row(channels: &mut [[Row; 3]], pixels: &RankedPixels, rect: Rect, y: usize) {
    let loaded: [Pixel; SIDE] =
        std::array::from_fn(|x| pixels.get(rect.left + x.min(rect.width - 1), y));
    for (channel, [row, above, two_above]) in channels.iter_mut().enumerate() {
        let first = if y == 0 { loaded[0][channel] } else { row[MARGIN] };
        row[..MARGIN].fill(first);
        (*two_above, *above) = (if y == 1 { *row } else { *above }, *row);
        for (x, sample) in row[MARGIN..].iter_mut().enumerate() {
            *sample = loaded[x.min(SIDE - 1)][channel];
        }
    }
}

#[inline(always)]
fn slots_of<S: Simd>(slots: &ByteSlots<S>, byte: u32x16<S>) -> [[u32; STRIP_COLUMNS]; 2] {
    [slots.first(byte).to_array(), slots.first(byte + 1).to_array()]
}

/// Encodes the patches at `rects` of a row of patches.
#[inline(always)]
pub(in super::super) fn encode_row<S: Simd>(
    simd: S,
    matrices: &Matrices,
    pixels: &RankedPixels,
    rects: &[Rect],
) -> Pieces {
    let (samples, mut pieces) = (matrices.samples, Pieces::default());
    let mut predictor = Predictor::new(simd, matrices);
    let lanes = i32x16::load_array(simd, std::array::from_fn(|lane| lane as i32));
    let mut channels = vec![[[0; MARGIN + SIDE + MARGIN]; 3]; samples.channels];
    let (mut strips, mut bytes) = (<[Vec<Slots>; STRIPS]>::default(), Vec::new());
    for &rect in rects {
        for y in 0..rect.height {
            load_row(&mut channels, pixels, rect, y);
            for (strip, left) in strips.iter_mut().zip((0..rect.width).step_by(STRIP_COLUMNS)) {
                let x = lanes + left as i32;
                // The patch's first pixel has no neighbours, and all of them count as 0.
                let kept = (x + y as i32).simd_ne(0).to_vector();
                for (channel, rows) in channels.iter().enumerate() {
                    let west = &rows[0][MARGIN + left - 1..][..STRIP_COLUMNS];
                    predictor.west[channel] = i32x16::from_slice(simd, west) & kept;
                    for (tap, (across, down)) in OFFSETS.into_iter().enumerate() {
                        let near =
                            &rows[-down as usize][(MARGIN + left).wrapping_add_signed(across)..];
                        let near = if y == 0 && down < 0 { west } else { &near[..STRIP_COLUMNS] };
                        predictor.near[channel][tap] = i32x16::from_slice(simd, near) & kept;
                    }
                }
                predictor.start(x, i32x16::splat(simd, y as i32));
                bytes.clear();
                for (channel, rows) in channels.iter().enumerate() {
                    let mixture = predictor.mixture(channel);
                    let sample =
                        i32x16::from_slice(simd, &rows[0][MARGIN + left..][..STRIP_COLUMNS]);
                    predictor.observe(channel, sample);
                    let sample: u32x16<S> = sample.bitcast();
                    let high = sample >> (samples.bits - 8);
                    bytes.push(slots_of(&mixture.high_byte(), high));
                    if samples.bits == 16 {
                        bytes.push(slots_of(&mixture.low_byte(high), sample & 255));
                    }
                }
                for lane in 0..STRIP_COLUMNS.min(rect.width - left) {
                    strip.extend(
                        bytes.iter().map(|[first, end]| Slots::from(first[lane]..end[lane])),
                    );
                }
            }
        }
        let coded = strips.each_ref().map(|strip| stream::encode_strip(strip));
        pieces.push(|piece| stream::write_patch(coded.each_ref().map(Vec::as_slice), piece));
        strips.iter_mut().for_each(Vec::clear);
    }
    pieces
}
