//! Chooses the codes of a predicted patch and writes its stream.
//!
//! A vector holds two rows of a plane, with a group of eight samples in each of its 64-bit lanes. The lanes are the
//! upper row's left and right groups, and then the lower row's.

use crate::codec::bits::BitWriter;
use crate::codec::dense::syntax::{
    FIRST_CODE, GROUP, Head, Header, Opening, PATCH_HEIGHT, Predictor,
};
use crate::codec::dense::tuning::CODE_SCALES;
use crate::codec::simd::depth::{Depth, SampleBytes};
use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8, u8x32, u32x8, u64x4};

/// Multiplying a byte by this repeats it in all eight places.
const EACH_BYTE: u64 = u64::MAX / 255;
const EVEN_BYTES: u64 = 0x00ff_00ff_00ff_00ff;

/// What four groups add to the stream.
#[derive(Clone, Copy, Default)]
pub(super) struct CodedRows {
    /// Each group has some unary numbers here, and then their length in bits. The first group's `changes` lead to
    /// both codes.
    changes: [u32; 2],
    quotients: [[u32; 2]; 4],
    /// Each number has this many low bits, so a group's low bits take as many bytes.
    widths: [u64; 4],
    /// With 8 bits, the first of these has each group's low bits back to back. With 16 bits, they are the low and
    /// the high bytes of each number's low bits.
    low: [[u64; 4]; 2],
}

/// This is indexed by plane, and then by pair of rows.
pub(super) type CodedPlanes = [[CodedRows; PATCH_HEIGHT / 2]; 4];

#[inline(always)]
pub(super) fn sum_of_bytes<S: Simd>(groups: u64x4<S>) -> u64x4<S> {
    let bytes: u8x32<S> = groups.bitcast();
    // From the portable form below, the compiler makes five instructions and not one.
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = bytes.simd.level().as_avx2() {
        use std::arch::x86_64::{__m256i, _mm256_sad_epu8, _mm256_setzero_si256};
        fearless_simd::kernel!(
            #[inline(always)]
            fn sums(avx2: Avx2, bytes: __m256i) -> __m256i {
                _mm256_sad_epu8(bytes, _mm256_setzero_si256())
            }
        );
        return sums(avx2, bytes.into()).simd_into(bytes.simd);
    }
    let fours: u64x4<S> = bytes.pairwise_widening_add().pairwise_widening_add().bitcast();
    (fours + (fours >> 32u32)) & 0xffff_ffff
}

/// Small numbers are compared in halves of a lane, for which there are more instructions.
#[inline(always)]
fn halves<S: Simd>(lanes: u64x4<S>) -> i32x8<S> {
    lanes.bitcast()
}

#[inline(always)]
fn other_row<S: Simd>(lanes: u64x4<S>) -> u64x4<S> {
    lanes.slide::<2>(lanes)
}

/// Gives the lowest and the highest code that `tuning::likely_code` could choose, in the halves of each lane.
#[inline(always)]
fn code_bounds<S: Simd, D: Depth>([low, high]: SampleBytes<S>) -> i32x8<S> {
    let mut sums = sum_of_bytes(low.bitcast());
    if D::BYTES == 2 {
        sums += sum_of_bytes(high.bitcast()) << 8u32;
    }
    sums += other_row(sums);
    let (simd, sums) = (sums.simd, halves(sums | sums << 32u32));
    let scaled = ((sums + 8) * i32x8::from_fn(simd, |at| CODE_SCALES[at % 2] as i32)) >> 10u32;
    // A float holds so small a number exactly, and its exponent is then the number's bit length plus 126.
    let exponents = f32x8::float_from(scaled + scaled + 1).bitcast::<i32x8<S>>() >> 23u32;
    sums.simd_eq(0).select(sums, (exponents - 126).min(D::BITS as i32 - 1))
}

/// Gives the low `widths` bits of each byte, which are at most 8, and then the rest of each byte shifted down.
#[inline(always)]
fn split_bytes<S: Simd>(bytes: u64x4<S>, widths: u64x4<S>) -> [u64x4<S>; 2] {
    let low = bytes & ((u64x4::splat(bytes.simd, EACH_BYTE) << widths) - EACH_BYTE);
    [low, (bytes ^ low) >> widths]
}

