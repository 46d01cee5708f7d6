//! Builds a version 1 file as its pieces arrive.

use super::header::{
    CHECKSUM_BLOCK, HEAD_CHECKSUM_AT, Header, PAYLOAD_WORDS_AT, Version, head_checksum,
};
use crate::codec::payload::{Index, Pieces};
use crate::error::{Error, Result};
use crate::image::Metadata;
use crate::limits::Limits;
use crate::memory;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;

/// Builds a file in memory.
pub(crate) struct FileWriter {
    file: Vec<u8>,
    index_at: usize,
    payload_at: usize,
    /// This many pieces have been written, out of `pieces`.
    written: usize,
    payload_bytes: u64,
    pieces: usize,
}

impl FileWriter {
    pub fn new(header: &Header, metadata: &Metadata) -> Result<Self> {
        let sections = metadata.to_sections();
        // What is written must open under the default limits.
        Limits::default().check_metadata(sections.len() as u64)?;
        let mut file =
            header.to_bytes(Version::V1, [header.pixel_type.channels(), header.pixel_type.depth()]);
        file.extend([sections.len() as u32, 0, 0].map(u32::to_le_bytes).as_flattened());
        file.extend(sections);
        let (index_at, pieces) = (file.len(), header.piece_count());
        let index_bytes = Index::bytes_for(pieces) as usize;
        memory::reserve(&mut file, index_bytes)?;
        file.resize(index_at + index_bytes, 0);
        Ok(Self { payload_at: file.len(), file, index_at, written: 0, payload_bytes: 0, pieces })
    }

    /// Adds the next pieces, whose lengths in bytes sum to that of `bytes`.
    pub fn append(&mut self, bytes: &[u8], lengths: impl IntoIterator<Item = usize>) -> Result<()> {
        self.add_to_index(lengths)?;
        if self.file.capacity() - self.file.len() < bytes.len() {
            // Doubling would overshoot, so this predicts the remaining pieces from those so far, plus 3%.
            let payload_bytes = self.payload_bytes as usize;
            let rest = payload_bytes / self.written * (self.pieces - self.written);
            let wanted = bytes.len() + rest + (payload_bytes + rest) / 32;
            memory::reserve(&mut self.file, wanted)?;
        }
        self.file.extend_from_slice(bytes);
        Ok(())
    }

    /// Adds the pieces that `write` pushes, which take at most `bytes`. It writes straight into the file.
    pub fn append_with(&mut self, bytes: usize, write: impl FnOnce(&mut Pieces)) -> Result<()> {
        // There is room for the checksums too, so that `finish` need not move the file.
        let checksum_bytes = 4 * (self.file.len() + bytes).div_ceil(CHECKSUM_BLOCK);
        memory::reserve(&mut self.file, bytes + checksum_bytes)?;
        let mut pieces = Pieces { bytes: std::mem::take(&mut self.file), lengths: Vec::new() };
        write(&mut pieces);
        self.file = pieces.bytes;
        self.add_to_index(pieces.lengths)
    }

    fn add_to_index(&mut self, lengths: impl IntoIterator<Item = usize>) -> Result<()> {
        for length in lengths {
            self.payload_bytes += length as u64;
            self.written += 1;
            let offset = u32::try_from(self.payload_bytes / 4)
                .map_err(|_| Error::too_large("the coded image exceeds the format's 16 GiB"))?;
            self.put_word(self.index_at + 4 * self.written, offset);
        }
        Ok(())
    }

    fn finish_head(&mut self) {
        assert_eq!(self.written, self.pieces, "a piece is missing");
        self.put_word(PAYLOAD_WORDS_AT, (self.payload_bytes / 4) as u32);
        self.put_word(HEAD_CHECKSUM_AT, head_checksum(&self.file[..self.index_at]));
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
        self.finish_head();
        memory::reserve(&mut self.file, 4 * checksums.len())?;
        self.file.extend(checksums.iter().flat_map(|checksum| checksum.to_le_bytes()));
        // Shrinking by a little would make the allocator map fresh pages for every like image.
        if self.file.capacity() > self.file.len() + self.file.len() / 8 {
            self.file.shrink_to_fit();
        }
        Ok(self.file)
    }
}

/// Writes a file as its pieces arrive, and goes back at the end to fill in the head and the index.
pub(crate) struct StreamWriter<W> {
    sink: W,
    /// This holds the file up to the end of the last block that has a part of the index in it.
    front: FileWriter,
    /// These are the checksums of the blocks after the front, and the bytes that do not fill one yet.
    checksums: Vec<u32>,
    block: Vec<u8>,
}

impl<W: Write + Seek> StreamWriter<W> {
    pub fn new(header: &Header, metadata: &Metadata, mut sink: W) -> Result<Self> {
        let front = FileWriter::new(header, metadata)?;
        sink.write_all(&front.file).map_err(Error::from_io)?;
        Ok(Self { sink, front, checksums: Vec::new(), block: Vec::new() })
    }

    /// Adds the next pieces, whose lengths in bytes sum to that of `bytes`.
    pub fn append(&mut self, mut bytes: &[u8], lengths: Vec<usize>) -> Result<()> {
        self.front.add_to_index(lengths)?;
        self.sink.write_all(bytes).map_err(Error::from_io)?;
        let mut fill = |block: &mut Vec<u8>, filled: usize| {
            let room = (filled.next_multiple_of(CHECKSUM_BLOCK) - filled).min(bytes.len());
            block.extend_from_slice(bytes.split_off(..room).expect("it has that many"));
        };
        let (in_front, in_block) = (self.front.file.len() - self.front.index_at, self.block.len());
        fill(&mut self.front.file, in_front);
        fill(&mut self.block, in_block);
        for next in bytes.chunks(CHECKSUM_BLOCK) {
            self.end_block();
            self.block.extend_from_slice(next);
        }
        Ok(())
    }

    fn end_block(&mut self) {
        if !self.block.is_empty() {
            self.checksums.push(crc32fast::hash(&self.block));
            self.block.clear();
        }
    }

    /// Ends a file that has all of its pieces, and gives its length in bytes.
    pub fn finish(mut self) -> Result<u64> {
        self.end_block();
        self.front.finish_head();
        let Self { mut sink, front, checksums, .. } = self;
        let checksums = front.checksum_blocks().map(|block| front.checksum(block)).chain(checksums);
        let checksums: Vec<u8> = checksums.flat_map(u32::to_le_bytes).collect();
        let length = (front.payload_at + checksums.len()) as u64 + front.payload_bytes;
        sink.write_all(&checksums).map_err(Error::from_io)?;
        rewrite_start(&mut sink, length, &front.file).map_err(Error::from_io)?;
        Ok(length)
    }
}

/// Overwrites the start of the `length` bytes that were written last, and goes back to their end.
pub(crate) fn rewrite_start(
    sink: &mut (impl Write + Seek),
    length: u64,
    start: &[u8],
) -> io::Result<()> {
    sink.seek(SeekFrom::Current(-(length as i64)))?;
    sink.write_all(start)?;
    sink.seek(SeekFrom::Current(length as i64 - start.len() as i64))?;
    sink.flush()
}
