//! The vectorised `paeth` coder, which takes a run of 32 samples at a time.

use super::syntax::Header;
use crate::bytes::word_at;
use crate::codec::bits::Damaged;
use crate::codec::bits::bit_length;
use crate::codec::grid::Rect;
use crate::codec::paeth::syntax::{BLOCK_ROWS, RUN, width_of};
use crate::codec::payload::Payload;
use crate::codec::payload::Pieces;
use crate::codec::simd::depth::{Depth, SampleBytes};
use crate::codec::simd::pixels::{self, Rows, shuffle, with_channels};
use crate::error::{Error, Result};
use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x32, u16x16, u32x8};
use std::ops::Range;

/// A row of the widest patch has this many runs.
const MOST_RUNS: usize = 4;
/// Reading or writing a run touches at most this many bytes from its start.
const RUN_REACH: usize = 64;

/// The low bits of each width. A load is the cheapest way to spread one over a vector.
static MASKS: [u32; 32] = {
    let (mut masks, mut width) = ([0; 32], 1);
    while width < 32 {
        masks[width] = 2 * masks[width - 1] + 1;
        width += 1;
    }
    masks
};

/// A channel's row of one patch.
type Row<S, D> = [<D as Depth>::Run<S>; MOST_RUNS];

/// Of the three samples above, the nearest to `left + right - top`.
///
/// With `down` and `up` the distances from top to the lower and the higher side, these are the
/// target's distances from the higher and the lower side, and their difference is that from top.
/// If both sides lie one way from top, saturation makes the farther one win, as it should.
#[inline(always)]
fn nearest<S: Simd, V: SimdInt<S>>(left: V, top: V, right: V) -> V {
    let (lower, higher) = (left.min(right), left.max(right));
    let (down, up) = (top.saturating_sub(lower), higher.saturating_sub(top));
    let not_higher = down.saturating_sub(up).simd_le(up).select(top, lower);
    down.simd_le(up.saturating_sub(down)).select(higher, not_higher)
}

/// The prediction of a run, whose row above was `before`, `above[run]` and so on up to `runs`.
#[inline(always)]
fn predict<S: Simd, D: Depth>(
    before: D::Run<S>,
    above: &Row<S, D>,
    run: usize,
    runs: usize,
) -> D::Run<S> {
    let top = above[run % MOST_RUNS];
    // At an edge, the mirror image puts a sample beside itself.
    let mirrored = top.reverse();
    let before = if run == 0 { mirrored } else { before };
    let after = if run + 1 < runs { above[(run + 1) % MOST_RUNS] } else { mirrored };
    nearest(before.slide::<{ RUN - 1 }>(top), top, top.slide::<1>(after))
}

/// In each word, swaps the rows and columns of its 4x4 pairs of bits.
#[inline(always)]
fn transpose_pairs<S: Simd>(bytes: u8x32<S>) -> u8x32<S> {
    let mut words: u32x8<S> = bytes.bitcast();
    for (shift, mask) in [(6u32, 0x00cc_00cc), (12, 0x0000_f0f0)] {
        let swapped = (words ^ (words >> shift)) & mask;
        words ^= swapped ^ (swapped << shift);
    }
    words.to_bytes()
}

/// In each block, swaps the rows and columns of its 4x4 bytes.
#[inline(always)]
fn transpose_bytes<S: Simd>(bytes: u8x32<S>) -> u8x32<S> {
    shuffle(bytes, |at| at % 4 * 4 + at / 4)
}

/// A run's second half starts `width` bits into each of its numbers: `width / 2` words on, and one
/// bit more if the width is odd.
#[inline(always)]
fn unpack_run<S: Simd, D: Depth>(simd: S, words: &[u8; RUN_REACH], width: u32) -> D::Run<S> {
    let second = 4 * (width.min(16) as usize / 2);
    let mut bytes = [u8x32::splat(simd, 0); 2];
    for (byte, vector) in bytes[..D::BYTES].iter_mut().enumerate() {
        let block = u8x16::from_slice(simd, &words[16 * byte..][..16]);
        let blocks = block.combine(u8x16::from_slice(simd, &words[second + 16 * byte..][..16]));
        *vector = transpose_pairs(transpose_bytes(blocks));
    }
    // What a shift of 16-bit lanes moves from one 8-bit sample into the next, the mask drops.
    let mask = D::splat_run(simd, MASKS[width as usize % 32]);
    if D::BYTES == 1 {
        let words: u16x16<S> = bytes[0].bitcast();
        let shifted = words.split().0.combine((words >> (width % 2)).split().1);
        return D::to_run([shifted.to_bytes(); 2]) & mask;
    }
    let is_second =
        D::to_run([u8x32::from_fn(simd, |at| (at / 16) as u8); 2]).simd_ne(D::splat_run(simd, 0));
    let numbers = D::to_run(bytes);
    is_second.select(numbers >> (width % 2), numbers) & mask
}

