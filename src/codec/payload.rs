//! An image's coded data. The *payload* is cut into *pieces* of whole words, and the *index* says where each
//! one lies. What a piece holds is up to the mode.

use super::grid::Grid;
use crate::bytes::word_at;
use crate::error::{Error, Result};
use std::ops::Range;
use std::sync::Arc;

/// One word offset for each piece, and one more for the payload's end.
#[derive(Clone, Copy)]
pub(crate) struct Index<'a>(&'a [u8]);

impl<'a> Index<'a> {
    pub(crate) fn bytes_for(pieces: usize) -> u64 {
        4 * (pieces as u64 + 1)
    }

    /// Checks that the pieces follow one another and fill the payload.
    pub(crate) fn parse(bytes: &'a [u8], payload_words: u32) -> Result<Self> {
        let offsets = bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
        let last = word_at(bytes, bytes.len() - 4);
        // Without an early exit this loop is vectorised, which matters for a small crop of a large image.
        let pairs = offsets.clone().zip(offsets.skip(1));
        let is_sorted = pairs.fold(true, |is_sorted, (start, end)| is_sorted & (start <= end));
        if word_at(bytes, 0) != 0 || last != payload_words || !is_sorted {
            return Err(Self::inconsistent());
        }
        Ok(Self(bytes))
    }

    pub(crate) fn inconsistent() -> Error {
        Error::corrupt("the patch index is inconsistent")
    }

    /// Wraps bytes that [`Self::parse`] has accepted.
    pub(crate) fn parsed(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The payload bytes that hold these pieces.
    pub fn bytes_of(&self, pieces: Range<usize>) -> Range<usize> {
        let start = |piece: usize| 4 * word_at(self.0, 4 * piece) as usize;
        start(pieces.start)..start(pieces.end)
    }
}

/// This flag of the header says that red and blue are coded as differences from green.
pub(crate) const FLAG_SUBTRACT_GREEN: u16 = 1;
/// These are the flags of all modes together. A file with any other comes from a later release.
pub(crate) const KNOWN_FLAGS: u16 = FLAG_SUBTRACT_GREEN;

/// All that a codec needs to decode an image. The header, the length and the index have been checked.
#[derive(Clone, Copy)]
pub(crate) struct Payload<'a> {
    pub grid: Grid,
    pub flags: u16,
    pub index: Index<'a>,
    pub bytes: &'a [u8],
    /// The value that each decoded sample stands for. It is empty if samples stand for themselves.
    pub values: &'a [[u8; 2]],
}

impl<'a> Payload<'a> {
    pub fn piece(&self, number: usize) -> &'a [u8] {
        &self.bytes[self.index.bytes_of(number..number + 1)]
    }
}

/// A payload in a file that is read a range at a time. All that it gives has passed its checksums.
pub(crate) trait RangedPayload {
    fn grid(&self) -> Grid;

    /// Gives the byte of the payload at which each of these pieces starts, and then the one at which the last ends.
    fn offsets(&self, pieces: Range<usize>) -> Result<Vec<u64>>;

    /// Appends some bytes of the payload to `to`.
    fn append(&self, bytes: Range<u64>, to: &mut Vec<u8>) -> Result<()>;

    /// Gives what `parse` makes of a row of patches. The result is kept, so that the next call need not parse.
    fn parsed_row(&self, row: usize, parse: &dyn Fn() -> Result<Vec<u8>>) -> Result<Arc<[u8]>>;

    /// Appends whole pieces to `to`.
    fn copy_pieces(&self, pieces: Range<usize>, to: &mut Pieces) -> Result<()> {
        let offsets = self.offsets(pieces)?;
        self.append(offsets[0]..offsets[offsets.len() - 1], &mut to.bytes)?;
        to.lengths.extend(offsets.windows(2).map(|ends| (ends[1] - ends[0]) as usize));
        Ok(())
    }
}

/// Gives the value that a decoded sample stands for, in an image whose value table `values` is not empty.
pub(crate) fn look_up(values: &[[u8; 2]], sample: u16) -> u16 {
    u16::from_le_bytes(values[usize::from(sample).min(values.len() - 1)])
}

/// Consecutive pieces of a payload, as an encoder produces them.
#[derive(Default)]
pub(crate) struct Pieces {
    pub bytes: Vec<u8>,
    /// These are the pieces' lengths in bytes.
    pub lengths: Vec<usize>,
}

impl Pieces {
    /// Adds the piece, of whole words, that `write` appends to its argument.
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.lengths.push(self.bytes.len() - start);
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.bytes[..];
        self.lengths.iter().map_while(move |&length| rest.split_off(..length))
    }
}
