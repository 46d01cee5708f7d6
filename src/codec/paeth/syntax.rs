//! What every `paeth` coder must agree on. docs/format.md has the specification.

use crate::codec::bits::Damaged;
use crate::codec::grid::Grid;
use crate::codec::payload::FLAG_SUBTRACT_GREEN;

/// The widths and bases of this many rows stand together, ahead of their deltas.
pub(crate) const BLOCK_ROWS: usize = 8;
/// This many deltas are packed together as a *run*. A run of `w`-bit deltas takes `w` words.
pub(crate) const RUN: usize = 32;

/// What a coder must know before it reads or writes a patch. It dereferences to its grid.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    grid: Grid,
    pub subtract_green: bool,
}

impl std::ops::Deref for Header {
    type Target = Grid;

    fn deref(&self) -> &Grid {
        &self.grid
    }
}

impl Header {
    pub fn new(grid: Grid, flags: u16) -> Self {
        Self { grid, subtract_green: flags & FLAG_SUBTRACT_GREEN != 0 }
    }

    /// The bytes of a patch whose deltas are as wide as samples. Each 8 rows of a channel have a word of
    /// widths and 8 bases.
    pub fn longest_patch(&self) -> usize {
        let (side, size) = (self.patch_width as usize, self.pixel_type.bytes_per_sample());
        self.channels() * (side * side * size + side / 8 * (4 + 8 * size))
    }
}

/// The width that a 4-bit code stands for. Sixteen codes cannot name the widths 0 to 16, so in
/// 16-bit images there is no width 15.
pub(crate) fn width_of(code: u32, bits: u32) -> Result<u32, Damaged> {
    match (bits, code) {
        (16, 15) => Ok(16),
        _ if code <= bits => Ok(code),
        _ => Err(Damaged),
    }
}
