//! What every coder of deltas must agree on: the head, the index, and the frame of a block.

use crate::bytes::{long_at, require_exactly, require_length, word_at};
use crate::codec::array::{ArrayInfo, DType, checksum, verified};
use crate::codec::bits::{signed, unzigzag, zigzag};
use crate::error::{Error, Result};
use crate::magic::FileKind;
use crate::memory::reserve;

pub(crate) const VERSION: u8 = 1;
/// The head's last word is its checksum.
pub(crate) const HEAD_WORDS: usize = 6;
pub(crate) const BLOCK_UNITS: usize = 8192;
/// A block opens with the base's checksum, the parameters, and the sizes of its two lists.
pub(crate) const BLOCK_HEAD_WORDS: usize = 3;
/// No block may have more words than this, which bounds the time that a shader spends on one.
pub(crate) const LONGEST_BLOCK: usize = 2 * BLOCK_UNITS;

/// The numbers that are subtracted. A unit is an element, or half of an `f64`, which shaders cannot subtract whole.
#[derive(Clone, Copy)]
pub(crate) struct Unit {
    pub bytes: usize,
    /// A float's exponent is the unit shifted down by this many bits, and masked. Other types have the mask 0.
    pub exponent_shift: u32,
    pub exponent_mask: u32,
    /// The halves of an `f64` have [`HALF_EXPONENTS`] instead.
    pub is_half: bool,
}

/// With these exponents, a sloped block gives a low half an order that is 30 above a high half's.
const HALF_EXPONENTS: [u32; 2] = [1, 31];

impl Unit {
    pub fn of(dtype: DType) -> Self {
        let (exponent_shift, exponent_mask) = match dtype {
            DType::U8 | DType::F64 => (0, 0),
            DType::F8E4M3 => (3, 15),
            DType::F8E5M2 => (2, 31),
            DType::F16 => (10, 31),
            DType::BF16 => (7, 255),
            DType::F32 => (23, 255),
        };
        Self {
            bytes: dtype.bytes().min(4),
            exponent_shift,
            exponent_mask,
            is_half: dtype == DType::F64,
        }
    }

    #[inline(always)]
    pub fn bits(self) -> u32 {
        8 * self.bytes as u32
    }

    pub fn block_bytes(self) -> usize {
        BLOCK_UNITS * self.bytes
    }

    /// Gives the exponent of the unit at this position of its block.
    #[inline(always)]
    pub fn exponent(self, unit: u32, position: usize) -> u32 {
        match self.is_half {
            true => HALF_EXPONENTS[position % 2],
            false => unit >> self.exponent_shift & self.exponent_mask,
        }
    }

    /// Gives the number that is coded for a difference, whose low `shift` bits are 0.
    #[inline(always)]
    pub fn change(self, difference: u32, shift: u32) -> u32 {
        zigzag(signed(difference, self.bits()) >> shift)
    }

    /// Gives the most words that an encoder spends on the two lists of a block with this many units.
    pub fn most_list_words(self, units: usize) -> usize {
        (units * (self.bits() as usize + 1)).div_ceil(32)
    }
}

/// The inverse of [`Unit::change`].
#[inline(always)]
pub(crate) fn difference(change: u32, shift: u32) -> u32 {
    (unzigzag(change) as u32) << shift
}

/// How one block is coded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parameters {
    /// This is one more than the order of a unit's code, before any exponent is subtracted.
    pub scale: u32,
    /// Whether the base's exponent is subtracted from the scale.
    pub is_sloped: bool,
    /// Every difference has this many low bits that are 0.
    pub shift: u32,
    pub gap_order: u32,
    /// If this is 0, every quiet unit that changes moves by one. Otherwise it is one more than the order of their codes.
    pub jump: u32,
}

impl Parameters {
    /// These code no unit in more than one bit above its own size.
    pub fn for_noise(unit: Unit) -> Self {
        Self { scale: unit.bits(), is_sloped: false, shift: 0, gap_order: 0, jump: 0 }
    }

