//! Turns a predicted patch's stream into the zigzag number of each residual.

use super::emit::EACH_BYTE;
use super::rebuild::Batch;
use crate::cpu::depth::Depth;
use crate::format::{Header, Rect};
use crate::reference::Damaged;
use crate::reference::bits::{BitReader, unzigzag};
use crate::reference::dense::predicted::{FIRST_CODE, GROUP, Head, meaning};
use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u16x8, u16x16, u64x2};

/// More than a sound patch has of unary numbers, or of bytes of low bits. As a power of two it
/// turns a check of bounds into a mask.
const CAPACITY: usize = 8192;

/// What one byte of unary numbers holds.
#[derive(Clone, Copy)]
struct UnaryByte {
    /// The zeros before each of its ones, a byte each.
    numbers: u64,
    count: u8,
    /// The zeros after its last one.
    open_zeros: u8,
    /// All ones if it has no one, so that the zeros before it stay open too.
    keeps_open: u32,
}

static UNARY_BYTES: [UnaryByte; 256] = {
    let mut table = [UnaryByte { numbers: 0, count: 0, open_zeros: 0, keeps_open: 0 }; 256];
    let mut bit = 0;
    while bit < 8 * 256 {
        let entry = &mut table[bit / 8];
        if (bit / 8) >> (bit % 8) & 1 == 1 {
            entry.numbers |= (entry.open_zeros as u64) << (8 * entry.count);
            (entry.count, entry.open_zeros) = (entry.count + 1, 0);
        } else {
            entry.open_zeros += 1;
        }
        bit += 1;
    }
    table[0].keeps_open = u32::MAX;
    table
};

/// How to read a group that has some code.
#[derive(Clone, Copy)]
#[repr(align(128))]
struct GroupPlan {
    /// For each sample, the two bytes in which its low bits start, and the factor that moves the
    /// first of them to bit 8.
    sources: [u8; 16],
    factors: [u16; GROUP],
    low_masks: [u16; GROUP],
    /// 2^k.
    scales: [u16; GROUP],
    /// All ones if the samples have quotients; and the bits that no quotient may have.
    quotient_mask: u64,
    overflow_mask: u64,
    /// The unary numbers and the bytes of low bits that it takes.
    quotients: usize,
    low_bytes: usize,
}

const fn group_plans(bits: u32) -> [GroupPlan; 16] {
    let mut plans = [GroupPlan {
        sources: [0; 16],
        factors: [0; GROUP],
        low_masks: [0; GROUP],
        scales: [0; GROUP],
        quotient_mask: 0,
        overflow_mask: 0,
        quotients: 0,
        low_bytes: 0,
    }; 16];
    let mut i = 0;
    while i < GROUP * bits as usize {
        let (plan, sample) = (&mut plans[i / GROUP], i % GROUP);
        let (is_rice, k) = meaning((i / GROUP) as u32, bits);
        let first_bit = sample * k as usize;
        plan.sources[2 * sample] = (first_bit / 8) as u8;
        plan.sources[2 * sample + 1] = (first_bit / 8 + 1) as u8;
        plan.factors[sample] = 256 >> (first_bit % 8);
        plan.low_masks[sample] = ((1u32 << k) - 1) as u16;
        plan.scales[sample] = (1u32 << k) as u16;
        plan.low_bytes = k as usize;
        if is_rice {
            (plan.quotient_mask, plan.quotients) = (u64::MAX, GROUP);
            plan.overflow_mask = ((0xff << (bits - k)) & 0xff) * EACH_BYTE;
        }
        i += 1;
    }
    plans
}

static GROUP_PLANS: [[GroupPlan; 16]; 2] = [group_plans(8), group_plans(16)];

pub(super) struct Expander {
    /// Both have room to read a whole vector from any place below `CAPACITY`.
    unary: [u8; CAPACITY + 16],
    low: [u8; CAPACITY + 16],
}

#[inline(always)]
fn both<S: Simd>(simd: S, left: [u16; GROUP], right: [u16; GROUP]) -> u16x16<S> {
    u16x8::simd_from(simd, left).combine(u16x8::simd_from(simd, right))
}

