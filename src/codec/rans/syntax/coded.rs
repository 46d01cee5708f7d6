//! A whole coded array: its head, its index, and blocks that each end in a checksum.

use super::block::Block;
use super::constants::{BLOCK_ELEMENTS, STREAMS, VECTOR_BYTES};
use super::model::{Coding, Model};
use crate::bytes::{long_at, require_exactly, require_length, word_at};
use crate::codec::array::{ArrayInfo, DType, checksum, verified};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::magic::FileKind;
use std::ops::Range;

/// The version that this crate writes.
const VERSION: u8 = 1;
pub(crate) const HEADER_WORDS: usize = 6;
/// A coded block takes at least a word of the index, the lengths, a state for each stream, and the checksum.
const LEAST_BLOCK_WORDS: u64 = (1 + STREAMS / 2 + STREAMS + 1) as u64;

/// An array whose head and length are valid. Its blocks are verified as they are read.
pub(crate) struct CodedArray<'a> {
    pub model: Model,
    pub elements: u64,
    pub bytes: &'a [u8],
    /// The index starts at this word.
    index_at: usize,
}

/// The words of such an array in the stored coding, which no coded array that we write exceeds.
pub(super) fn stored_words(dtype: DType, elements: u64) -> u64 {
    let vectors = elements.div_ceil((VECTOR_BYTES / dtype.bytes()) as u64);
    (vectors.saturating_mul(4))
        .saturating_add(HEADER_WORDS as u64 + 1 + elements.div_ceil(BLOCK_ELEMENTS as u64))
}

/// The most bytes that an encoder makes of such an array: a multiple of 4.
///
/// That is its own bytes, 4 more for each 8,192 elements, and at most 47 besides.
pub fn max_coded_bytes(dtype: DType, elements: u64) -> u64 {
    stored_words(dtype, elements).saturating_mul(4)
}

impl<'a> CodedArray<'a> {
    pub fn parse(bytes: &'a [u8], limits: &Limits) -> Result<Self> {
        match FileKind::Array.version_of(bytes)? {
            Some(1) | None => Self::parse_version_1(bytes, limits),
            Some(other) => Err(Error::unknown(format_args!("format version {other}"))),
        }
    }

    fn parse_version_1(bytes: &'a [u8], limits: &Limits) -> Result<Self> {
        require_length(bytes.len() as u64, 4 * HEADER_WORDS as u64)?;
        let widths = word_at(bytes, 16);
        let index_at = HEADER_WORDS + (widths >> 16) as usize + 1;
        require_length(bytes.len() as u64, 4 * index_at as u64)?;
        let head = verified(0, &bytes[..4 * index_at])
            .ok_or_else(|| Error::corrupt("checksum mismatch in the array's header"))?;

        let codings = [Coding::Stored, Coding::Split, Coding::Sparse];
        let code = u16::from_le_bytes([bytes[6], bytes[7]]);
        let dtype = DType::from_code(bytes[5])?;
        let coding = *(codings.get(usize::from(code)))
            .ok_or_else(|| Error::unknown(format_args!("coding {code}")))?;
        let model = Model::parse(dtype, coding, widths, &head[4 * HEADER_WORDS..])?;

        let elements = long_at(bytes, 8);
        let words = u64::from(word_at(bytes, 20));
        require_exactly(bytes.len() as u64, 4 * words, "array")?;
        let blocks = elements.div_ceil(BLOCK_ELEMENTS as u64);
        let fits = match coding {
            Coding::Stored => words == stored_words(dtype, elements),
            _ => blocks > 0 && words >= index_at as u64 + blocks * LEAST_BLOCK_WORDS,
        };
        if !fits {
            return Err(Error::corrupt("the array's header is damaged"));
        }
        limits.check_array(elements * dtype.bytes() as u64)?;
        Ok(Self { model, elements, bytes, index_at })
    }

    pub fn info(&self) -> ArrayInfo {
        ArrayInfo { version: self.bytes[4], dtype: self.model.dtype, elements: self.elements }
    }

