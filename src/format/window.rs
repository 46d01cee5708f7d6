//! Reading a rectangle of patches without touching the rest of the file.

use super::container::CHECKSUM_BLOCK;
use super::{CodedImage, Header, Method, Rect, Result, dense};
use std::ops::Range;

/// A rectangle of patches.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub columns: Range<usize>,
    pub rows: Range<usize>,
}

impl Header {
    /// The numbers of some patches of a row.
    pub fn patches_at(&self, patch_row: usize, columns: &Range<usize>) -> Range<usize> {
        let first = patch_row * self.patches_across();
        first + columns.start..first + columns.end
    }

    /// The columns of pixels that some columns of patches cover.
    pub fn pixel_columns(&self, columns: &Range<usize>) -> Range<usize> {
        let side = self.patch_width as usize;
        columns.start * side..(columns.end * side).min(self.width as usize)
    }

    /// A patch's pixels, counted from the left of the first of `columns`.
    pub fn rect_within(&self, patch: usize, columns: &Range<usize>) -> Rect {
        let rect = self.patch_rect(patch);
        Rect { left: rect.left - columns.start * self.patch_width as usize, ..rect }
    }
}

/// The bytes of the payload that a window's part of one row of patches depends on.
pub(crate) struct RowBytes {
    /// A `dense` row's entries, unless they lie within `streams`.
    entries: Range<usize>,
    /// Whole words that hold the patches' streams.
    pub streams: Range<usize>,
    /// The patches' entries, if finding `streams` took reading them.
    pub patches: Option<Vec<dense::Entry>>,
}

impl CodedImage<'_> {
    /// This reads entries that are not yet verified. If they are damaged, they fail their checksum.
    pub fn row_bytes(&self, patch_row: usize, columns: &Range<usize>) -> RowBytes {
        let header = &self.header;
        let piece = self.index.bytes_of(match header.method {
            Method::Dense => header.pieces_in(patch_row..patch_row + 1),
            Method::Paeth => header.patches_at(patch_row, columns),
        });
        let narrowed = || {
            let (patches, length) =
                dense::entries(header, patch_row, self.dense_row(patch_row), columns)?;
            let (start, end) = (patches.first()?.stream.start, patches.last()?.stream.end);
            Some(RowBytes {
                entries: piece.start..piece.start + length,
                streams: piece.start + start / 4 * 4..piece.start + end.next_multiple_of(4),
                patches: Some(patches),
            })
        };
        let is_part = header.method == Method::Dense && columns.len() < header.patches_across();
        let whole = || RowBytes { entries: 0..0, streams: piece.clone(), patches: None };
        is_part.then(narrowed).flatten().unwrap_or_else(whole)
    }

    /// Verifies what every row of a window depends on: its part of the index, and the value table.
    pub fn verify_index(&self, window: &Window) -> Result<()> {
        let mut verifier = Verifier::new(self);
        let entries = |pieces: Range<usize>| 4 * pieces.start..4 * (pieces.end + 1);
        let is_dense = self.header.method == Method::Dense;
        if is_dense {
            verifier.body(entries(0..1))?;
        }
        verifier.body(entries(self.header.pieces_in(window.rows.clone())))?;
        verifier.payload(&(0..2 * self.values.len()))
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
        let at = self.coded.payload_at();
        self.body(at + bytes.start..at + bytes.end)
    }

    fn body(&mut self, bytes: Range<usize>) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let first = self.next_block.max(bytes.start / CHECKSUM_BLOCK);
        self.next_block = first.max(bytes.end.div_ceil(CHECKSUM_BLOCK));
        (first..self.next_block).try_for_each(|block| self.coded.verify_block(block))
    }
}
