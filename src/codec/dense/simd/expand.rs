//! Turns a predicted patch's stream into its residuals.

use super::emit::sum_of_bytes;
use super::rebuild::{PatchLanes, Tile};
use crate::codec::bits::{self, BitReader, Damaged};
use crate::codec::dense::syntax::{FIRST_CODE, GROUP, Head, Header, meaning};
use crate::codec::grid::Rect;
use crate::codec::simd::depth::{Depth, Sixteen};
use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x32, u16x16, u32x8};
use std::sync::LazyLock;

/// A valid patch has fewer unary numbers than this, and fewer bytes in either part of its stream. It is a
/// power of two, which turns a check of bounds into a mask.
const CAPACITY: usize = 8192;

/// This lists the unary numbers that end in a byte, a byte each, as if the first of them also began there.
static UNARY: [u64; 256] = {
    let (mut table, mut value) = ([0; 256], 1);
    while value < 256 {
        let zeros = (value as u32).trailing_zeros();
        table[value] = zeros as u64 | table[value >> (zeros + 1)] << 8;
        value += 1;
    }
    table
};

/// How to read a row of a plane, given the codes of its two groups. A vector of numbers holds two rows of an
/// 8-bit image, or one row of a 16-bit image. A vector of quotients always holds two rows.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct RowPlan {
    /// For the low and for the high byte of each 16-bit lane, `sources` names the two bytes in which its low
    /// bits start. Multiplying by `factors` moves the first of those bits to bit 8.
    sources: [[u8; 32]; 2],
    factors: [[u16; 16]; 2],
    low_masks: [u8; 32],
    /// A quotient is multiplied by this.
    scales: [u16; 16],
    /// These say which of its row's unary numbers each sample takes, whether it takes one at all, and which
    /// bits of that number would overflow the sample.
    quotient_sources: [u8; 32],
    quotient_masks: [u8; 32],
    overflow_masks: [u8; 32],
    /// A row consumes this many bytes of low bits.
    low_bytes: usize,
    left_low_bytes: usize,
    /// For each group, bit 3 + n is set if the unary number n changes its code to one with quotients. Each row's place
    /// depends on the row before, and this shortens that chain by two look-ups.
    next_quotients: [u32; 2],
}

impl RowPlan {
    fn new(codes: [u32; 2], bits: u32) -> Self {
        use std::array::from_fn;
        let [(left_is_rice, left_k), (right_is_rice, right_k)] =
            codes.map(|code| meaning(code, bits));
        let is_right = |x: usize| x / GROUP % 2 == 1;
        let is_rice = |x: usize| if is_right(x) { right_is_rice } else { left_is_rice };
        let k = |x: usize| if is_right(x) { right_k } else { left_k } as usize;
        let size = bits as usize / 8;
        // With 16 bits, each group's low bits are loaded into a block of their own.
        let first_bit = |byte: usize| {
            let x = byte / size;
            let skipped = if size == 1 && is_right(x) { GROUP * left_k as usize } else { 0 };
            skipped + x % GROUP * k(x) + byte % size * 8
        };
        Self {
            sources: [0, 1]
                .map(|half| from_fn(|at| ((first_bit(at / 2 * 2 + half) / 8 + at % 2) % 16) as u8)),
            factors: [0, 1].map(|half| from_fn(|lane| 256 >> (first_bit(2 * lane + half) % 8))),
            low_masks: from_fn(|at| (((1u32 << k(at / size)) - 1) >> (at % size * 8)) as u8),
            scales: from_fn(|lane| (1u32 << k(2 * lane / size)) as u16),
            quotient_sources: from_fn(|x| (x % if left_is_rice { 16 } else { GROUP }) as u8),
            quotient_masks: from_fn(|x| if is_rice(x) { 0xff } else { 0 }),
            overflow_masks: from_fn(|x| (0xff_u32 << (bits as usize - k(x))) as u8),
            low_bytes: (left_k + right_k) as usize,
            left_low_bytes: left_k as usize,
            next_quotients: codes.map(|code| {
                let is_rice =
                    |&n: &u32| meaning(code.wrapping_add_signed(bits::unzigzag(n)) % bits, bits).0;
                (0..bits).filter(is_rice).map(|n| (GROUP as u32) << n).sum()
            }),
        }
    }

    /// Joins quotients with their low bits.
    #[inline(always)]
    fn numbers<S: Simd>(&self, quotients: u16x16<S>, low: u8x32<S>) -> u16x16<S> {
        let simd = low.simd;
        let first = low.swizzle_dyn_within_blocks(u8x32::simd_from(simd, self.sources[0]));
        let second = low.swizzle_dyn_within_blocks(u8x32::simd_from(simd, self.sources[1]));
        let first = first.bitcast::<u16x16<S>>() * u16x16::simd_from(simd, self.factors[0]);
        let second = second.bitcast::<u16x16<S>>() * u16x16::simd_from(simd, self.factors[1]);
        let masks: u16x16<S> = u8x32::simd_from(simd, self.low_masks).bitcast();
        let low_bits = ((first >> 8u32) | (second & 0xff00)) & masks;
        (quotients * u16x16::simd_from(simd, self.scales)) | low_bits
    }
}

