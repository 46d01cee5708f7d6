//! A block's header and streams.

use crate::bytes::word_at;
use crate::error::{Error, Result};
use crate::memory::{reserve, zeroed_bytes};
use std::ops::RangeInclusive;

/// With its padding and the streams' sizes, a block this large still fits one of WebGPU's default bindings.
pub(crate) const MAX_BLOCK_BYTES: usize = 120 << 20;
pub(crate) const STREAM_BITS: RangeInclusive<u32> = 3..=13;
/// At its largest, each table fills one of WebGPU's default bindings.
pub(crate) const TABLE_BITS: RangeInclusive<u32> = 10..=23;
/// A stream's size must fit in 16 bits.
const MAX_STEPS: usize = 65_532;
const HEADER_BYTES: usize = 9;

/// What a block's header states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The block decodes to this many bytes.
    pub bytes: usize,
    /// The bytes form rows or records of this length. It is 0 if they do not.
    pub stride: u16,
    /// Within a row, a byte resembles the one that is this far before it: 1 to 4.
    pub sample_bytes: u8,
    /// There are 2 to the power of this many streams.
    pub stream_bits: u32,
    /// The table of counts has 2 to the power of this many slots, and the table of matches four times as many entries.
    pub table_bits: u32,
}

impl Shape {
    #[inline(always)]
    pub(crate) fn streams(&self) -> usize {
        1 << self.stream_bits
    }

    /// Gives the length of a padded stream. Two copies of some data cannot predict each other if they are a multiple of
    /// this apart, because they are then coded in the same steps. To make that rare, it is an odd number of words, and
    /// the block always has some padding. So it is neither a power of two nor an exact part of the block.
    #[inline(always)]
    pub(crate) fn steps(&self) -> usize {
        (((self.bytes >> self.stream_bits) / 4 + 1) | 1) * 4
    }

    /// Gives the block's length with the zeros that fill the last streams.
    pub(crate) fn padded_bytes(&self) -> usize {
        self.streams() * self.steps()
    }

    /// Gives the part of a stream that is not padding.
    pub(crate) fn span_of(&self, stream: usize) -> std::ops::Range<usize> {
        let [start, end] = [stream, stream + 1].map(|own| (own * self.steps()).min(self.bytes));
        start..end
    }

    /// Gives the bytes that the tables and the padded block take.
    pub(crate) fn memory_bytes(&self) -> usize {
        (32 << self.table_bits) + self.padded_bytes()
    }

    pub(crate) fn is_valid(&self) -> bool {
        (1..=MAX_BLOCK_BYTES).contains(&self.bytes)
            && (1..=4).contains(&self.sample_bytes)
            && STREAM_BITS.contains(&self.stream_bits)
            && TABLE_BITS.contains(&self.table_bits)
            && self.steps() <= MAX_STEPS
    }

    /// Adds the padding to a block's plain bytes.
    pub(crate) fn pad(&self, plain: &mut Vec<u8>) -> Result<()> {
        reserve(plain, self.padded_bytes() - plain.len())?;
        plain.resize(self.padded_bytes(), 0);
        Ok(())
    }

    /// Writes a block, given what the range coder made of each stream. A stream that has not shrunk is stored as it is.
    pub(crate) fn write(&self, plain: &[u8], coded: &[impl AsRef<[u8]>]) -> Result<Vec<u8>> {
        let shorter = |stream: usize| {
            let (coded, stored) = (coded[stream].as_ref(), &plain[self.span_of(stream)]);
            if coded.len() < stored.len() { coded } else { stored }
        };
        let (streams, mut block) = (Vec::from_iter((0..self.streams()).map(shorter)), Vec::new());
        let body_bytes: usize = streams.iter().map(|stream| 2 + stream.len()).sum();
        reserve(&mut block, HEADER_BYTES + body_bytes + 4)?;
        block.extend((self.bytes as u32).to_le_bytes());
        block.extend(self.stride.to_le_bytes());
        block.extend([self.sample_bytes, self.stream_bits as u8, self.table_bits as u8]);
        block.extend(streams.iter().flat_map(|stream| (stream.len() as u16).to_le_bytes()));
        streams.iter().for_each(|stream| block.extend_from_slice(stream));
        block.extend(crc32fast::hash(&block).to_le_bytes());
        Ok(block)
    }
}

/// A block whose checksum and sizes have been verified.
pub(crate) struct CodedBlock<'a> {
    pub shape: Shape,
    streams: Vec<&'a [u8]>,
}

impl<'a> CodedBlock<'a> {
    pub fn parse(block: &'a [u8]) -> Result<Self> {
        let damaged = || Error::corrupt("the learned block's header is damaged");
        let (checked, checksum) = block.split_last_chunk().ok_or_else(damaged)?;
        if crc32fast::hash(checked) != u32::from_le_bytes(*checksum) {
            return Err(Error::corrupt("checksum mismatch in the learned block"));
        }
        let (header, rest) = checked.split_first_chunk::<HEADER_BYTES>().ok_or_else(damaged)?;
        let shape = Shape {
            bytes: word_at(header, 0) as usize,
            stride: u16::from_le_bytes([header[4], header[5]]),
            sample_bytes: header[6],
            stream_bits: header[7].into(),
            table_bits: header[8].into(),
        };
        let parts = shape.is_valid().then(|| rest.split_at_checked(2 * shape.streams()));
        let (sizes, mut body) = parts.flatten().ok_or_else(damaged)?;
        let take = |(stream, &size)| {
            let size = usize::from(u16::from_le_bytes(size));
            body.split_off(..size).filter(|_| size <= shape.span_of(stream).len())
        };
        let streams: Option<_> = sizes.as_chunks().0.iter().enumerate().map(take).collect();
        Ok(Self { shape, streams: streams.filter(|_| body.is_empty()).ok_or_else(damaged)? })
    }

    /// Gives a stream's range code, unless the stream is stored as it is.
    pub fn code_of(&self, stream: usize) -> Option<&'a [u8]> {
        Some(self.streams[stream]).filter(|code| code.len() < self.shape.span_of(stream).len())
    }

    /// Whether every stream is stored as it is, so that no model need run.
    pub fn is_stored(&self) -> bool {
        (0..self.shape.streams()).all(|stream| self.code_of(stream).is_none())
    }

    /// Gives the padded block with the stored streams in their places, and zeros elsewhere.
    pub fn stored_bytes(&self) -> Result<Vec<u8>> {
        let mut plain = zeroed_bytes(self.shape.padded_bytes())?;
        for stream in (0..self.shape.streams()).filter(|&stream| self.code_of(stream).is_none()) {
            plain[self.shape.span_of(stream)].copy_from_slice(self.streams[stream]);
        }
        Ok(plain)
    }
}
