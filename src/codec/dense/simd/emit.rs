//! Chooses the codes of a predicted patch and writes its stream, eight samples to a 64-bit word.

use crate::codec::bits::{signed, zigzag};
use crate::codec::dense::syntax::{
    FIRST_CODE, GROUP, Head, Header, Opening, PATCH_HEIGHT, Predictor, meaning,
};
use crate::codec::dense::tuning;
use crate::codec::simd::depth::Depth;

/// Zigzagged residuals, indexed by plane, pair of rows, and low or high byte. The four words are the upper row's
/// left and right groups, then the lower row's.
pub(super) type Numbers = [[[[u64; 4]; 2]; PATCH_HEIGHT / 2]; 4];

/// Multiplying a byte by this repeats it in all eight places.
pub(super) const EACH_BYTE: u64 = u64::MAX / 255;
const EVEN_BYTES: u64 = 0x00ff_00ff_00ff_00ff;

/// The low and the high bytes of a group's numbers.
type Group = [u64; 2];

#[inline(always)]
fn sum_of_bytes(word: u64) -> u32 {
    let pairs = (word & EVEN_BYTES) + (word >> 8 & EVEN_BYTES);
    (pairs.wrapping_mul(0x0001_0001_0001_0001) >> 48) as u32
}

/// Each byte shifted right by `shift`, which is at most 8.
#[inline(always)]
fn shift_bytes(word: u64, shift: u32) -> u64 {
    (word >> shift) & ((0xff >> shift) * EACH_BYTE)
}

/// A group's quotients, a byte each, if their unary numbers fit 32 bits.
#[inline(always)]
fn quotients<D: Depth>([low, high]: Group, k: u32) -> Option<u64> {
    let (quotients, excess) = match k {
        _ if D::BYTES == 1 => (shift_bytes(low, k), 0),
        8.. => (shift_bytes(high, k - 8), 0),
        // If nothing is in excess, no bit of `high` passes into the next byte.
        _ => (shift_bytes(low, k) | high << (8 - k), shift_bytes(high, k)),
    };
    let is_small = (excess | quotients & (0xe0 * EACH_BYTE)) == 0;
    (is_small && quotients.wrapping_mul(EACH_BYTE) >> 56 <= 24).then_some(quotients)
}

/// The unary numbers of quotients that fit, and their length in bits.
#[inline(always)]
fn unary(quotients: u64) -> (u32, u32) {
    // Byte i becomes the place of the one that ends number i.
    let places = (quotients + EACH_BYTE - 1).wrapping_mul(EACH_BYTE).to_le_bytes();
    let bits = places.iter().fold(0, |bits, &place| bits | 1u32.wrapping_shl(place.into()));
    (bits, u32::from(places[GROUP - 1]) + 1)
}

/// The low `k` bits of each number, back to back.
#[inline(always)]
fn low_bits<D: Depth>([low, high]: Group, k: u32) -> u128 {
    if D::BYTES == 2 {
        let number = |i: usize| u16::from_le_bytes([low.to_le_bytes()[i], high.to_le_bytes()[i]]);
        let field = |i| u64::from(number(i)) & ((1 << k) - 1);
        let four =
            |first: usize| (0..4).fold(0, |bits, i| bits | field(first + i) << (i as u32 * k));
        return u128::from(four(0)) | u128::from(four(4)) << (4 * k);
    }
    let bytes = low & (((1 << k) - 1) * EACH_BYTE);
    let pairs = bytes & EVEN_BYTES | (bytes & !EVEN_BYTES) >> (8 - k);
    let fours = pairs & 0xffff_0000_ffff | (pairs & !0xffff_0000_ffff) >> (16 - 2 * k);
    (fours & 0xffff_ffff | (fours >> 32) << (4 * k)).into()
}

/// Appends bits with no branch: it always stores a whole word, and keeps the last byte open.
struct UnaryWriter<'a> {
    bytes: &'a mut [u8],
    at: usize,
    pending: u64,
    pending_bits: u32,
}