/// Writes a run's words, and other bytes after them.
#[inline(always)]
fn pack_run<S: Simd, D: Depth>(deltas: D::Run<S>, width: u32, words: &mut [u8; RUN_REACH]) {
    let [first, second] = D::to_wide(D::from_run(deltas));
    let numbers = first | (second << width);
    // Each number has twice a sample's bits. Block 0 gets the low half, and block 1 the high.
    let [a, b]: SampleBytes<S> = D::from_wide([numbers, numbers >> D::BITS]);
    let (a, b) = (transpose_bytes(transpose_pairs(a)), transpose_bytes(transpose_pairs(b)));
    if D::BYTES == 1 {
        return a.store_slice(&mut words[..32]);
    }
    let (a, b) = (a.split(), b.split());
    a.0.combine(b.0).store_slice(&mut words[..32]);
    a.1.combine(b.1).store_slice(&mut words[32..]);
}

/// Decodes some patches of one row into `rows`, whose rows start with the first of those patches,
/// `stride` bytes apart.
#[inline(always)]
pub(super) fn decode_row<S: Simd, D: Depth>(
    simd: S,
    payload: &Payload,
    patch_row: usize,
    columns: &Range<usize>,
    rows: &mut [u8],
    stride: usize,
) -> Result<()> {
    let header = &Header::new(payload.grid, payload.flags);
    let mut padded = Vec::new();
    for number in header.patches_at(patch_row, columns) {
        let stream = payload.index.bytes_of(number..number + 1);
        let with_slack =
            payload.bytes.get(stream.start..stream.end + RUN_REACH).unwrap_or_else(|| {
                padded = [&payload.bytes[stream], &[0; RUN_REACH]].concat();
                &padded
            });
        let rect = header.rect_within(number, columns);
        // The default patch has one run, and then its rows stay in registers.
        with_channels!(header.channels(), C => match rect.width.div_ceil(RUN).min(MOST_RUNS) {
            1 if D::BYTES == 1 => decode_patch::<S, D, C>(simd, header, rect, 1, with_slack, rows, stride),
            runs => decode_patch::<S, D, C>(simd, header, rect, runs, with_slack, rows, stride),
        })
        .map_err(|Damaged| Error::damaged_patch(number))?;
    }
    Ok(())
}

/// `stream` is followed by [`RUN_REACH`] other bytes.
#[inline(always)]
fn decode_patch<S: Simd, D: Depth, const CHANNELS: usize>(
    simd: S,
    header: &Header,
    rect: Rect,
    runs: usize,
    mut stream: &[u8],
    rows: &mut [u8],
    stride: usize,
) -> Result<(), Damaged> {
    let (pixel_bytes, head_bytes) = (CHANNELS * D::BYTES, 4 + BLOCK_ROWS * D::BYTES);
    let half = D::splat_run(simd, 1 << (D::BITS - 1));
    let green_mask = D::splat_run(simd, if header.subtract_green { u32::MAX } else { 0 });
    let largest = D::splat_run(simd, header.pixel_type.max_sample());
    let mut planes = [[half; MOST_RUNS]; 4];
    let mut heads: &[u8] = &[];
    for y in 0..rect.height {
        let row = y % BLOCK_ROWS;
        if row == 0 {
            heads = stream.split_off(..CHANNELS * head_bytes).ok_or(Damaged)?;
        }
        let heads = &heads[..CHANNELS * head_bytes];
        for (channel, plane) in planes[..CHANNELS].iter_mut().enumerate() {
            let head = &heads[channel * head_bytes..];
            let width = width_of(word_at(head, 0) >> (4 * row) & 15, D::BITS)?;
            let base = &head[4 + row * D::BYTES..];
            let base = u32::from(base[0]) | u32::from(base[D::BYTES - 1]) << 8;
            let (base, mut before) = (D::splat_run(simd, base), half);
            for run in 0..runs {
                let deltas = unpack_run::<S, D>(simd, stream.first_chunk().ok_or(Damaged)?, width);
                stream = &stream[4 * width as usize..];
                let prediction = predict::<S, D>(before, plane, run, runs);
                before = std::mem::replace(&mut plane[run], prediction + (base + deltas));
            }
        }
        let output = &mut rows[y * stride + rect.left * pixel_bytes..][..rect.width * pixel_bytes];
        for run in 0..runs {
            let output = &mut output[run * RUN * pixel_bytes..];
            let [red, green, blue, alpha] = &planes;
            let added = (green[run] ^ half) & green_mask;
            let samples = [
                D::from_run((red[run] + added) & largest),
                D::from_run(green[run]),
                D::from_run(blue[run] + added),
                D::from_run(alpha[run]),
            ];
            let halves = output.split_at_mut(output.len().min(16 * pixel_bytes));
            pixels::store::<S, D, CHANNELS>(samples, halves.into());
        }
    }
    if stream.len() == RUN_REACH { Ok(()) } else { Err(Damaged) }
}

