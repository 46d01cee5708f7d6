//! The scalar `paeth` codec, which every faster one must equal.

use super::syntax::{BLOCK_ROWS, Header, RUN, width_of};
use crate::bytes::word_at;
use crate::codec::bits::{Damaged, bit_length, signed};
use crate::codec::grid::Rect;
use crate::codec::patch::Patch;
use std::cmp::Reverse;

/// Picks whichever of the three samples above is nearest to `left + right - top`. On a tie the larger wins.
fn nearest(left: u32, top: u32, right: u32) -> u32 {
    let target = (left + right) as i32 - top as i32;
    let rank = |sample: &u32| (target.abs_diff(*sample as i32), Reverse(*sample));
    [left, top, right].into_iter().min_by_key(rank).expect("three samples")
}

/// The prediction of each sample of row `y`, from the rows before it.
fn predict_row(plane: &[Vec<u32>], y: usize, columns: usize, bits: u32) -> Vec<u32> {
    let Some(above) = y.checked_sub(1).map(|y| &plane[y]) else {
        return vec![1 << (bits - 1); columns];
    };
    let predict =
        |x: usize| nearest(above[x.saturating_sub(1)], above[x], above[(x + 1).min(columns - 1)]);
    (0..columns).map(predict).collect()
}

/// Appends a run. Deltas `i` and `16 + i` form a number of `2 * width` bits, and each word takes
/// the next two bits of all sixteen numbers.
fn pack_run(deltas: &[u32], width: u32, stream: &mut Vec<u8>) {
    let pairs: [u32; 16] = std::array::from_fn(|i| deltas[i] | deltas[16 + i] << width);
    for k in 0..width {
        let word = (0..16).fold(0, |word, i| word | (pairs[i] >> (2 * k) & 3) << (2 * i));
        stream.extend(word.to_le_bytes());
    }
}

fn unpack_run(words: &[u8], width: u32) -> [u32; RUN] {
    let mut pairs = [0; 16];
    for k in 0..width as usize {
        let word = word_at(words, 4 * k);
        for (i, pair) in pairs.iter_mut().enumerate() {
            *pair |= (word >> (2 * i) & 3) << (2 * k);
        }
    }
    std::array::from_fn(|i| if i < 16 { pairs[i] % (1 << width) } else { pairs[i - 16] >> width })
}

pub(super) fn encode(header: &Header, rect: Rect, rows: &[u8], stream: &mut Vec<u8>) {
    let bits = header.pixel_type.coded_bits();
    let base_bytes = header.pixel_type.bytes_per_sample();
    let columns = rect.width.next_multiple_of(RUN);
    let mut patch = Patch::load(header, rect, columns, rows);
    if header.subtract_green {
        patch.subtract_green(bits);
    }
    let head_bytes = 4 + BLOCK_ROWS * base_bytes;
    for first_row in (0..rect.height).step_by(BLOCK_ROWS) {
        let heads_at = stream.len();
        stream.resize(heads_at + header.channels() * head_bytes, 0);
        for y in first_row..rect.height.min(first_row + BLOCK_ROWS) {
            for (channel, plane) in patch.planes.iter().enumerate() {
                let residuals: Vec<i32> =
                    (plane[y].iter().zip(predict_row(plane, y, columns, bits)))
                        .map(|(sample, prediction)| signed(sample.wrapping_sub(prediction), bits))
                        .collect();
                let base = *residuals.iter().min().expect("a row has samples");
                let deltas: Vec<u32> = residuals.iter().map(|value| value.abs_diff(base)).collect();
                let largest = deltas.iter().max().expect("a row has samples");
                let code = bit_length(*largest).min(15);
                let width = if code == 15 { 16 } else { code };

                let head = &mut stream[heads_at + channel * head_bytes..];
                let row = y - first_row;
                head[row / 2] |= (code as u8) << (row % 2 * 4);
                head[4 + row * base_bytes..][..base_bytes]
                    .copy_from_slice(&base.to_le_bytes()[..base_bytes]);
                for run in deltas.chunks(RUN) {
                    pack_run(run, width, stream);
                }
            }
        }
    }
}

pub(super) fn decode(header: &Header, rect: Rect, mut stream: &[u8]) -> Result<Patch, Damaged> {
    let bits = header.pixel_type.coded_bits();
    let base_bytes = header.pixel_type.bytes_per_sample();
    let columns = rect.width.next_multiple_of(RUN);
    let head_bytes = 4 + BLOCK_ROWS * base_bytes;
    let mut patch = Patch { planes: vec![Vec::new(); header.channels()] };
    for first_row in (0..rect.height).step_by(BLOCK_ROWS) {
        let heads = stream.split_off(..header.channels() * head_bytes).ok_or(Damaged)?;
        for y in first_row..rect.height.min(first_row + BLOCK_ROWS) {
            for (plane, head) in patch.planes.iter_mut().zip(heads.chunks(head_bytes)) {
                let row = y - first_row;
                let width = width_of(word_at(head, 0) >> (4 * row) & 15, bits)?;
                let base = &head[4 + row * base_bytes..][..base_bytes];
                let base = base.iter().rfold(0, |base, &byte| base << 8 | u32::from(byte));

                let mut samples = predict_row(plane, y, columns, bits);
                for run in samples.chunks_mut(RUN) {
                    let words = stream.split_off(..4 * width as usize).ok_or(Damaged)?;
                    for (sample, delta) in run.iter_mut().zip(unpack_run(words, width)) {
                        *sample = (*sample + base + delta) % (1 << bits);
                    }
                }
                plane.push(samples);
            }
        }
    }
    if !stream.is_empty() {
        return Err(Damaged);
    }
    if header.subtract_green {
        patch.add_green(bits);
    }
    Ok(patch)
}
