//! The index: where each piece lies in the payload.

use super::{Error, Result, word_at};
use std::ops::Range;

/// One word offset for each piece, and one more for the payload's end.
#[derive(Clone, Copy)]
pub(crate) struct Index<'a>(&'a [u8]);

impl<'a> Index<'a> {
    pub(super) fn bytes_for(pieces: usize) -> u64 {
        4 * (pieces as u64 + 1)
    }

    /// Checks that the pieces follow one another and fill the payload.
    pub(super) fn parse(bytes: &'a [u8], payload_words: u32) -> Result<Self> {
        let offsets = bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
        let last = word_at(bytes, bytes.len() - 4);
        // With no early exit this is vectorised, which a crop of a large image feels.
        let pairs = offsets.clone().zip(offsets.skip(1));
        let is_sorted = pairs.fold(true, |is_sorted, (start, end)| is_sorted & (start <= end));
        if word_at(bytes, 0) != 0 || last != payload_words || !is_sorted {
            return Err(Error::corrupt("the patch index is inconsistent"));
        }
        Ok(Self(bytes))
    }

    /// The payload bytes that hold these pieces.
    pub fn bytes_of(&self, pieces: Range<usize>) -> Range<usize> {
        let start = |piece: usize| 4 * word_at(self.0, 4 * piece) as usize;
        start(pieces.start)..start(pieces.end)
    }
}
