//! Builds a file as its pieces arrive.

use super::header::{CHECKSUM_BLOCK, HEAD_CHECKSUM_AT, Header, PAYLOAD_WORDS_AT, head_checksum};
use crate::codec::payload::Index;
use crate::error::{Error, Result};
use crate::image::Metadata;
use crate::limits::Limits;
use crate::memory;
use std::ops::Range;

pub(crate) struct FileWriter {
    file: Vec<u8>,
    index_at: usize,
    payload_at: usize,
    /// This many pieces have been written, out of `pieces`.
    written: usize,
    pieces: usize,
}

impl FileWriter {
    pub fn new(header: &Header, metadata: &Metadata) -> Result<Self> {
        let sections = metadata.to_sections();
        // What is written must open under the default limits.
        Limits::default().check_metadata(sections.len() as u64)?;
        let mut file = header.to_bytes();
        file.extend([sections.len() as u32, 0, 0].map(u32::to_le_bytes).as_flattened());
        file.extend(sections);
        let (index_at, pieces) = (file.len(), header.piece_count());
        let index_bytes = Index::bytes_for(pieces) as usize;
        memory::reserve(&mut file, index_bytes)?;
        file.resize(index_at + index_bytes, 0);
        Ok(Self { payload_at: file.len(), file, index_at, written: 0, pieces })
    }

    /// Adds the next pieces, whose lengths in bytes sum to that of `bytes`.
    pub fn append(&mut self, bytes: &[u8], lengths: impl IntoIterator<Item = usize>) -> Result<()> {
        let mut payload_bytes = self.file.len() - self.payload_at;
        for length in lengths {
            (payload_bytes, self.written) = (payload_bytes + length, self.written + 1);
            let offset = u32::try_from(payload_bytes / 4)
                .map_err(|_| Error::too_large("the coded image exceeds the format's 16 GiB"))?;
            self.put_word(self.index_at + 4 * self.written, offset);
        }
        if self.file.capacity() - self.file.len() < bytes.len() {
            // Doubling would overshoot, so this predicts the remaining pieces from those so far, plus 3%.
            let rest = payload_bytes / self.written * (self.pieces - self.written);
            let wanted = bytes.len() + rest + (payload_bytes + rest) / 32;
            memory::reserve(&mut self.file, wanted)?;
        }
        self.file.extend_from_slice(bytes);
        Ok(())
    }

    fn put_word(&mut self, at: usize, word: u32) {
        self.file[at..at + 4].copy_from_slice(&word.to_le_bytes());
    }

    pub fn checksum_blocks(&self) -> Range<usize> {
        0..(self.file.len() - self.index_at).div_ceil(CHECKSUM_BLOCK)
    }

    pub fn checksum(&self, block: usize) -> u32 {
        let rest = &self.file[self.index_at + block * CHECKSUM_BLOCK..];
        crc32fast::hash(&rest[..rest.len().min(CHECKSUM_BLOCK)])
    }

    /// Ends a file that has all of its pieces, given the checksum of each block.
    pub fn finish(mut self, checksums: &[u32]) -> Result<Vec<u8>> {
        assert_eq!(self.written, self.pieces, "a piece is missing");
        self.put_word(PAYLOAD_WORDS_AT, ((self.file.len() - self.payload_at) / 4) as u32);
        self.put_word(HEAD_CHECKSUM_AT, head_checksum(&self.file[..self.index_at]));
        memory::reserve(&mut self.file, 4 * checksums.len())?;
        self.file.extend(checksums.iter().flat_map(|checksum| checksum.to_le_bytes()));
        // Shrinking by a little would make the allocator map fresh pages for every like image.
        if self.file.capacity() > self.file.len() + self.file.len() / 8 {
            self.file.shrink_to_fit();
        }
        Ok(self.file)
    }
}
