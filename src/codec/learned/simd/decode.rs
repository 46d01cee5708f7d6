//! Decodes four patches at once, with a lane for each strip. As in the shader, each strip is one row behind the strip on
//! its left, so that both have decoded the pixels that the other needs.

use super::LANES;
use super::mixture::ByteSlots;
use super::predict::{Matrices, Numbers, Predictor};
use crate::codec::bits::Damaged;
use crate::codec::interface::PatchRun;
use crate::codec::learned::context::{OFFSETS, stored_channel};
use crate::codec::learned::stream::{LEAST_STATE, STRIP_COLUMNS, STRIPS, StripReader};
use crate::codec::learned::{FIRST_PATCH, SIDE};
use crate::codec::payload::{Payload, look_up};
use crate::error::{Error, Result};
use fearless_simd::prelude::*;
use fearless_simd::{i32x16, mask32x16, u32x16};
use std::ops::Range;

/// A strip's row is kept with this many columns of its left neighbour, and two of its right one.
const MARGIN: usize = 3;
const KEPT_COLUMNS: usize = MARGIN + STRIP_COLUMNS + 2;

/// One channel of each lane's row, and of the two rows above it.
type Rows = [[Numbers; KEPT_COLUMNS]; 3];

struct Output<'a> {
    /// The rows start at the left edge of the first patch that is decoded.
    rows: &'a mut [u8],
    stride: usize,
}

#[inline(always)]
pub(in super::super) fn decode_row<S: Simd>(
    simd: S,
    matrices: &Matrices,
    payload: &Payload,
    PatchRun { row, columns }: PatchRun,
    rows: &mut [u8],
    stride: usize,
) -> Result<()> {
    let (grid, mut predictor) = (&payload.grid, Predictor::new(simd, matrices));
    let patches = grid.patches_at(row, columns);
    for first in patches.clone().step_by(LANES / STRIPS) {
        let group = first..patches.end.min(first + LANES / STRIPS);
        let mut strips = [StripReader::default(); LANES];
        let mut are_open = [true; LANES / STRIPS];
        for (place, patch) in group.clone().enumerate() {
            match StripReader::of_patch(payload.piece(FIRST_PATCH + patch)) {
                Ok(opened) => strips[place * STRIPS..][..STRIPS].copy_from_slice(&opened),
                Err(Damaged) => are_open[place] = false,
            }
        }
        let left = (first - patches.start) * SIDE * grid.pixel_type.bytes_per_pixel();
        let output = Output { rows: &mut rows[left..], stride };
        decode_group(simd, &mut predictor, matrices, payload, group.clone(), &mut strips, output);
        for ((patch, strips), is_open) in group.zip(strips.chunks(STRIPS)).zip(are_open) {
            if !is_open || !strips.iter().all(StripReader::has_ended) {
                return Err(Error::damaged_patch(patch));
            }
        }
    }
    Ok(())
}

/// Decodes a byte in each lane that `is_coded`. The search leaves `guess` in steps that double, and then bisects.
#[inline(always)]
fn take<S: Simd>(
    slots: &ByteSlots<S>,
    guess: i32x16<S>,
    is_coded: mask32x16<S>,
    states: &mut u32x16<S>,
    strips: &mut [StripReader; LANES],
) -> u32x16<S> {
    let (slot, zero) = (*states & 0xffff, u32x16::splat(states.simd, 0));
    // The byte is at least `byte` and less than `limit`. Those two have the slots `first` and `end`.
    let (mut byte, mut limit) = (zero, is_coded.select(zero + 256, zero + 1));
    let (mut first, mut end) = (zero, zero + 65536);
    let mut probe: u32x16<S> = guess.max(1).min(255).bitcast();
    let mut is_open = is_coded;
    for step in [1, 1, 2, 4, 8, 16, 32, 64].into_iter().chain(std::iter::repeat(128)) {
        let found = slots.first_within(probe);
        let is_above = found.simd_le(slot);
        let (rises, falls) = (is_open & is_above, is_open & !is_above);
        (byte, first) = (rises.select(probe, byte), rises.select(found, first));
        (limit, end) = (falls.select(probe, limit), falls.select(found, end));
        let half = (limit - byte) >> 1;
        is_open = half.simd_ne(0);
        if !is_open.any_true() {
            break;
        }
        probe = is_above.select(byte + half.min(step), limit - half.min(step));
    }
    *states = is_coded.select((end - first) * (*states >> 16) + slot - first, *states);
    let mut hungry = (states.simd_lt(LEAST_STATE) & is_coded).to_bitmask();
    let mut refilled = states.to_array();
    while hungry != 0 {
        let lane = hungry.trailing_zeros() as usize % LANES;
        strips[lane].state = refilled[lane];
        strips[lane].refill();
        refilled[lane] = strips[lane].state;
        hungry &= hungry - 1;
    }
    *states = u32x16::load_array(states.simd, refilled);
    byte
}

/// Moves every lane down a row, and gives that row the last pixels of the strip on its left.
fn start_row(rows: &mut Rows) {
    rows.copy_within(..2, 1);
    let [row, above, _] = rows;
    for column in 0..MARGIN {
        for lane in 0..LANES {
            if lane % STRIPS == 0 {
                row[column][lane] = above[MARGIN][lane];
                above[column][lane] = above[MARGIN][lane];
            } else {
                row[column][lane] = above[STRIP_COLUMNS + column][lane - 1];
            }
        }
    }
}