    pub fn decoded_bytes(&self) -> usize {
        self.elements as usize * self.model.dtype.bytes()
    }

    pub fn blocks(&self) -> usize {
        self.decoded_bytes().div_ceil(self.model.dtype.block_bytes())
    }

    /// The bytes of the decoded array that a block covers.
    pub fn bytes_in(&self, block: usize) -> Range<usize> {
        let size = self.model.dtype.block_bytes();
        block * size..self.decoded_bytes().min(block * size + size)
    }

    /// Gives the word at which a block starts. A block past the last starts where the array ends.
    fn start_of(&self, block: usize) -> usize {
        match self.model.coding {
            _ if block >= self.blocks() => self.bytes.len() / 4,
            Coding::Stored => self.index_at + block * (self.model.dtype.block_bytes() / 4 + 1),
            _ => word_at(self.bytes, 4 * (self.index_at + block)) as usize,
        }
    }

    /// Gives the unverified bytes that the index assigns to some blocks, or none if they lie outside the array.
    pub fn coded_bytes_of(&self, blocks: Range<usize>) -> &'a [u8] {
        let [start, end] =
            [blocks.start, blocks.end].map(|block| self.start_of(block).saturating_mul(4));
        self.bytes.get(start..end).unwrap_or_default()
    }

    /// Verifies a block, and gives it without its checksum. A wrong word of the index fails that checksum too.
    pub fn block(&self, block: usize) -> Result<&'a [u8]> {
        let first =
            self.index_at + if self.model.coding == Coding::Stored { 0 } else { self.blocks() };
        if block == 0 && self.start_of(0) != first {
            return Err(Error::damaged_block(block));
        }
        verified(block + 1, self.coded_bytes_of(block..block + 1))
            .ok_or_else(|| Error::damaged_block(block))
    }

    /// Verifies some blocks, and makes an array of them for a decoder that skips their checksums.
    pub fn excerpt(&self, numbers: Range<usize>) -> Result<Vec<u8>> {
        let (model, is_stored) = (&self.model, self.model.coding == Coding::Stored);
        let mut blocks = Vec::with_capacity(numbers.len());
        for number in numbers.clone() {
            let block = self.block(number)?;
            let vectors = self.bytes_in(number).len().div_ceil(VECTOR_BYTES);
            if !is_stored && Block::parse(model, vectors, block).is_none() {
                return Err(Error::damaged_block(number));
            }
            blocks.push(block);
        }
        let indexed = if is_stored { &[] } else { &blocks[..] };
        let words = self.index_at
            + indexed.len()
            + blocks.iter().map(|block| block.len() / 4 + 1).sum::<usize>();
        let raw_bytes = self.bytes_in(numbers.end - 1).end - self.bytes_in(numbers.start).start;
        let mut bytes = Vec::with_capacity(4 * words);
        write_head(model, (raw_bytes / model.dtype.bytes()) as u64, words as u32, &mut bytes);
        write_index(indexed, &mut bytes);
        for block in blocks {
            bytes.extend(block);
            bytes.extend([0; 4]);
        }
        Ok(bytes)
    }
}

pub(super) fn write_head(model: &Model, elements: u64, words: u32, bytes: &mut Vec<u8>) {
    bytes.extend(
        [FileKind::Array.magic(), [VERSION, model.dtype as u8, model.coding as u8, 0]]
            .as_flattened(),
    );
    bytes.extend(elements.to_le_bytes());
    let widths = model.shift | model.width << 8 | (model.table().count() as u32) << 16;
    let table =
        model.table().map(|(symbol, span)| symbol as u32 | (span.start + span.frequency) << 16);
    bytes.extend([widths, words].into_iter().chain(table).flat_map(u32::to_le_bytes));
    bytes.extend(checksum(0, bytes));
}

/// Appends the index of these blocks, which lack their checksums.
fn write_index(blocks: &[&[u8]], bytes: &mut Vec<u8>) {
    let mut start = bytes.len() / 4 + blocks.len();
    for block in blocks {
        bytes.extend((start as u32).to_le_bytes());
        start += block.len() / 4 + 1;
    }
}