/// The plans for 8 and for 16 bits. The index is 16 times the right group's code plus the left group's.
static ROW_PLANS: LazyLock<[Box<[RowPlan; 256]>; 2]> = LazyLock::new(|| {
    [8, 16].map(|bits| {
        let plans: Vec<_> =
            (0..256).map(|codes| RowPlan::new([codes % bits, codes / 16 % bits], bits)).collect();
        plans.try_into().ok().expect("256 plans")
    })
});

/// Maps two unary numbers, in the nibbles of a byte, to what each adds to its code modulo 16.
static CHANGES: [u8; 256] = {
    let changes = [0, 15, 1, 14, 2, 13, 3, 12, 4, 11, 5, 10, 6, 9, 7, 8];
    let (mut table, mut at) = ([0; 256], 0);
    while at < 256 {
        table[at] = changes[at % 16] | changes[at / 16] << 4;
        at += 1;
    }
    table
};

/// A place in a patch's unary numbers and in its bytes of low bits.
#[derive(Clone, Copy, Default)]
struct Place {
    unary: usize,
    low: usize,
}

impl Place {
    #[inline(always)]
    fn pass(&mut self, row: &RowPlan, quotients: usize) {
        self.unary += quotients;
        self.low += row.low_bytes;
    }
}

/// What was wrong with a patch's quotients so far.
struct Faults<S: Simd> {
    /// The largest sum of a group.
    sums: u32x8<S>,
    /// The bits that quotients may not have.
    overflows: u8x32<S>,
}

pub(super) struct Expander {
    /// Both buffers are padded, so that a whole vector can be accessed at any index below `CAPACITY`.
    unary: [u8; CAPACITY + 80],
    low: [u8; CAPACITY + 80],
}

#[inline(always)]
fn load_blocks<S: Simd>(simd: S, bytes: &[u8; CAPACITY + 80], [a, b]: [usize; 2]) -> u8x32<S> {
    u8x16::from_slice(simd, &bytes[a % CAPACITY..][..16])
        .combine(u8x16::from_slice(simd, &bytes[b % CAPACITY..][..16]))
}

#[inline(always)]
fn unzigzag<S: Simd, V: SimdInt<S>>(numbers: V) -> V {
    let half = numbers >> 1u32;
    half ^ (half + half - numbers)
}

impl Expander {
    pub fn new() -> Box<Self> {
        Box::new(Self { unary: [0; CAPACITY + 80], low: [0; CAPACITY + 80] })
    }

    /// Reads all the unary numbers in `bytes`, with a 0 for each of the `skipped` first bits. It returns how
    /// many numbers a valid patch may consume, given that it must end in the last byte.
    #[inline(always)]
    fn read_unary(
        &mut self,
        bytes: &[u8],
        skipped: usize,
    ) -> Result<std::ops::Range<usize>, Damaged> {
        if bytes.is_empty() || bytes.len() > CAPACITY {
            return Err(Damaged);
        }
        // The copy has a word of ones before it, and zeros after it.
        let padded = &mut self.low[..bytes.len() + 16];
        padded[..8].fill(0xff);
        padded[8..][..bytes.len()].copy_from_slice(bytes);
        padded[8 + bytes.len()..][..8].fill(0);
        padded[8] |= (1 << skipped) - 1;

        let mut count = 0;
        for window in padded.array_windows::<16>().step_by(8) {
            let numbers: &mut [u8; 72] = self.unary[count..].first_chunk_mut().ok_or(Damaged)?;
            let mut at = 0;
            for &[ref before @ .., byte] in window.array_windows::<9>() {
                // A number that began over 64 bits ago is cut to that, which is still too long to be valid.
                let begun = u64::from_le_bytes(*before).leading_zeros();
                let ended = UNARY[usize::from(byte)] + u64::from(begun);
                numbers[at..at + 8].copy_from_slice(&ended.to_le_bytes());
                at += u32::from(byte).count_ones() as usize;
            }
            count += at;
        }
        let in_last_byte = padded[7 + bytes.len()].count_ones() as usize;
        Ok(count + 1 - in_last_byte..count.min(CAPACITY) + 1)
    }

