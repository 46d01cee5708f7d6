//! The entries of a version 2 file's directory, which say where its parts lie.

use crate::bytes::{long_at, word_at};
use crate::error::{Error, Result};
use std::ops::Range;

pub(crate) const ENTRY_BYTES: usize = 16;

/// The checksum covers the part's number, so that an entry is valid only in its own place.
fn checksum(number: u64, place: &[u8]) -> u32 {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&number.to_le_bytes());
    checksum.update(place);
    checksum.finalize()
}

/// Makes the entry of the part that has this number, and that lies at these bytes of the file.
pub(crate) fn entry_for(number: u64, bytes: Range<u64>) -> [u8; ENTRY_BYTES] {
    let length =
        u32::try_from(bytes.end - bytes.start).expect("a strip is coded in less than 4 GiB");
    let mut entry = [0; ENTRY_BYTES];
    entry[..8].copy_from_slice(&bytes.start.to_le_bytes());
    entry[8..12].copy_from_slice(&length.to_le_bytes());
    let checksum = checksum(number, &entry[..12]);
    entry[12..].copy_from_slice(&checksum.to_le_bytes());
    entry
}

/// Gives the bytes of the file that hold a part. It fails unless they lie `within` those that hold all parts.
pub(crate) fn parse_entry(number: u64, entry: &[u8], within: Range<u64>) -> Result<Range<u64>> {
    if checksum(number, &entry[..12]) != word_at(entry, 12) {
        return Err(Error::corrupt(format!(
            "checksum mismatch in entry {number} of the directory"
        )));
    }
    let start = long_at(entry, 0);
    let end = start.saturating_add(word_at(entry, 8).into());
    if start < within.start || end > within.end {
        return Err(Error::corrupt(format!(
            "entry {number} of the directory points outside the parts"
        )));
    }
    Ok(start..end)
}
