//! Reads a shard's tar entries one at a time, from any place in it.
//!
//! The `tar` crate parses each header. Its own walk starts only at an archive's first byte, and ends at the
//! first damage.

use std::fs::File;
use std::io::{self, BufReader, Read};

/// Every header, and every member's content, starts at a multiple of so many bytes.
pub(super) const BLOCK: u64 = 512;
/// The most bytes that a manifest or an extended header may have.
pub(super) const LARGEST_HEADER: u64 = 1 << 20;

type Block = [u8; BLOCK as usize];

/// A member's headers.
#[derive(Default)]
pub(super) struct Entry {
    pub name: String,
    /// The comment of its extended header, if it has one.
    pub comment: Option<String>,
    /// Where its content starts.
    pub offset: u64,
    /// Its content's length, or nothing if the header that gives it is damaged.
    pub length: Option<u64>,
}

pub(super) struct EntryReader<'a> {
    file: BufReader<&'a File>,
    position: u64,
    pub file_length: u64,
}

/// Gives the header in a block, if its checksum holds.
fn header_in(block: &Block) -> Option<&tar::Header> {
    let header = tar::Header::from_byte_slice(block);
    let mut summed = header.clone();
    summed.set_cksum();
    (header.cksum().ok()? == summed.cksum().ok()?).then_some(header)
}

impl<'a> EntryReader<'a> {
    pub fn new(mut file: &'a File) -> io::Result<Self> {
        let (position, file_length) =
            (io::Seek::stream_position(&mut file)?, file.metadata()?.len());
        Ok(Self { file: BufReader::with_capacity(4096, file), position, file_length })
    }

    /// Fails past the file's end, and at a sector that the disk cannot read.
    pub fn read_at(&mut self, at: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.seek_relative(at.wrapping_sub(self.position) as i64)?;
        let outcome = self.file.read_exact(bytes);
        self.position = match outcome {
            Ok(()) => at + bytes.len() as u64,
            Err(_) => io::Seek::stream_position(&mut self.file)?,
        };
        outcome
    }

    fn block(&mut self, at: u64) -> Option<Block> {
        let mut block = [0; BLOCK as usize];
        self.read_at(at, &mut block).ok().map(|()| block)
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

    /// Reads the member whose first header lies at `at`. Gives nothing if there is no sound header there.
    pub fn entry(&mut self, at: u64) -> Option<Entry> {
        let mut block = self.block(at)?;
        let first = header_in(&block)?;
        let (mut entry, mut path) = (Entry { offset: at + BLOCK, ..Entry::default() }, None);
        if first.entry_type().is_pax_local_extensions() {
            let length = first.entry_size().ok().filter(|&length| length <= LARGEST_HEADER)?;
            let mut records = vec![0; length as usize];
            self.read_at(entry.offset, &mut records).ok()?;
            for record in tar::PaxExtensions::new(&records).flatten() {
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
        let starts =
            (3..=LARGEST_HEADER / BLOCK + 2).map_while(|blocks| offset.checked_sub(blocks * BLOCK));
        starts.filter_map(|at| self.entry(at)).next().filter(|entry| entry.offset == offset)
    }

    /// Finds the length of the content that starts at `offset` and has this CRC-32. It can end only where a
    /// header or the shard's closing zeros follow.
    pub fn length_by_checksum(&mut self, offset: u64, checksum: u32) -> Option<u64> {
        let (mut before, mut last, mut at) = (crc32fast::Hasher::new(), None::<Block>, offset);
        loop {
            let next = self.block(at)?;
            if header_in(&next).is_some() || at + 2 * BLOCK == self.file_length {
                let Some(last) = &last else {
                    if checksum == 0 {
                        return Some(0);
                    }
                    (last, at) = (Some(next), at + BLOCK);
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
