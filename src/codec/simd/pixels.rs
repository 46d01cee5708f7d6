//! Moves samples between interleaved pixels and vectors of one channel.
//!
//! A vector's two blocks of 16 bytes stand for two runs of 16 pixels, which need not be neighbours.
//! No byte crosses between the blocks, as that is slow with AVX2.

use super::depth::{Depth, SampleBytes};
use crate::codec::grid::Grid;
use crate::codec::grid::Rect;
use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x32};

/// Sixteen pixels of the widest type take this many bytes.
const MOST_BYTES: usize = 16 * 8;

/// Interleaves the bytes of two vectors, within each block.
#[inline(always)]
pub(crate) fn zip<S: Simd>(a: u8x32<S>, b: u8x32<S>) -> [u8x32<S>; 2] {
    // From the portable form below, the compiler makes twice as many instructions of half the width.
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = a.simd.level().as_avx2() {
        use std::arch::x86_64::{__m256i, _mm256_unpackhi_epi8, _mm256_unpacklo_epi8};
        fearless_simd::kernel!(
            #[inline(always)]
            fn unpack(avx2: Avx2, a: __m256i, b: __m256i) -> [__m256i; 2] {
                [_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)]
            }
        );
        let [low, high] = unpack(avx2, a.into(), b.into());
        return [low.simd_into(a.simd), high.simd_into(a.simd)];
    }
    let ((a0, a1), (b0, b1)) = (a.split(), b.split());
    [a0.zip_low(b0).combine(a1.zip_low(b1)), a0.zip_high(b0).combine(a1.zip_high(b1))]
}

#[inline(always)]
fn unzip<S: Simd>(a: u8x32<S>, b: u8x32<S>) -> [u8x32<S>; 2] {
    let ((a0, a1), (b0, b1)) = (a.split(), b.split());
    [a0.unzip_low(b0).combine(a1.unzip_low(b1)), a0.unzip_high(b0).combine(a1.unzip_high(b1))]
}

/// Each byte of a block from the place in it that `source` gives.
#[inline(always)]
pub(crate) fn shuffle<S: Simd>(bytes: u8x32<S>, source: impl Fn(usize) -> usize) -> u8x32<S> {
    bytes.swizzle_dyn_within_blocks(u8x32::from_fn(bytes.simd, |at| source(at % 16) as u8))
}

/// Byte `at` of a block comes from vector number `(at + turn) % 3`.
#[inline(always)]
fn braid<S: Simd>([a, b, c]: [u8x32<S>; 3], turn: usize) -> u8x32<S> {
    let owner = u8x32::from_fn(a.simd, |at| ((at % 16 + turn) % 3) as u8);
    owner.simd_eq(0).select(a, owner.simd_eq(1).select(b, c))
}

/// One byte of each channel of 16 pixels, in memory order.
#[inline(always)]
fn weave<S: Simd>([a, b, c, d]: [u8x32<S>; 4], channels: usize) -> [u8x32<S>; 4] {
    match channels {
        1 => [a; 4],
        2 => {
            let [first, second] = zip(a, b);
            [first, second, a, a]
        }
        3 => {
            // Byte 3i + channel falls on a different place of its block for each i, and 11 undoes
            // a factor of 3 modulo 16.
            let placed = [
                shuffle(a, |at| at * 11 % 16),
                shuffle(b, |at| (at + 15) * 11 % 16),
                shuffle(c, |at| (at + 14) * 11 % 16),
            ];
            [braid(placed, 0), braid(placed, 1), braid(placed, 2), a]
        }
        _ => {
            let (even, odd) = (zip(a, c), zip(b, d));
            let (front, back) = (zip(even[0], odd[0]), zip(even[1], odd[1]));
            [front[0], front[1], back[0], back[1]]
        }
    }
}

#[inline(always)]
fn unweave<S: Simd>([a, b, c, d]: [u8x32<S>; 4], channels: usize) -> [u8x32<S>; 4] {
    match channels {
        1 => [a; 4],
        2 => {
            let [first, second] = unzip(a, b);
            [first, second, a, a]
        }
        3 => [
            shuffle(braid([a, c, b], 0), |i| 3 * i % 16),
            shuffle(braid([a, c, b], 2), |i| (3 * i + 1) % 16),
            shuffle(braid([a, c, b], 1), |i| (3 * i + 2) % 16),
            a,
        ],
        _ => {
            let (front, back) = (unzip(a, b), unzip(c, d));
            let (even, odd) = (unzip(front[0], back[0]), unzip(front[1], back[1]));
            [even[0], odd[0], even[1], odd[1]]
        }
    }
}