/// Gives the unary numbers of quotients that fit 32 bits.
#[inline(always)]
fn unary<S: Simd>(quotients: u64x4<S>) -> u64x4<S> {
    // Byte i becomes the place of the one that ends number i.
    let mut places = quotients + (EACH_BYTE - 1);
    for shift in [8u32, 16, 32] {
        places += places << shift;
    }
    let (places, one) = (places.bitcast::<u32x8<S>>(), u32x8::splat(places.simd, 1));
    let mut ones = one << (places & 31);
    for shift in [8u32, 16, 24] {
        ones |= one << ((places >> shift) & 31);
    }
    let ones: u64x4<S> = ones.bitcast();
    (ones | ones >> 32u32) & 0xffff_ffff
}

/// Puts the bytes of each lane back to back, given that each has only `widths` bits.
#[inline(always)]
fn close_gaps<S: Simd>(bytes: u64x4<S>, widths: u64x4<S>) -> u64x4<S> {
    let (mut bits, mut gap) = (bytes, u64x4::splat(bytes.simd, 8) - widths);
    for kept in [EVEN_BYTES, 0x0000_ffff_0000_ffff, 0xffff_ffff] {
        bits = (bits & kept) | (bits & !kept) >> gap;
        gap += gap;
    }
    bits
}

/// Codes a plane's zigzagged residuals, which come in pairs of rows. A last row with none below it must come twice.
#[inline(always)]
pub(super) fn code_plane<S: Simd, D: Depth>(
    simd: S,
    pairs: &[SampleBytes<S>],
    coded: &mut [CodedRows],
) {
    // With the bounds found first, a mispredicted branch below is discovered sooner.
    let mut bounds = [i32x8::splat(simd, 0); PATCH_HEIGHT / 2];
    for (bounds, &numbers) in bounds.iter_mut().zip(pairs) {
        *bounds = code_bounds::<S, D>(numbers);
    }
    let mut codes = u64x4::splat(simd, FIRST_CODE.into());
    for ((coded, &numbers), &bounds) in coded.iter_mut().zip(pairs).zip(&bounds) {
        *coded = code_rows::<S, D>(numbers, bounds, &mut codes);
    }
}

/// Replaces the `previous` codes by those of these two rows.
#[inline(always)]
fn code_rows<S: Simd, D: Depth>(
    [low, high]: SampleBytes<S>,
    bounds: i32x8<S>,
    previous: &mut u64x4<S>,
) -> CodedRows {
    let (simd, low, high): (S, u64x4<S>, u64x4<S>) = (low.simd, low.bitcast(), high.bitcast());
    let (zero, one) = (i32x8::splat(simd, 0), u64x4::splat(simd, 1));
    let highest = halves(bounds.bitcast::<u64x4<S>>() >> 32u32);
    let mut codes: u64x4<S> = halves(*previous).max(bounds).min(highest).bitcast();
    loop {
        let is_plain = halves(codes).simd_eq(D::BITS as i32 - 1);
        let widths =
            is_plain.select(i32x8::splat(simd, D::BITS as i32), (halves(codes) - 1).max(zero));
        let low_widths: u64x4<S> = widths.min(8).bitcast();
        let widths: u64x4<S> = widths.bitcast();
        let [mut low_bits, mut quotients] = split_bytes(low, low_widths);
        let [high_bits, high_quotients] = split_bytes(high, widths - low_widths);
        let mut zeros = sum_of_bytes(quotients);
        if D::BYTES == 2 {
            let shift = u64x4::splat(simd, 8) - low_widths;
            zeros += sum_of_bytes(high_quotients) << shift;
            quotients |= high_quotients << shift;
        } else {
            low_bits = close_gaps(low_bits, widths);
        }
        let overflows = halves(zeros).simd_gt(32 - GROUP as i32);
        if overflows.any_true() {
            let steps: u64x4<S> = overflows.select(halves(one), zero).bitcast();
            codes += steps | other_row(steps);
            continue;
        }

        let has_no_unary = is_plain | halves(codes).simd_eq(0);
        let lengths: u64x4<S> = has_no_unary.select(zero, halves(zeros) + GROUP as i32).bitcast();
        let ones: u64x4<S> = has_no_unary.select(zero, halves(unary(quotients))).bitcast();
        let step = (halves(codes) - halves(*previous)) << (32 - D::BITS.ilog2());
        let change: u64x4<S> = ((step >> (31 - D::BITS.ilog2())) ^ (step >> 31u32)).bitcast();
        *previous = codes;
        return CodedRows {
            changes: [(1 | 2 << change[1]) << change[0], (change[0] + change[1] + 2) as u32],
            quotients: bytemuck::cast(<[u64; 4]>::from(ones | lengths << 32u32)),
            widths: widths.into(),
            low: [low_bits.into(), high_bits.into()],
        };
    }
}