impl Expander {
    pub fn new() -> Box<Self> {
        Box::new(Self { unary: [0; CAPACITY + 16], low: [0; CAPACITY + 16] })
    }

    /// Reads all the unary numbers from bit `skipped` of `bytes` on, each under 32. Gives the counts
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
        let mut count = usize::from(entry.count);
        let mut open_zeros = u32::from(entry.open_zeros) - skipped as u32;
        let mut seen = 0;
        for &byte in rest {
            entry = &UNARY_BYTES[usize::from(byte)];
            let numbers = entry.numbers + u64::from(open_zeros);
            self.unary[count % CAPACITY..][..8].copy_from_slice(&numbers.to_le_bytes());
            seen |= numbers;
            count += usize::from(entry.count);
            open_zeros = (open_zeros & entry.keeps_open) + u32::from(entry.open_zeros);
        }
        if seen & 0xe0 != 0 || count > CAPACITY {
            return Err(Damaged);
        }
        Ok(count + 1 - usize::from(entry.count)..count + 1)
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
        let (plans, channels) = (&GROUP_PLANS[D::BYTES - 1], header.channels().min(4));
        let mut codes = [[FIRST_CODE; 2]; 4];
        let (mut unary_at, mut low_at) = (0, 0);
        // Bits that are set only if the patch is damaged.
        let mut faults = 0;
        for y in 0..rect.height {
            let planes = &mut numbers[y / 2 * channels * D::BYTES..][..channels * D::BYTES];
            for (codes, plane) in codes.iter_mut().zip(planes.chunks_exact_mut(D::BYTES)) {
                if y % 2 == 0 {
                    for code in &mut *codes {
                        let change = u32::from(self.unary[unary_at % CAPACITY]);
                        *code = code.wrapping_add_signed(unzigzag(change)) % D::BITS;
                        faults |= u64::from(change / D::BITS);
                        unary_at += 1;
                    }
                }
                let [left, right] =
                    [&plans[codes[0] as usize % 16], &plans[codes[1] as usize % 16]];
                let mut quotients = [0; 2];
                let mut low = [u8x16::splat(simd, 0); 2];
                for (half, plan) in [left, right].into_iter().enumerate() {
                    let bytes = self.unary[unary_at % CAPACITY..].first_chunk().expect("room");
                    quotients[half] = u64::from_le_bytes(*bytes) & plan.quotient_mask;
                    // The top byte of the product is their sum. With their ones, 24 make 32 bits.
                    let sum = quotients[half].wrapping_mul(EACH_BYTE) >> 56;
                    faults |= (quotients[half] & plan.overflow_mask) | (sum + 7) >> 5;
                    low[half] = u8x16::from_slice(simd, &self.low[low_at % CAPACITY..][..16]);
                    unary_at += plan.quotients;
                    low_at += plan.low_bytes;
                }
                let low = low[0].combine(low[1]);
                let sources = u8x16::simd_from(simd, left.sources)
                    .combine(u8x16::simd_from(simd, right.sources));
                let factors = both(simd, left.factors, right.factors);
                let pairs: u16x16<S> = low.swizzle_dyn_within_blocks(sources).bitcast();
                let mut low_bits = (pairs * factors) >> 8u32;
                if D::BYTES == 2 {
                    let pairs: u16x16<S> = low.swizzle_dyn_within_blocks(sources + 1).bitcast();
                    low_bits |= (pairs * factors) & 0xff00;
                }
                let (first, second) = u64x2::simd_from(simd, quotients).to_bytes().widen();
                let row = (first.combine(second) * both(simd, left.scales, right.scales))
                    | (low_bits & both(simd, left.low_masks, right.low_masks));
                let (low_bytes, high_bytes) = row.narrow(row >> 8u32).split();
                for (tile, bytes) in plane.iter_mut().zip([low_bytes, high_bytes]) {
                    bytes.store_slice(&mut tile[lane % 16][y % 2 * 16..][..16]);
                }
            }
        }
        let is_sound = faults == 0 && sound_ends.contains(&unary_at) && low_at == head.low_bytes;
        if is_sound { Ok(()) } else { Err(Damaged) }
    }
}
