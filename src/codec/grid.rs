//! How an image is cut into patches, which are numbered row by row.

use crate::image::PixelType;
use std::ops::Range;

/// The pixels that a patch covers within its row of patches, cut to the image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rect {
    pub left: usize,
    pub width: usize,
    pub height: usize,
}

impl Rect {
    /// Its bytes within a row of pixels.
    pub fn bytes(self, grid: &Grid) -> Range<usize> {
        let size = grid.pixel_type.bytes_per_pixel();
        self.left * size..(self.left + self.width) * size
    }
}

/// A rectangle of patches.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub columns: Range<usize>,
    pub rows: Range<usize>,
}

/// An image's size and pixel type, and the size of its patches. All sizes are in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grid {
    pub pixel_type: PixelType,
    pub width: u32,
    pub height: u32,
    pub patch_width: u32,
    pub patch_height: u32,
}

impl Grid {
    pub fn channels(&self) -> usize {
        self.pixel_type.channels().into()
    }

    /// The bytes of one decoded row of pixels.
    pub fn row_bytes(&self) -> usize {
        self.width as usize * self.pixel_type.bytes_per_pixel()
    }

    /// The bytes of one decoded row of patches, unless it is the last.
    pub fn patch_row_bytes(&self) -> usize {
        self.row_bytes() * self.patch_height as usize
    }

    pub fn image_bytes(&self) -> usize {
        self.row_bytes() * self.height as usize
    }

    pub fn patches_across(&self) -> usize {
        self.width.div_ceil(self.patch_width) as usize
    }

    pub fn patch_rows(&self) -> usize {
        self.height.div_ceil(self.patch_height) as usize
    }

    /// Gives the rows of pixels in as many whole rows of patches as fit in `rows`. That is at least one row of
    /// patches, and at most all of them.
    pub fn rows_within(&self, rows: u64) -> u32 {
        (rows / u64::from(self.patch_height)).clamp(1, self.patch_rows() as u64) as u32
            * self.patch_height
    }

    /// The bytes of the decoded image that some rows of patches cover.
    pub fn bytes_in(&self, patch_rows: Range<usize>) -> Range<usize> {
        let at = |patch_row: usize| self.image_bytes().min(patch_row * self.patch_row_bytes());
        at(patch_rows.start)..at(patch_rows.end)
    }

    /// The numbers of the patches in some rows of patches.
    pub fn patches_in(&self, patch_rows: Range<usize>) -> Range<usize> {
        patch_rows.start * self.patches_across()..patch_rows.end * self.patches_across()
    }

    /// Gives the window that covers every patch.
    pub fn window(&self) -> Window {
        Window { columns: 0..self.patches_across(), rows: 0..self.patch_rows() }
    }

    pub fn patch_rect(&self, patch: usize) -> Rect {
        let left = patch % self.patches_across() * self.patch_width as usize;
        let top = patch / self.patches_across() * self.patch_height as usize;
        Rect {
            left,
            width: (self.width as usize - left).min(self.patch_width as usize),
            height: (self.height as usize - top).min(self.patch_height as usize),
        }
    }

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
