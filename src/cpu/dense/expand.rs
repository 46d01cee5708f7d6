//! Turns a predicted patch's stream into the zigzag number of each residual.

use super::emit::EACH_BYTE;
use super::rebuild::{Batch, Tile};
use crate::cpu::depth::Depth;
use crate::format::{Header, Rect};
use crate::reference::Damaged;
use crate::reference::bits::BitReader;
use crate::reference::dense::predicted::{FIRST_CODE, GROUP, Head, meaning};
use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x32, u16x16, u64x2};
use std::sync::LazyLock;

/// More than a sound patch has of unary numbers, or of bytes of low bits. As a power of two it
/// turns a check of bounds into a mask.
const CAPACITY: usize = 8192;

/// What one byte of unary numbers holds.
#[derive(Clone, Copy)]
struct UnaryByte {
    /// The zeros before each of its ones, a byte each.
    numbers: u64,
    count: usize,
    /// The zeros after its last one.
    open_zeros: u64,
    /// All ones if it has no one, so that the zeros before it stay open too.
    keeps_open: u64,
}

static UNARY_BYTES: [UnaryByte; 256] = {
    let mut table = [UnaryByte { numbers: 0, count: 0, open_zeros: 0, keeps_open: 0 }; 256];
    let mut bit = 0;
    while bit < 8 * 256 {
        let entry = &mut table[bit / 8];
        if (bit / 8) >> (bit % 8) & 1 == 1 {
            entry.numbers |= entry.open_zeros << (8 * entry.count);
            (entry.count, entry.open_zeros) = (entry.count + 1, 0);
        } else {
            entry.open_zeros += 1;
        }
        bit += 1;
    }
    table[0].keeps_open = u64::MAX;
    table
};

/// How to read a row of a plane whose two groups have some pair of codes.
#[derive(Clone, Copy)]
#[repr(C, align(256))]
struct RowPlan {
    /// For each sample, the two bytes in which its low bits start, and the factor that moves the
    /// first of them to bit 8.
    sources: [u8; 32],
    factors: [u16; 16],
    low_masks: [u16; 16],
    /// What a quotient counts for, and the bits that it may not have. 0 where there is none.
    scales: [u16; 16],
    overflow_masks: [u16; 16],
    /// For each group: what sums its quotients into a word's top byte, or 0 if it has none; and the
    /// unary numbers and bytes of low bits that it takes.
    adders: [u64; 2],
    quotients: [usize; 2],
    low_bytes: [usize; 2],
}

impl RowPlan {
    fn new(codes: [u32; 2], bits: u32) -> Self {
        let groups = codes.map(|code| meaning(code, bits));
        let first_bit = |x: usize| x % GROUP * groups[x / GROUP].1 as usize;
        let by_sample = |value: &dyn Fn(bool, u32) -> u32| {
            std::array::from_fn(|x| value(groups[x / GROUP].0, groups[x / GROUP].1) as u16)
        };
        Self {
            sources: std::array::from_fn(|at| (first_bit(at / 2) / 8 + at % 2) as u8),
            factors: std::array::from_fn(|x| 256 >> (first_bit(x) % 8)),
            low_masks: by_sample(&|_, k| (1 << k) - 1),
            scales: by_sample(&|is_rice, k| u32::from(is_rice) << k),
            // Under 32 too, so that the sum of eight fits a byte.
            overflow_masks: by_sample(&|is_rice, k| {
                if is_rice { 0xff << (bits - k).min(5) } else { 0 }
            }),
            adders: groups.map(|(is_rice, _)| u64::from(is_rice) * EACH_BYTE),
            quotients: groups.map(|(is_rice, _)| usize::from(is_rice) * GROUP),
            low_bytes: groups.map(|(_, k)| k as usize),
        }
    }
}

