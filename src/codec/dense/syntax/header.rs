//! What holds for all patches of a `dense` image.

use crate::codec::grid::Grid;
use crate::codec::payload::Payload;

pub(crate) const PATCH_WIDTH: usize = 16;
pub(crate) const PATCH_HEIGHT: usize = 32;

/// What a coder must know before it reads or writes a patch. It dereferences to its grid.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub grid: Grid,
    /// The number of entries in the value table.
    pub value_count: usize,
}

impl std::ops::Deref for Header {
    type Target = Grid;

    fn deref(&self) -> &Grid {
        &self.grid
    }
}

impl Header {
    /// The bits that a sample takes where it is written out in full.
    pub fn sample_bits(&self) -> u32 {
        match self.value_count {
            0 => self.pixel_type.depth().into(),
            count => (count - 1).ilog2() + 1,
        }
    }
}

/// An image as a `dense` decoder sees it.
pub(crate) struct Coded<'a> {
    pub header: Header,
    pub values: &'a [[u8; 2]],
    payload: &'a Payload<'a>,
}

impl<'a> Coded<'a> {
    pub fn new(payload: &'a Payload<'a>) -> Self {
        let header = Header { grid: payload.grid, value_count: payload.values.len() };
        Self { header, values: payload.values, payload }
    }

    /// The piece that holds a row of patches. Piece 0 is the value table.
    pub fn row(&self, patch_row: usize) -> &'a [u8] {
        self.payload.piece(1 + patch_row)
    }
}