/// Puts eight numbers of `width` bits back to back, given their low and their high bytes.
#[inline(always)]
fn join_wide([low, high]: [u64; 2], width: u64) -> u128 {
    let number =
        |i: usize| u64::from(u16::from_le_bytes([low.to_le_bytes()[i], high.to_le_bytes()[i]]));
    let four =
        |first: usize| (0..4).fold(0, |bits, i| bits | number(first + i) << (i as u64 * width));
    u128::from(four(0)) | u128::from(four(4)) << (4 * width)
}

/// Either part of a stream has fewer bytes than this. It is a power of two, which turns a check of bounds into a mask.
const CAPACITY: usize = 8192;

/// Appends bits with no branch: it always stores a whole word, and keeps the last byte open.
struct UnaryWriter<'a> {
    bytes: &'a mut [u8; CAPACITY + 16],
    at: usize,
    pending: u64,
    pending_bits: u32,
}

impl UnaryWriter<'_> {
    #[inline(always)]
    fn put(&mut self, [bits, length]: [u32; 2]) {
        self.pending |= u64::from(bits) << self.pending_bits;
        self.pending_bits += length;
    }

    /// At most 56 bits may be put between two flushes.
    #[inline(always)]
    fn flush(&mut self) {
        self.bytes[self.at % CAPACITY..][..8].copy_from_slice(&self.pending.to_le_bytes());
        self.at += self.pending_bits as usize / 8;
        self.pending >>= self.pending_bits & 56;
        self.pending_bits %= 8;
    }
}

/// Room for a stream's two parts, and for a whole group after each.
pub(super) struct Buffers {
    unary: [u8; CAPACITY + 16],
    low: [u8; CAPACITY + 16],
}

impl Default for Buffers {
    fn default() -> Self {
        Self { unary: [0; _], low: [0; _] }
    }
}

#[inline(always)]
pub(super) fn stream<D: Depth>(
    header: &Header,
    opening: Opening,
    predictors: [Predictor; 4],
    planes: &CodedPlanes,
    height: usize,
    buffers: &mut Buffers,
) -> Vec<u8> {
    // The head's length does not depend on `low_bytes`, so the unary numbers can be written first.
    let mut head = Head { opening, low_bytes: 0, predictors };
    let head_bits = head.bits(header);
    let mut writer = UnaryWriter {
        bytes: &mut buffers.unary,
        at: head_bits / 8,
        pending: 0,
        pending_bits: head_bits as u32 % 8,
    };
    let mut low_bytes = 0;
    let mut put_row = |rows: &CodedRows, is_upper: bool| {
        if is_upper {
            writer.put(rows.changes);
            if D::BYTES == 2 {
                writer.flush();
            }
        }
        for group in if is_upper { [0, 1] } else { [2, 3] } {
            writer.put(rows.quotients[group]);
            writer.flush();
            let (low, width) = ([rows.low[0][group], rows.low[1][group]], rows.widths[group]);
            let bits = if D::BYTES == 2 { join_wide(low, width) } else { low[0].into() };
            buffers.low[low_bytes % CAPACITY..][..8 * D::BYTES]
                .copy_from_slice(&bits.to_le_bytes()[..8 * D::BYTES]);
            low_bytes += width as usize;
        }
    };
    let planes = &planes[..header.channels()];
    for pair in 0..height.min(PATCH_HEIGHT).div_ceil(2) {
        for plane in planes {
            put_row(&plane[pair], true);
        }
        if 2 * pair + 1 < height {
            for plane in planes {
                put_row(&plane[pair], false);
            }
        }
    }
    head.low_bytes = low_bytes;
    let unary_end = writer.at + usize::from(writer.pending_bits > 0);
    let mut stream = BitWriter::with_capacity(unary_end + low_bytes);
    head.put(&mut stream, header);
    let mut stream = stream.finish();
    stream.resize(head_bits / 8 + 1, 0);
    stream[head_bits / 8] |= buffers.unary[head_bits / 8];
    stream.extend_from_slice(&buffers.unary[stream.len()..unary_end]);
    stream.extend_from_slice(&buffers.low[..low_bytes]);
    stream
}