    /// Gives the order of a unit's code. A unit that has none is *quiet*, and the others are *busy*.
    #[inline(always)]
    pub fn order(&self, unit: Unit, exponent: u32) -> Option<u32> {
        let slope = match (self.is_sloped, exponent) {
            (false, _) => 0,
            // Zeros, as in a pruned matrix, tend to stay zeros.
            (true, 0) => return None,
            (true, _) => exponent,
        };
        Some(self.scale.checked_sub(1 + slope)?.min(unit.bits() - 1))
    }

    fn to_word(self) -> u32 {
        let Self { scale, is_sloped, shift, gap_order, jump } = self;
        scale | u32::from(is_sloped) << 9 | shift << 10 | gap_order << 15 | jump << 19
    }

    fn from_word(word: u32) -> Option<Self> {
        (word >> 24 == 0).then_some(Self {
            scale: word & 511,
            is_sloped: word >> 9 & 1 == 1,
            shift: word >> 10 & 31,
            gap_order: word >> 15 & 15,
            jump: word >> 19,
        })
    }
}

/// A block without its checksums. Each list is a whole number of words.
pub(crate) struct Block<'a> {
    pub parameters: Parameters,
    /// This list has a code for each busy unit.
    pub busy: &'a [u8],
    /// This list has an entry for each quiet unit that changes, and `entries` counts those.
    pub quiet: &'a [u8],
    pub entries: u32,
}

impl Block<'_> {
    /// Appends the block with this number, and its checksums.
    pub fn write(&self, number: usize, base: &[u8], output: &mut Vec<u8>) {
        let (start, sizes) = (output.len(), (self.busy.len() / 4) as u32 | self.entries << 16);
        let head = [base_checksum(base), self.parameters.to_word(), sizes];
        output.extend(head.map(u32::to_le_bytes).as_flattened());
        output.extend(self.busy);
        output.extend(self.quiet);
        output.extend(checksum(number + 1, &output[start..]));
    }
}

/// Gives the CRC-32 of a block's share of the base, with zeros up to a whole word.
fn base_checksum(base: &[u8]) -> u32 {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(base);
    checksum.update(&[0; 3][..base.len().wrapping_neg() % 4]);
    checksum.finalize()
}

/// The most bytes that an encoder makes of a delta between two such arrays: a multiple of 4.
///
/// That is their own size, one bit more for each element (two for an `f64`), and 20 bytes for each block of 8,192.
pub fn max_delta_bytes(dtype: DType, elements: u64) -> u64 {
    let unit = Unit::of(dtype);
    let bits =
        u128::from(elements) * (dtype.bytes() / unit.bytes) as u128 * u128::from(unit.bits() + 1);
    u64::try_from(4 * bits.div_ceil(32))
        .unwrap_or(u64::MAX)
        .saturating_add(unchanged_bytes(dtype, elements))
}

/// Gives the size of a delta whose lists are all empty. An encoder writes one exactly if nothing has changed.
pub(crate) fn unchanged_bytes(dtype: DType, elements: u64) -> u64 {
    4 * (HEAD_WORDS as u64 + 1 + blocks_for(dtype, elements) * (BLOCK_HEAD_WORDS as u64 + 2))
}

fn blocks_for(dtype: DType, elements: u64) -> u64 {
    elements.div_ceil((Unit::of(dtype).block_bytes() / dtype.bytes()) as u64)
}

/// Joins whole blocks into a delta.
pub(crate) fn write_delta(dtype: DType, elements: u64, blocks: &[&[u8]]) -> Result<Vec<u8>> {
    let first = HEAD_WORDS + blocks.len() + 1;
    let words = first + blocks.iter().map(|block| block.len() / 4).sum::<usize>();
    let length = u32::try_from(words)
        .map_err(|_| Error::too_large("the delta exceeds the format's 16 GiB"))?;
    let mut bytes = Vec::new();
    reserve(&mut bytes, 4 * words)?;
    bytes.extend([FileKind::Delta.magic(), [VERSION, dtype as u8, 0, 0]].as_flattened());
    bytes.extend(elements.to_le_bytes());
    bytes.extend(length.to_le_bytes());
    bytes.extend(checksum(0, &bytes));
    let mut start = first;
    for block in blocks {
        bytes.extend((start as u32).to_le_bytes());
        start += block.len() / 4;
    }
    bytes.extend(length.to_le_bytes());
    blocks.iter().for_each(|block| bytes.extend(*block));
    Ok(bytes)
}