impl UnaryWriter<'_> {
    #[inline(always)]
    fn put(&mut self, (bits, length): (u32, u32)) {
        self.pending |= u64::from(bits) << self.pending_bits;
        self.pending_bits += length;
        self.bytes[self.at..][..8].copy_from_slice(&self.pending.to_le_bytes());
        self.at += self.pending_bits as usize / 8;
        self.pending >>= self.pending_bits & !7;
        self.pending_bits %= 8;
    }
}

/// A row of a plane has at most 12 bytes of unary numbers, for two codes and two groups, and 32 of low bits.
const MOST_UNARY_BYTES: usize = PATCH_HEIGHT * 4 * 12;
const MOST_LOW_BYTES: usize = PATCH_HEIGHT * 4 * 32;
const MOST_HEAD_BYTES: usize = 20;

/// Room for a stream's two parts, and for a whole word after each.
pub(super) struct Buffers {
    unary: [u8; MOST_HEAD_BYTES + MOST_UNARY_BYTES + 8],
    low: [u8; MOST_LOW_BYTES + 16],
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
    numbers: &Numbers,
    height: usize,
    buffers: &mut Buffers,
) -> Vec<u8> {
    // The head's length does not depend on `low_bytes`, so the unary numbers can be written first.
    let mut head = Head { opening, low_bytes: 0, predictors };
    let head_bits = head.put(header).len();
    let mut writer = UnaryWriter {
        bytes: &mut buffers.unary,
        at: head_bits / 8,
        pending: 0,
        pending_bits: head_bits as u32 % 8,
    };
    let mut codes = [[FIRST_CODE; 2]; 4];
    // These are indexed by plane, row of the pair, and half of the row.
    let mut all_quotients = [[[0; 2]; 2]; 4];
    for y in 0..height.min(PATCH_HEIGHT) {
        for plane in 0..header.channels().min(4) {
            let [low, high] = &numbers[plane][y / 2];
            let group =
                |row: usize, half: usize| -> Group { [low[2 * row + half], high[2 * row + half]] };
            if y % 2 == 0 {
                let (mut bits, mut length) = (0, 0);
                for half in 0..2 {
                    // A last row with none below it counts twice.
                    let [upper, lower] = [group(0, half), group(usize::from(y + 1 < height), half)];
                    let mut sum = sum_of_bytes(upper[0]) + sum_of_bytes(lower[0]);
                    if D::BYTES == 2 {
                        sum += 256 * (sum_of_bytes(upper[1]) + sum_of_bytes(lower[1]));
                    }
                    let previous = codes[plane][half];
                    let mut code = tuning::likely_code(sum, previous, D::BITS);
                    while let (true, k) = meaning(code, D::BITS) {
                        if let (Some(upper), Some(lower)) =
                            (quotients::<D>(upper, k), quotients::<D>(lower, k))
                        {
                            (all_quotients[plane][0][half], all_quotients[plane][1][half]) =
                                (upper, lower);
                            break;
                        }
                        code += 1;
                    }
                    codes[plane][half] = code;
                    length += zigzag(signed(code.wrapping_sub(previous), D::BITS.ilog2())) + 1;
                    bits |= 1 << (length - 1);
                }
                writer.put((bits, length));
            }
            for half in 0..2 {
                let (is_rice, k) = meaning(codes[plane][half], D::BITS);
                let unary = unary(all_quotients[plane][y % 2][half]);
                writer.put(if is_rice { unary } else { (0, 0) });
                let bits = low_bits::<D>(group(y % 2, half), k).to_le_bytes();
                buffers.low[head.low_bytes..][..8 * D::BYTES]
                    .copy_from_slice(&bits[..8 * D::BYTES]);
                head.low_bytes += k as usize;
            }
        }
    }
    let unary_end = writer.at + usize::from(writer.pending_bits > 0);
    let mut stream = head.put(header).finish();
    stream.resize(head_bits / 8 + 1, 0);
    stream[head_bits / 8] |= buffers.unary[head_bits / 8];
    stream.reserve_exact(unary_end + head.low_bytes);
    stream.extend_from_slice(&buffers.unary[stream.len()..unary_end]);
    stream.extend_from_slice(&buffers.low[..head.low_bytes]);
    stream
}
