//! Verifies only the checksums that a rectangle of patches depends on.

use super::header::CHECKSUM_BLOCK;
use super::read::CodedImage;
use crate::codec::grid::Window;
use crate::codec::interface::RowBytes;
use crate::error::Result;
use std::ops::Range;

impl CodedImage<'_> {
    /// Verifies what every row of a window depends on: its part of the index, and the shared pieces.
    pub fn verify_index(&self, window: &Window) -> Result<()> {
        let mut verifier = Verifier::new(self);
        let index_bytes = |pieces: Range<usize>| 4 * pieces.start..4 * (pieces.end + 1);
        let shared = 0..self.header.pieces_in(0..0).start;
        if !shared.is_empty() {
            verifier.body(index_bytes(shared.clone()))?;
        }
        verifier.body(index_bytes(self.header.pieces_in(window.rows.clone())))?;
        if !shared.is_empty() {
            verifier.payload(&self.payload().index.bytes_of(shared))?;
        }
        Ok(())
    }
}

/// Verifies ranges that come in ascending order, and no block twice.
pub(crate) struct Verifier<'a> {
    coded: &'a CodedImage<'a>,
    next_block: usize,
}

impl<'a> Verifier<'a> {
    pub fn new(coded: &'a CodedImage<'a>) -> Self {
        Self { coded, next_block: 0 }
    }

    pub fn row(&mut self, row: &RowBytes) -> Result<()> {
        self.payload(&row.entries)?;
        self.payload(&row.streams)
    }

    fn payload(&mut self, bytes: &Range<usize>) -> Result<()> {
        let at = self.coded.payload_at;
        self.body(at + bytes.start..at + bytes.end)
    }

    fn body(&mut self, bytes: Range<usize>) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let first = self.next_block.max(bytes.start / CHECKSUM_BLOCK);
        self.next_block = first.max(bytes.end.div_ceil(CHECKSUM_BLOCK));
        for block in first..self.next_block {
            self.coded.verify_block(block)?;
        }
        Ok(())
    }
}