/// For 8 and 16 bits, by 16 times the right code plus the left.
static ROW_PLANS: LazyLock<[Box<[RowPlan; 256]>; 2]> = LazyLock::new(|| {
    [8, 16].map(|bits| {
        let plans: Vec<_> =
            (0..256).map(|codes| RowPlan::new([codes % bits, codes / 16 % bits], bits)).collect();
        plans.try_into().ok().expect("256 plans")
    })
});

/// For each unary number, what it adds to a code modulo 16.
const CHANGES: [u8; 16] = [0, 15, 1, 14, 2, 13, 3, 12, 4, 11, 5, 10, 6, 9, 7, 8];

/// How far a patch has been read, and what was wrong so far.
struct Progress<S: Simd> {
    unary_at: usize,
    low_at: usize,
    /// Each of these is or-ed together from: the changes of codes; the sums of groups' quotients
    /// plus 7, in the top byte; and the bits that quotients may not have.
    changes: u8,
    sums: u64,
    overflows: u16x16<S>,
}

pub(super) struct Expander {
    /// Both have room to read a whole vector from any place below `CAPACITY`.
    unary: [u8; CAPACITY + 16],
    low: [u8; CAPACITY + 16],
}

impl Expander {
    pub fn new() -> Box<Self> {
        Box::new(Self { unary: [0; CAPACITY + 16], low: [0; CAPACITY + 16] })
    }

    /// Reads all the unary numbers from bit `skipped` of `bytes` on. Gives the counts
    /// of numbers taken after which a reader would be in the last byte.
    #[inline(always)]
    fn read_unary(
        &mut self,
        bytes: &[u8],
        skipped: usize,
    ) -> Result<std::ops::Range<usize>, Damaged> {
        let (first, rest) = bytes.split_first().ok_or(Damaged)?;
        let mut entry = &UNARY_BYTES[usize::from(first >> skipped)];
        self.unary[..8].copy_from_slice(&entry.numbers.to_le_bytes());
        let (mut count, mut open_zeros) = (entry.count, entry.open_zeros - skipped as u64);
        let mut read = |byte: u8| {
            entry = &UNARY_BYTES[usize::from(byte)];
            let numbers = entry.numbers + open_zeros;
            self.unary[count % CAPACITY..][..8].copy_from_slice(&numbers.to_le_bytes());
            count += entry.count;
            open_zeros = (open_zeros & entry.keeps_open) + entry.open_zeros;
        };
        let (words, last_bytes) = rest.as_chunks::<4>();
        for word in words {
            // No sound number is that long, and refusing it keeps every number within its byte.
            if *word == [0; 4] {
                return Err(Damaged);
            }
            word.iter().copied().for_each(&mut read);
        }
        last_bytes.iter().copied().for_each(read);
        if count > CAPACITY {
            return Err(Damaged);
        }
        Ok(count + 1 - entry.count..count + 1)
    }

    /// Reads the changes to a plane's two codes, which are the nibbles of `codes`.
    #[inline(always)]
    fn read_codes<S: Simd, D: Depth>(&self, progress: &mut Progress<S>, codes: u8) -> u8 {
        let [left, right] =
            *self.unary[progress.unary_at % CAPACITY..].first_chunk().expect("room");
        progress.unary_at += 2;
        progress.changes |= left | right;
        let mask = D::BITS as u8 - 1;
        let left = codes.wrapping_add(CHANGES[usize::from(left % 16)]) & mask;
        left | codes.wrapping_add(CHANGES[usize::from(right % 16)] << 4) & mask << 4
    }