/// Encodes one row of patches from `rows`, the pixel rows that it covers.
#[inline(always)]
pub(super) fn encode_row<S: Simd, D: Depth>(
    simd: S,
    header: &Header,
    patch_row: usize,
    rows: &[u8],
) -> Pieces {
    let pixel_bytes = header.pixel_type.bytes_per_pixel();
    let mut pieces = Pieces::default();
    pieces.bytes.reserve(rows.len() / 2);
    let mut widened = Vec::new();
    let mut stream = vec![0; header.longest_patch() + RUN_REACH];
    for number in header.patches_in(patch_row..patch_row + 1) {
        let rect = header.patch_rect(number);
        let columns = rect.width.next_multiple_of(RUN);
        let source = if columns == rect.width {
            Rows { bytes: &rows[rect.left * pixel_bytes..], stride: header.row_bytes() }
        } else {
            let bytes = pixels::widen_patch(header, rect, columns, rows, &mut widened);
            Rows { bytes, stride: columns * pixel_bytes }
        };
        let length = with_channels!(header.channels(), C => match (columns / RUN).min(MOST_RUNS) {
            1 if D::BYTES == 1 => encode_patch::<S, D, C>(simd, header, rect, 1, source, &mut stream),
            runs => encode_patch::<S, D, C>(simd, header, rect, runs, source, &mut stream),
        });
        pieces.push(|piece| piece.extend_from_slice(&stream[..length]));
    }
    pieces
}

/// Gives the length of the stream.
#[inline(always)]
fn encode_patch<S: Simd, D: Depth, const CHANNELS: usize>(
    simd: S,
    header: &Header,
    rect: Rect,
    runs: usize,
    source: Rows,
    stream: &mut [u8],
) -> usize {
    let (pixel_bytes, head_bytes) = (CHANNELS * D::BYTES, 4 + BLOCK_ROWS * D::BYTES);
    let half = D::splat_run(simd, 1 << (D::BITS - 1));
    let green_mask = D::splat_run(simd, if header.subtract_green { u32::MAX } else { 0 });
    let mut planes = [[half; MOST_RUNS]; 4];
    let mut residuals = [half; MOST_RUNS];
    let (mut at, mut heads_at) = (0, 0);
    for y in 0..rect.height {
        let planes_above = planes;
        for run in 0..runs {
            let pixels = &source.bytes[y * source.stride + run * RUN * pixel_bytes..];
            let [a, b, c, d] =
                pixels::load::<S, D, CHANNELS>(simd, pixels.split_at(16 * pixel_bytes).into());
            let subtracted = (D::to_run(b) ^ half) & green_mask;
            let [red, green, blue, alpha] = &mut planes;
            (red[run], green[run]) = (D::to_run(a) - subtracted, D::to_run(b));
            (blue[run], alpha[run]) = (D::to_run(c) - subtracted, D::to_run(d));
        }
        let row = y % BLOCK_ROWS;
        if row == 0 {
            (heads_at, at) = (at, at + CHANNELS * head_bytes);
            stream[heads_at..at].fill(0);
        }
        for channel in 0..CHANNELS {
            let (above, samples) = (&planes_above[channel], &planes[channel]);
            // With half the range added, unsigned order is the residuals' signed order.
            let (mut lowest, mut highest) = (D::splat_run(simd, u32::MAX), D::splat_run(simd, 0));
            for run in 0..runs {
                let before = above[run.wrapping_sub(1) % MOST_RUNS];
                residuals[run] = (samples[run] - predict::<S, D>(before, above, run, runs)) ^ half;
                (lowest, highest) = (lowest.min(residuals[run]), highest.max(residuals[run]));
            }
            let (lowest, highest): (u32, u32) =
                (lowest.reduce_min().into(), highest.reduce_max().into());
            let code = bit_length(highest - lowest).min(15);
            let width = if code == 15 { 16 } else { code };
            let head = &mut stream[heads_at + channel * head_bytes..][..head_bytes];
            head[row / 2] |= (code as u8) << (row % 2 * 4);
            let base = (lowest ^ 1 << (D::BITS - 1)).to_le_bytes();
            head[4 + row * D::BYTES..][..D::BYTES].copy_from_slice(&base[..D::BYTES]);
            for &residuals in &residuals[..runs] {
                let words = stream[at..].first_chunk_mut().expect("room for the longest patch");
                pack_run::<S, D>(residuals - D::splat_run(simd, lowest), width, words);
                at += 4 * width as usize;
            }
        }
    }
    at
}
