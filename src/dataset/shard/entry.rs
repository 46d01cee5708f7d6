//! Reads a shard's tar entries one at a time, from any place in it.
//!
//! The `tar` crate parses each header. Its own iterator is not used, because that can only start at an
//! archive's first byte and stops at the first damage.

use crate::dataset::storage::ranged::OpenFile;
use std::io;

/// Every header, and every member's content, starts at a multiple of this many bytes.
pub(super) const BLOCK: u64 = 512;
/// The most bytes that a manifest or an extended header may have.
pub(super) const MAX_HEADER_BYTES: u64 = 1 << 20;
/// Small reads fetch this many bytes, which usually cover all headers of a member.
const READ_AHEAD: u64 = 4096;

type Block = [u8; BLOCK as usize];

/// A member's headers.
#[derive(Default)]
pub(crate) struct Entry {
    pub name: String,
    /// The comment of its extended header, if it has one.
    pub comment: Option<String>,
    /// Where its content starts.
    pub offset: u64,
    /// Its content's length, or `None` if the header that gives it is damaged.
    pub length: Option<u64>,
}

/// It treats a block that cannot be read as damage, so that the rest of a shard can still be salvaged.
pub(crate) struct EntryReader<'a> {
    file: &'a dyn OpenFile,
    /// The bytes that were read ahead, from `buffer_offset` on.
    buffer: Vec<u8>,
    buffer_offset: u64,
    pub file_length: u64,
    /// The first error that the system gave for a read within the file.
    pub io_error: Option<io::Error>,
}

/// Gives the header in a block, if its checksum is right.
fn header_in(block: &Block) -> Option<&tar::Header> {
    let header = tar::Header::from_byte_slice(block);
    let mut summed = header.clone();
    summed.set_cksum();
    (header.cksum().ok()? == summed.cksum().ok()?).then_some(header)
}

impl<'a> EntryReader<'a> {
    pub fn new(file: &'a dyn OpenFile) -> io::Result<Self> {
        let file_length = file.size()?;
        Ok(Self { file, buffer: Vec::new(), buffer_offset: 0, file_length, io_error: None })
    }

    /// Gives `None` past the file's end, and at a sector that the disk cannot read.
    pub fn read(&mut self, at: u64, length: u64) -> Option<&[u8]> {
        let end = at.checked_add(length).filter(|&end| end <= self.file_length)?;
        if at < self.buffer_offset || end > self.buffer_offset + self.buffer.len() as u64 {
            let ahead = length.max(READ_AHEAD).min(self.file_length - at);
            // A bad sector further on must not hide the bytes that were asked for.
            if let Err(error) = self.fill(at, ahead).or_else(|_| self.fill(at, length)) {
                self.io_error.get_or_insert(error);
                return None;
            }
        }
        Some(&self.buffer[(at - self.buffer_offset) as usize..][..length as usize])
    }

    fn fill(&mut self, at: u64, length: u64) -> io::Result<()> {
        self.buffer_offset = at;
        self.buffer.resize(length as usize, 0);
        self.file.read_exact_at(at, &mut self.buffer).inspect_err(|_| self.buffer.clear())
    }

    fn block(&mut self, at: u64) -> Option<Block> {
        self.read(at, BLOCK)?.try_into().ok()
    }

    pub fn is_header(&mut self, at: u64) -> bool {
        self.block(at).is_some_and(|block| header_in(&block).is_some())
    }

    /// Counts the blocks of zeros from `at` on.
    pub fn zero_blocks(&mut self, at: u64) -> u64 {
        (0..)
            .take_while(|count| self.block(at + count * BLOCK) == Some([0; BLOCK as usize]))
            .count() as u64
    }

    /// Reads the member whose first header lies at `at`. Gives `None` if there is no valid header there.
    pub fn entry(&mut self, at: u64) -> Option<Entry> {
        let mut block = self.block(at)?;
        let first = header_in(&block)?;
        let mut entry = Entry { offset: at + BLOCK, ..Entry::default() };
        let mut path = None;
        if first.entry_type().is_pax_local_extensions() {
            let length = first.entry_size().ok().filter(|&length| length <= MAX_HEADER_BYTES)?;
            for record in tar::PaxExtensions::new(self.read(entry.offset, length)?).flatten() {
                let value = || Some(String::from_utf8_lossy(record.value_bytes()).into_owned());
                match record.key() {
                    Ok("path") => path = value(),
                    Ok("comment") => entry.comment = value(),
                    _ => {}
                }
            }
            let header_at = entry.offset + length.next_multiple_of(BLOCK);
            block = self.block(header_at).unwrap_or([0; BLOCK as usize]);
            entry.offset = header_at + BLOCK;
        }
        let own_path = tar::Header::from_byte_slice(&block).path_bytes();
        entry.name = path.unwrap_or_else(|| String::from_utf8_lossy(&own_path).into_owned());
        entry.length = header_in(&block).and_then(|header| header.entry_size().ok());
        Some(entry)
    }

    /// Reads the headers of the member whose content starts at `offset`, if it has an extended header.
    pub fn entry_before(&mut self, offset: u64) -> Option<Entry> {
        // The extended header, its records and the member's own header take at least a block each.
        let starts = (3..=MAX_HEADER_BYTES / BLOCK + 2)
            .map_while(|blocks| offset.checked_sub(blocks * BLOCK));
        starts.filter_map(|at| self.entry(at)).next().filter(|entry| entry.offset == offset)
    }

    /// Finds the length of the content that starts at `offset` and has this CRC-32. It can end only where a
    /// header or the shard's closing zeros follow.
    pub fn length_by_checksum(&mut self, offset: u64, checksum: u32) -> Option<u64> {
        // `last` is the block before `at`, in which the content may end. `before` sums the blocks before it.
        let mut before = crc32fast::Hasher::new();
        let mut last = None::<Block>;
        let mut at = offset;
        loop {
            let next = self.block(at)?;
            if header_in(&next).is_some() || at + 2 * BLOCK == self.file_length {
                let Some(last) = &last else {
                    if checksum == 0 {
                        return Some(0);
                    }
                    last = Some(next);
                    at += BLOCK;
                    continue;
                };
                let mut sum = before.clone();
                for (used, &byte) in (1..).zip(last) {
                    sum.update(&[byte]);
                    if sum.clone().finalize() == checksum {
                        return Some(at - BLOCK + used - offset);
                    }
                }
            }
            if let Some(last) = last.replace(next) {
                before.update(&last);
            }
            at += BLOCK;
        }
    }
}
