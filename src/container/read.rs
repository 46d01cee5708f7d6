//! Parses the body of one coded image.

use super::header::{CHECKSUM_BLOCK, Header, PAYLOAD_WORDS_AT};
use crate::bytes::word_at;
use crate::codec::interface::{PatchRun, RowBytes};
use crate::codec::payload::{Index, Payload};
use crate::error::{Error, Result};
use std::borrow::Cow;
use std::ops::Range;

/// Says where a coded image's *body*, which is its index and its payload, lies in a file. The checksums follow it.
#[derive(Clone, Copy)]
pub(crate) struct Body {
    pub header: Header,
    /// The index starts at this byte of the file.
    pub at: u64,
    pub payload_words: u32,
}

impl Body {
    /// Finds the body that follows the head of a version 1 file.
    pub(super) fn after(head: &[u8], header: Header) -> Self {
        Self { header, at: head.len() as u64, payload_words: word_at(head, PAYLOAD_WORDS_AT) }
    }

    pub(super) fn index_bytes(&self) -> u64 {
        Index::bytes_for(self.header.piece_count())
    }

    pub(super) fn bytes(&self) -> u64 {
        self.index_bytes() + 4 * u64::from(self.payload_words)
    }

    /// Gives the byte of the file at which the checksums end.
    pub fn file_end(&self) -> u64 {
        self.at + self.bytes() + 4 * self.bytes().div_ceil(CHECKSUM_BLOCK as u64)
    }
}

/// An image whose header, length and index are valid. Its backend verifies the body's checksums, so
/// that it can share that work among threads or skip what a crop does not need.
pub(crate) struct CodedImage<'a> {
    pub header: Header,
    body: Cow<'a, [u8]>,
    /// The payload starts at this byte of the body.
    pub(super) payload_at: usize,
    /// The value table takes these bytes of the payload.
    values: Range<usize>,
    /// An excerpt has none, because it was verified as it was read.
    checksums: Option<&'a [u8]>,
}

impl<'a> CodedImage<'a> {
    /// Parses a body that lies within `file`.
    pub fn parse(file: &'a [u8], body: &Body) -> Result<Self> {
        let rest = &file[body.at as usize..body.file_end() as usize];
        let (bytes, checksums) = rest.split_at(body.bytes() as usize);
        Self::new(body.header, Cow::Borrowed(bytes), Some(checksums))
    }

    pub(super) fn new(
        header: Header,
        body: Cow<'a, [u8]>,
        checksums: Option<&'a [u8]>,
    ) -> Result<Self> {
        let payload_at = Index::bytes_for(header.piece_count()) as usize;
        Index::parse(&body[..payload_at], ((body.len() - payload_at) / 4) as u32)?;
        let mut coded = Self { header, body, payload_at, values: 0..0, checksums };
        coded.values = header.codec().parse_shared(&coded.payload())?;
        Ok(coded)
    }

    pub fn payload(&self) -> Payload<'_> {
        let (index, bytes) = self.body.split_at(self.payload_at);
        let (Header { grid, flags, .. }, values) = (self.header, &bytes[self.values.clone()]);
        Payload { grid, flags, index: Index::parsed(index), bytes, values: values.as_chunks().0 }
    }

    /// Finds the bytes of the payload that some patches depend on.
    pub fn row_bytes(&self, row: usize, columns: &Range<usize>) -> RowBytes {
        self.header.codec().row_bytes(&self.payload(), PatchRun { row, columns })
    }

    pub fn checksum_blocks(&self) -> Range<usize> {
        0..self.checksums.map_or(0, |checksums| checksums.len() / 4)
    }

    pub fn verify_block(&self, block: usize) -> Result<()> {
        let Some(checksums) = self.checksums else { return Ok(()) };
        let start = block * CHECKSUM_BLOCK;
        let bytes = &self.body[start..self.body.len().min(start + CHECKSUM_BLOCK)];
        check_block(block as u64, bytes, word_at(checksums, 4 * block))
    }
}

pub(super) fn check_block(block: u64, bytes: &[u8], checksum: u32) -> Result<()> {
    if crc32fast::hash(bytes) != checksum {
        return Err(Error::corrupt(format!("checksum mismatch in data block {block}")));
    }
    Ok(())
}