#[inline(always)]
fn store_whole<S: Simd, D: Depth, const CHANNELS: usize>(
    [a, b, c, d]: [SampleBytes<S>; 4],
    [first, second]: [&mut [u8]; 2],
) {
    let low = weave([a[0], b[0], c[0], d[0]], CHANNELS);
    let high = weave([a[1], b[1], c[1], d[1]], CHANNELS);
    let length = 16 * CHANNELS * D::BYTES;
    let (first, second) = (&mut first[..length], &mut second[..length]);
    for i in 0..CHANNELS {
        let vectors = if D::BYTES == 1 { [low[i]; 2] } else { zip(low[i], high[i]) };
        for (j, vector) in vectors[..D::BYTES].iter().enumerate() {
            let (at, blocks) = (16 * (i * D::BYTES + j), vector.split());
            blocks.0.store_slice(&mut first[at..at + 16]);
            blocks.1.store_slice(&mut second[at..at + 16]);
        }
    }
}

/// Writes two runs of 16 pixels, or as much of each as its slice has room for.
#[inline(always)]
pub(crate) fn store<S: Simd, D: Depth, const CHANNELS: usize>(
    samples: [SampleBytes<S>; 4],
    [first, second]: [&mut [u8]; 2],
) {
    let length = 16 * CHANNELS * D::BYTES;
    if first.len() >= length && second.len() >= length {
        return store_whole::<S, D, CHANNELS>(samples, [first, second]);
    }
    let [mut a, mut b] = [[0; MOST_BYTES]; 2];
    store_whole::<S, D, CHANNELS>(samples, [&mut a, &mut b]);
    for (run, whole) in [(first, a), (second, b)] {
        let length = length.min(run.len());
        run[..length].copy_from_slice(&whole[..length]);
    }
}

/// Reads two runs of 16 pixels. Channels that the image lacks hold no meaning.
#[inline(always)]
pub(crate) fn load<S: Simd, D: Depth, const CHANNELS: usize>(
    simd: S,
    [first, second]: [&[u8]; 2],
) -> [SampleBytes<S>; 4] {
    let length = 16 * CHANNELS * D::BYTES;
    let (first, second) = (&first[..length], &second[..length]);
    let mut vectors = [u8x32::splat(simd, 0); 8];
    for (i, vector) in vectors[..CHANNELS * D::BYTES].iter_mut().enumerate() {
        let block = u8x16::from_slice(simd, &first[16 * i..][..16]);
        *vector = block.combine(u8x16::from_slice(simd, &second[16 * i..][..16]));
    }
    let [a, b, c, d, e, f, g, h] = vectors;
    let [a, b, c, d] = match D::BYTES {
        1 => [[a; 2], [b; 2], [c; 2], [d; 2]],
        _ => [unzip(a, b), unzip(c, d), unzip(e, f), unzip(g, h)],
    };
    let low = unweave([a[0], b[0], c[0], d[0]], CHANNELS);
    let high = unweave([a[1], b[1], c[1], d[1]], CHANNELS);
    [[low[0], high[0]], [low[1], high[1]], [low[2], high[2]], [low[3], high[3]]]
}

/// Evaluates an expression with the number of channels as a constant, so that loops over them unroll.
macro_rules! with_channels {
    ($channels:expr, $name:ident => $body:expr) => {
        $crate::codec::simd::with_constant!($channels, $name => $body; 1 2 3 4)
    };
}
pub(crate) use with_channels;

/// Rows of pixels in the caller's memory.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub bytes: &'a [u8],
    /// Rows start this many bytes apart.
    pub stride: usize,
}

/// Copies the pixels under `rect` to `buffer` as rows of `columns` pixels, repeating the last.
pub(crate) fn widen_patch<'a>(
    grid: &Grid,
    rect: Rect,
    columns: usize,
    rows: &[u8],
    buffer: &'a mut Vec<u8>,
) -> &'a mut [u8] {
    let size = grid.pixel_type.bytes_per_pixel();
    buffer.clear();
    for row in rows.chunks(grid.row_bytes()) {
        let pixels = &row[rect.bytes(grid)];
        buffer.extend_from_slice(pixels);
        (rect.width..columns)
            .for_each(|_| buffer.extend_from_slice(&pixels[pixels.len() - size..]));
    }
    buffer
}

/// A core's own cache can be expected to hold this many bytes.
const LARGEST_FETCH: usize = 512 << 10;

/// Brings rows into the cache in the order in which memory is fastest. A patch walks down them, which
/// a CPU's prefetcher does not foresee.
pub(crate) fn prefetch(rows: &[u8]) {
    if rows.len() <= LARGEST_FETCH {
        std::hint::black_box(rows.iter().step_by(64).fold(0, |bits, byte| bits | byte));
    }
}