    /// Reads a plane's row into bytes `at` to `at + 15` of a lane of its tiles.
    #[inline(always)]
    fn read_row<S: Simd, D: Depth>(
        &self,
        progress: &mut Progress<S>,
        plan: &RowPlan,
        tiles: &mut [Tile],
        (lane, at): (usize, usize),
    ) {
        let simd = progress.overflows.simd;
        let mut quotients = [0; 2];
        let mut low = [u8x16::splat(simd, 0); 2];
        for half in 0..2 {
            let bytes = self.unary[progress.unary_at % CAPACITY..].first_chunk().expect("room");
            quotients[half] = u64::from_le_bytes(*bytes);
            progress.sums |= quotients[half].wrapping_mul(plan.adders[half]).wrapping_add(7 << 56);
            low[half] = u8x16::from_slice(simd, &self.low[progress.low_at % CAPACITY..][..16]);
            progress.unary_at += plan.quotients[half];
            progress.low_at += plan.low_bytes[half];
        }
        let (low, sources) = (low[0].combine(low[1]), u8x32::simd_from(simd, plan.sources));
        let factors = u16x16::simd_from(simd, plan.factors);
        let pairs: u16x16<S> = low.swizzle_dyn_within_blocks(sources).bitcast();
        let mut low_bits = (pairs * factors) >> 8u32;
        if D::BYTES == 2 {
            let pairs: u16x16<S> = low.swizzle_dyn_within_blocks(sources + 1).bitcast();
            low_bits |= (pairs * factors) & 0xff00;
        }
        let (first, second) = u64x2::simd_from(simd, quotients).to_bytes().widen();
        let quotients = first.combine(second);
        progress.overflows |= quotients & u16x16::simd_from(simd, plan.overflow_masks);
        let row = (quotients * u16x16::simd_from(simd, plan.scales))
            | (low_bits & u16x16::simd_from(simd, plan.low_masks));
        let (first, second) = row.split();
        first.narrow(second).store_slice(&mut tiles[0][lane][at..at + 16]);
        if D::BYTES == 2 {
            (first >> 8u32).narrow(second >> 8u32).store_slice(&mut tiles[1][lane][at..at + 16]);
        }
    }

    /// Adds a patch to `batch`, which is not full.
    #[inline(always)]
    pub fn expand<S: Simd, D: Depth>(
        &mut self,
        simd: S,
        header: &Header,
        rect: Rect,
        stream: &[u8],
        batch: &mut Batch,
    ) -> Result<(), Damaged> {
        let mut reader = BitReader::new(stream);
        let head = Head::take(&mut reader, header);
        let low_at = stream.len().checked_sub(head.low_bytes).ok_or(Damaged)?;
        let unary = stream.get(reader.position / 8..low_at).ok_or(Damaged)?;
        let sound_ends = self.read_unary(unary, reader.position % 8)?;
        self.low[..head.low_bytes].copy_from_slice(&stream[low_at..]);

        let (lane, numbers) = batch.add(header, rect, &head);
        let (lane, plans) = (lane % 16, &*ROW_PLANS[D::BYTES - 1]);
        let mut codes = [FIRST_CODE as u8 * 17; 4];
        let overflows = u16x16::splat(simd, 0);
        let mut progress = Progress { unary_at: 0, low_at: 0, changes: 0, sums: 0, overflows };
        let (mut rest, channels) = (numbers, header.channels().min(4));
        for y in (0..rect.height).step_by(2) {
            let tiles =
                rest.split_off_mut(..channels * D::BYTES).expect("tiles for each pair of rows");
            for (codes, tiles) in codes.iter_mut().zip(tiles.chunks_exact_mut(D::BYTES)) {
                *codes = self.read_codes::<S, D>(&mut progress, *codes);
                self.read_row::<S, D>(&mut progress, &plans[usize::from(*codes)], tiles, (lane, 0));
            }
            if y + 1 < rect.height {
                for (codes, tiles) in codes.iter().zip(tiles.chunks_exact_mut(D::BYTES)) {
                    self.read_row::<S, D>(
                        &mut progress,
                        &plans[usize::from(*codes)],
                        tiles,
                        (lane, 16),
                    );
                }
            }
        }
        // With their ones, quotients that sum to 24 take 32 bits.
        let is_sound = u32::from(progress.changes) < D::BITS
            && progress.sums >> 56 < 32
            && progress.overflows.reduce_max() == 0
            && sound_ends.contains(&progress.unary_at)
            && progress.low_at == head.low_bytes;
        if is_sound { Ok(()) } else { Err(Damaged) }
    }
}
