//! A table of the values that an image uses, which is piece 0 of a payload. Samples are then coded as their ranks in it.

use super::payload::Payload;
use crate::error::{Error, Result};
use std::ops::Range;

/// The default is the empty table, with which samples stand for themselves.
#[derive(Clone, Default)]
pub(crate) struct ValueTable {
    /// They ascend, and the last is repeated if that fills a word.
    pub values: Vec<u16>,
    /// This gives each possible sample's place in `values`.
    pub ranks: Vec<u16>,
}

impl ValueTable {
    pub fn write(&self, piece: &mut Vec<u8>) {
        piece.extend(self.values.iter().flat_map(|value| value.to_le_bytes()));
    }
}

/// Checks a payload's table, and gives its bytes.
pub(super) fn parse(payload: &Payload) -> Result<Range<usize>> {
    let (values, largest) = (payload.piece(0).as_chunks().0, payload.grid.pixel_type.max_sample());
    let fits = |value: &[u8; 2]| u32::from(u16::from_le_bytes(*value)) <= largest;
    if values.len() > largest as usize + 1 || !values.iter().all(fits) {
        return Err(Error::corrupt("the value table does not suit the depth"));
    }
    Ok(payload.index.bytes_of(0..1))
}
