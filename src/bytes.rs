//! Reads numbers and checks lengths, for the parsers.

use crate::error::{Error, Result};

/// Reads the little-endian 32-bit word that starts at byte `at`.
pub(crate) fn word_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].try_into().expect("four bytes"))
}

/// Fails unless the file has exactly `length` bytes. `what` names its content, as in "image".
pub(crate) fn require_exactly(file: &[u8], length: u64, what: &str) -> Result<()> {
    require_length(file, length)?;
    match file.len() as u64 - length {
        0 => Ok(()),
        extra => Err(Error::corrupt(format!("{extra} stray bytes follow the {what}"))),
    }
}

/// Fails if the file has fewer than `length` bytes.
pub(crate) fn require_length(file: &[u8], length: u64) -> Result<()> {
    if (file.len() as u64) < length {
        return Err(Error::corrupt(format!(
            "the file is truncated: it has {} bytes and needs {length}",
            file.len()
        )));
    }
    Ok(())
}
