//! Builds a coded array as its blocks arrive.

use super::coded::{HEADER_WORDS, stored_words, write_head};
use super::constants::VECTOR_BYTES;
use super::model::Model;
use crate::codec::array::checksum;
use crate::error::{Error, Result};
use crate::memory::zeroed_bytes;

/// The format counts an array's words in 32 bits.
const MOST_WORDS: u64 = u32::MAX as u64;

pub(crate) struct ArrayWriter<'a> {
    model: &'a Model,
    raw: &'a [u8],
    /// This has room for the stored coding. The pages that a smaller coding leaves untouched cost nothing.
    bytes: Vec<u8>,
    index_at: usize,
    /// This many blocks have been written, and they end at the byte `end`, which may lie past the room.
    blocks: usize,
    end: usize,
}

impl<'a> ArrayWriter<'a> {
    /// It writes to `spare`, whatever that holds, if that is long enough.
    pub fn new(model: &'a Model, raw: &'a [u8], mut spare: Vec<u8>) -> Result<Self> {
        let words =
            stored_words(model.dtype, (raw.len() / model.dtype.bytes()) as u64).min(MOST_WORDS);
        let length = usize::try_from(4 * words).unwrap_or(usize::MAX);
        spare.truncate(length);
        let bytes = if spare.len() == length { spare } else { zeroed_bytes(length)? };
        let index_at = 4 * (HEADER_WORDS + model.table().count() + 1);
        let end = index_at + 4 * raw.len().div_ceil(model.dtype.block_bytes());
        Ok(Self { model, raw, bytes, index_at, blocks: 0, end })
    }

    /// Adds the next coded block, which lacks its checksum.
    pub fn push(&mut self, block: &[u8]) {
        let (entry, start) = (self.index_at + 4 * self.blocks, self.end);
        if self.append(block, block.len()) {
            self.bytes[entry..][..4].copy_from_slice(&((start / 4) as u32).to_le_bytes());
        }
    }

    /// Appends a block with zeros up to `length` bytes, and its checksum. Tells whether there was room.
    fn append(&mut self, block: &[u8], length: usize) -> bool {
        let start = self.end;
        (self.blocks, self.end) = (self.blocks + 1, start.saturating_add(length + 4));
        let Some(room) = self.bytes.get_mut(start..self.end) else { return false };
        let (content, sum) = room.split_at_mut(length);
        content[..block.len()].copy_from_slice(block);
        content[block.len()..].fill(0);
        sum.copy_from_slice(&checksum(self.blocks, content));
        true
    }

    /// Ends an array that has all of its blocks. If they save nothing, it stores the raw bytes as they are.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        let (dtype, raw) = (self.model.dtype, self.raw);
        let (elements, stored) = ((raw.len() / dtype.bytes()) as u64, Model::stored(dtype));
        let is_stored = self.end as u64 / 4 >= stored_words(dtype, elements);
        if is_stored {
            (self.blocks, self.end) = (0, 4 * (HEADER_WORDS + 1));
            for block in raw.chunks(dtype.block_bytes()) {
                self.append(block, block.len().next_multiple_of(VECTOR_BYTES));
            }
        }
        if self.end > self.bytes.len() {
            return Err(Error::too_large("the coded array exceeds the format's 16 GiB"));
        }
        let mut head = Vec::new();
        write_head(
            if is_stored { &stored } else { self.model },
            elements,
            (self.end / 4) as u32,
            &mut head,
        );
        self.bytes[..head.len()].copy_from_slice(&head);
        self.bytes.truncate(self.end);
        Ok(self.bytes)
    }
}
