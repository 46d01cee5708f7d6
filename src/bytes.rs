//! Reads numbers and checks lengths, for the parsers.

use crate::error::{Error, Result};

/// Reads the little-endian 32-bit word that starts at byte `at`.
pub(crate) fn word_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].try_into().expect("four bytes"))
}

/// Reads the little-endian 64-bit number that starts at byte `at`.
pub(crate) fn long_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes[at..at + 8].try_into().expect("eight bytes"))
}

/// Fails unless a file of `size` bytes has exactly `length`. `what` names its content, as in "image".
pub(crate) fn require_exactly(size: u64, length: u64, what: &str) -> Result<()> {
    require_length(size, length)?;
    match size - length {
        0 => Ok(()),
        extra => Err(Error::corrupt(format!("{extra} stray bytes follow the {what}"))),
    }
}

/// Fails if a file of `size` bytes has fewer than `length`.
pub(crate) fn require_length(size: u64, length: u64) -> Result<()> {
    if size < length {
        return Err(Error::corrupt(format!(
            "the file is truncated: it has {size} bytes and needs {length}"
        )));
    }
    Ok(())
}