    /// Reads two rows of a plane into a lane of its tiles.
    #[inline(always)]
    fn read_rows<S: Simd, D: Depth>(
        &self,
        faults: &mut Faults<S>,
        plan: &RowPlan,
        [upper, lower]: [Place; 2],
        (tiles, lane): (&mut [Tile], usize),
    ) {
        let simd = faults.sums.simd;
        let quotients = load_blocks(simd, &self.unary, [upper.unary, lower.unary])
            .swizzle_dyn_within_blocks(u8x32::simd_from(simd, plan.quotient_sources))
            & u8x32::simd_from(simd, plan.quotient_masks);
        faults.overflows |= quotients & u8x32::simd_from(simd, plan.overflow_masks);
        faults.sums = faults.sums.max(sum_of_bytes(quotients.bitcast()).bitcast::<u32x8<S>>());
        if D::BYTES == 1 {
            let low = load_blocks(simd, &self.low, [upper.low, lower.low]);
            unzigzag(plan.numbers(quotients.bitcast(), low).to_bytes())
                .store_slice(&mut tiles[0][lane]);
        } else {
            let (first, second) = quotients.widen();
            let above = load_blocks(simd, &self.low, [upper.low, upper.low + plan.left_low_bytes]);
            let below = load_blocks(simd, &self.low, [lower.low, lower.low + plan.left_low_bytes]);
            let numbers = plan.numbers(first, above).combine(plan.numbers(second, below));
            let [low, high] = Sixteen::from_run(unzigzag(numbers));
            low.store_slice(&mut tiles[0][lane]);
            high.store_slice(&mut tiles[1][lane]);
        }
    }

    /// Adds a patch to `lanes`, which must have a free lane.
    #[inline(always)]
    pub fn expand<S: Simd, D: Depth, const CHANNELS: usize>(
        &mut self,
        simd: S,
        header: &Header,
        rect: Rect,
        stream: &[u8],
        lanes: &mut PatchLanes,
    ) -> Result<(), Damaged> {
        let mut reader = BitReader::new(stream);
        let head = Head::take(&mut reader, header);
        let low_at = stream.len().checked_sub(head.low_bytes).ok_or(Damaged)?;
        let unary = stream.get(reader.position / 8..low_at).ok_or(Damaged)?;
        let valid_ends = self.read_unary(unary, reader.position % 8)?;
        self.low[..head.low_bytes].copy_from_slice(&stream[low_at..]);

        let (lane, residuals) = lanes.add(header, rect, &head);
        let (lane, all_plans) = (lane % 16, &*ROW_PLANS[D::BYTES - 1]);
        let mut faults = Faults { sums: u32x8::splat(simd, 0), overflows: u8x32::splat(simd, 0) };
        let mut place = Place { unary: reader.position % 8, low: 0 };
        // A plane's two codes are the nibbles of a byte.
        let (mut codes, mut changes) = ([FIRST_CODE as u8 * 17; CHANNELS], 0);
        let mut plans = [&all_plans[usize::from(codes[0])]; CHANNELS];
        for (pair, tiles) in residuals.chunks_exact_mut(CHANNELS * D::BYTES).enumerate() {
            let mut uppers = [(place, 0); CHANNELS];
            for ((codes, plan), upper) in codes.iter_mut().zip(&mut plans).zip(&mut uppers) {
                let two: [u8; 2] =
                    *self.unary[place.unary % CAPACITY..].first_chunk().expect("room");
                let count = |group: usize| {
                    plan.next_quotients[group].wrapping_shr(two[group].into()) as usize & GROUP
                };
                let quotients = count(0) + count(1);
                let two = u16::from_le_bytes(two);
                changes |= two;
                let change = CHANGES[usize::from((two | two >> 4) as u8)];
                *codes = match D::BYTES {
                    1 => codes.wrapping_add(change & 0x77) & 0x77,
                    _ => {
                        codes.wrapping_add(change) & 0x0f | codes.wrapping_add(change & 0xf0) & 0xf0
                    }
                };
                place.unary += 2;
                (*plan, *upper) = (&all_plans[usize::from(*codes)], (place, quotients));
                place.pass(plan, quotients);
            }
            let has_lower = 2 * pair + 1 < rect.height;
            for (((upper, quotients), plan), tiles) in
                uppers.into_iter().zip(plans).zip(tiles.chunks_exact_mut(D::BYTES))
            {
                let mut lower = upper;
                if has_lower {
                    lower = place;
                    place.pass(plan, quotients);
                }
                self.read_rows::<S, D>(&mut faults, plan, [upper, lower], (tiles, lane));
            }
        }
        // With the one bit that ends each, quotients that sum to 24 take 32 bits.
        let is_valid = u32::from(changes as u8 | (changes >> 8) as u8) < D::BITS
            && faults.sums.reduce_max() <= 24
            && faults.overflows.reduce_max() == 0
            && valid_ends.contains(&place.unary)
            && place.low == head.low_bytes;
        if is_valid { Ok(()) } else { Err(Damaged) }
    }
}