/// A delta whose head and length are valid. Its blocks are verified as they are read.
pub(crate) struct CodedDelta<'a> {
    pub info: ArrayInfo,
    pub bytes: &'a [u8],
}

impl<'a> CodedDelta<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if let Some(version) =
            FileKind::Delta.version_of(bytes)?.filter(|&stated| stated != VERSION)
        {
            return Err(Error::unknown(format_args!("format version {version}")));
        }
        require_length(bytes.len() as u64, 4 * HEAD_WORDS as u64)?;
        verified(0, &bytes[..4 * HEAD_WORDS])
            .ok_or_else(|| Error::corrupt("checksum mismatch in the delta's header"))?;
        let dtype = DType::from_code(bytes[5])?;
        let (elements, words) = (long_at(bytes, 8), word_at(bytes, 16));
        require_exactly(bytes.len() as u64, 4 * u64::from(words), "delta")?;

        let delta = Self { info: ArrayInfo { version: VERSION, dtype, elements }, bytes };
        let blocks = blocks_for(dtype, elements);
        let first = blocks + HEAD_WORDS as u64 + 1;
        let is_valid = bytes[6..8] == [0, 0]
            && first <= words.into()
            && delta.start_of(0) == first as usize
            && delta.start_of(blocks as usize) == words as usize;
        is_valid.then_some(delta).ok_or_else(|| Error::corrupt("the delta's header is damaged"))
    }

    /// Gives the word at which a block starts.
    fn start_of(&self, block: usize) -> usize {
        word_at(self.bytes, 4 * (HEAD_WORDS + block)) as usize
    }

    /// Verifies a block, and gives it with the checksum of its share of the base.
    fn block_alone(&self, number: usize) -> Result<(Block<'a>, u32)> {
        let parse = || {
            let [start, end] = [number, number + 1].map(|at| self.start_of(at).saturating_mul(4));
            let bytes =
                self.bytes.get(start..end).filter(|bytes| bytes.len() <= 4 * LONGEST_BLOCK)?;
            let (head, lists) =
                verified(number + 1, bytes)?.split_at_checked(4 * BLOCK_HEAD_WORDS)?;
            let (parameters, sizes) = (Parameters::from_word(word_at(head, 4))?, word_at(head, 8));
            let (busy, quiet) = lists.split_at_checked(4 * (sizes as usize & 0xffff))?;
            Some((Block { parameters, busy, quiet, entries: sizes >> 16 }, word_at(head, 0)))
        };
        parse().ok_or_else(|| Error::damaged_block(number))
    }

    /// Verifies a block, and that `base` is the share of the base that it was made against.
    pub fn block(&self, number: usize, base: &[u8]) -> Result<Block<'a>> {
        let (block, expected) = self.block_alone(number)?;
        (base_checksum(base) == expected).then_some(block).ok_or_else(|| Error::other_base(number))
    }

    /// Verifies the checksums of all blocks, which needs no base.
    pub fn verify(&self) -> Result<()> {
        let blocks = blocks_for(self.info.dtype, self.info.elements) as usize;
        (0..blocks).try_for_each(|number| self.block_alone(number).map(drop))
    }

    /// Fails unless the delta is for a base of this many bytes.
    pub fn check_length(&self, base_bytes: usize) -> Result<()> {
        let bytes = self.info.decoded_bytes();
        if bytes != base_bytes as u64 {
            return Err(Error::wrong_base(format!(
                "the delta is for {bytes} bytes, and the base has {base_bytes}"
            )));
        }
        Ok(())
    }
}