/// Gives the row above the first pixels of the strip on its right, which that strip has just decoded.
fn extend_above([row, above, _]: &mut Rows) {
    for column in MARGIN..MARGIN + 2 {
        for lane in 0..LANES {
            above[STRIP_COLUMNS + column][lane] = match lane % STRIPS == STRIPS - 1 {
                true => above[MARGIN + STRIP_COLUMNS - 1][lane],
                false => row[column][lane + 1],
            };
        }
    }
}

#[inline(always)]
fn decode_group<S: Simd>(
    simd: S,
    predictor: &mut Predictor<S>,
    matrices: &Matrices,
    payload: &Payload,
    patches: Range<usize>,
    strips: &mut [StripReader; LANES],
    mut output: Output,
) {
    let (samples, last) = (matrices.samples, payload.grid.patch_rect(patches.end - 1));
    let size = ((patches.len() - 1) * SIDE + last.width, last.height);
    let lanes = i32x16::load_array(simd, std::array::from_fn(|lane| lane as i32));
    let mut states = u32x16::load_array(simd, strips.map(|strip| strip.state));
    let mut channels = vec![[[[0; LANES]; KEPT_COLUMNS]; 3]; samples.channels];
    for step in 0..size.1 + STRIPS - 1 {
        channels.iter_mut().for_each(start_row);
        let y = -(lanes & 3) + step as i32;
        let (is_top, is_second) = (y.simd_eq(0), y.simd_eq(1));
        for x in 0..STRIP_COLUMNS {
            if x == STRIP_COLUMNS / 2 {
                channels.iter_mut().for_each(extend_above);
            }
            for (channel, rows) in channels.iter().enumerate() {
                let west = i32x16::load_array_ref(simd, &rows[0][MARGIN + x - 1]);
                predictor.west[channel] = west;
                for (tap, (across, down)) in OFFSETS.into_iter().enumerate() {
                    let column = (MARGIN + x).wrapping_add_signed(across);
                    let mut near = i32x16::load_array_ref(simd, &rows[-down as usize][column]);
                    if step <= STRIPS && down < 0 {
                        let above = i32x16::load_array_ref(simd, &rows[1][column]);
                        near = is_top.select(west, is_second.select(above, near));
                    }
                    predictor.near[channel][tap] = near;
                }
            }
            let column = lanes * STRIP_COLUMNS as i32 + x as i32;
            predictor.start(column & (SIDE as i32 - 1), y);
            let is_coded = column.simd_lt(size.0 as i32) & y.simd_ge(0) & y.simd_lt(size.1 as i32);
            for (channel, rows) in channels.iter_mut().enumerate() {
                let mixture = predictor.mixture(channel);
                let guess = mixture.likely_edge(states & 0xffff);
                let mut sample = take(
                    &mixture.high_byte(),
                    guess >> (samples.bits - 8),
                    is_coded,
                    &mut states,
                    strips,
                );
                if samples.bits == 16 {
                    let guess = guess - (sample << 8).bitcast::<i32x16<S>>();
                    let low = take(&mixture.low_byte(sample), guess, is_coded, &mut states, strips);
                    sample = (sample << 8) + low;
                }
                // A pixel past the image's edge repeats the last one within it.
                let sample = is_coded.select(sample.bitcast(), predictor.west[channel]);
                predictor.observe(channel, sample);
                sample.store_array(&mut rows[0][MARGIN + x]);
                if (step, x) == (0, 0) {
                    let first = is_top.select(sample, i32x16::splat(simd, 0));
                    rows[0][..MARGIN].fill(first.to_array());
                }
            }
        }
        store_rows(&channels, step, size, payload, &mut output);
    }
    for (strip, state) in strips.iter_mut().zip(states.to_array()) {
        strip.state = state;
    }
}

/// Writes the row that each lane has decoded in this step, as far as it lies within `width` and `height`.
fn store_rows(
    channels: &[Rows],
    step: usize,
    (width, height): (usize, usize),
    Payload { grid, values, .. }: &Payload,
    Output { rows: output, stride }: &mut Output,
) {
    let (sample_bytes, pixel_bytes) =
        (grid.pixel_type.bytes_per_sample(), grid.pixel_type.bytes_per_pixel());
    for (lane, left) in (0..width).step_by(STRIP_COLUMNS).enumerate() {
        let Some(y) = step.checked_sub(lane % STRIPS).filter(|&y| y < height) else { continue };
        let pixels = &mut output[y * *stride..][left * pixel_bytes..width * pixel_bytes];
        for (channel, rows) in channels.iter().enumerate() {
            let at = stored_channel(channel, channels.len()) * sample_bytes;
            let columns = &rows[0][MARGIN..][..STRIP_COLUMNS];
            for (pixel, numbers) in pixels.chunks_exact_mut(pixel_bytes).zip(columns) {
                let sample = numbers[lane] as u16;
                let [low, high] =
                    if values.is_empty() { sample } else { look_up(values, sample) }.to_le_bytes();
                pixel[at + sample_bytes - 1] = high;
                pixel[at] = low;
            }
        }
    }
}
