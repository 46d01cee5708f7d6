//! The part of an image that is wanted.

use super::shape::Area;
use crate::codec::grid::{Grid, Window};
use crate::error::{Error, Result};
use std::fmt;
use std::ops::Range;

/// An image to decode into a slot of a [`Layout`](crate::Layout), perhaps cropped and mirrored.
///
/// The source is a file's bytes, or an image that is resident on a GPU.
#[derive(Clone, Copy)]
pub struct View<T> {
    pub(crate) source: T,
    /// These are the top left corner and the size, in pixels.
    crop: Option<([i32; 2], (u32, u32))>,
    flip: bool,
}

impl<T> View<T> {
    /// The whole image.
    pub fn new(source: T) -> Self {
        Self { source, crop: None, flip: false }
    }

    /// Takes `width` by `height` pixels from column `x` and row `y`. Where that passes the image's
    /// edge it is padded. Only the patches under it are verified, uploaded and decoded.
    #[must_use]
    pub fn crop(mut self, x: i32, y: i32, width: u32, height: u32) -> Self {
        self.crop = Some(([x, y], (width, height)));
        self
    }

    /// Sets whether left and right are swapped, after cropping.
    #[must_use]
    pub fn flip(mut self, flip: bool) -> Self {
        self.flip = flip;
        self
    }

    /// Gives a view with the same crop and flip, of another source.
    #[cfg(feature = "dataset")]
    pub(crate) fn of<U>(&self, source: U) -> View<U> {
        View { source, crop: self.crop, flip: self.flip }
    }

    pub(super) fn visible_area(&self, image: (u32, u32), slot: (u32, u32)) -> Result<VisibleArea> {
        let ([x, y], (width, height)) = self.crop.unwrap_or(([0, 0], image));
        if width > slot.0 || height > slot.1 {
            let what = if self.crop.is_some() { "crop" } else { "image" };
            return Err(Error::invalid(format!(
                "the {what} is {width}x{height}, and its place holds {}x{}",
                slot.0, slot.1
            )));
        }
        let within = |start: i32, length: u32, side: u32| {
            let clamp = |offset: u32| (i64::from(start) + i64::from(offset)).clamp(0, side.into());
            clamp(0) as u32..clamp(length) as u32
        };
        let source = Area { columns: within(x, width, image.0), rows: within(y, height, image.1) };
        if source.is_empty() {
            return Ok(VisibleArea::default());
        }
        let before = x.min(0).unsigned_abs();
        let left = if self.flip { width - before - source.columns.len() as u32 } else { before };
        Ok(VisibleArea { source, left, top: y.min(0).unsigned_abs(), flip: self.flip })
    }
}

/// It leaves out the source, which may be a whole file.
impl<T> fmt::Debug for View<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("View")
            .field("crop", &self.crop)
            .field("flip", &self.flip)
            .finish_non_exhaustive()
    }
}

/// The pixels of an image that a slot shows, and where. The default shows none.
#[derive(Clone, Debug, Default)]
pub(crate) struct VisibleArea {
    pub source: Area,
    pub left: u32,
    pub top: u32,
    pub flip: bool,
}

impl VisibleArea {
    pub fn whole(width: u32, height: u32) -> Self {
        Self { source: Area { columns: 0..width, rows: 0..height }, ..Self::default() }
    }

    /// The pixels of the slot that show the image.
    pub fn destination(&self) -> Area {
        Area {
            columns: self.left..self.left + self.source.columns.len() as u32,
            rows: self.top..self.top + self.source.rows.len() as u32,
        }
    }

    /// Finds the patches that hold the shown pixels.
    pub fn window(&self, grid: &Grid) -> Window {
        let patches = |pixels: &Range<u32>, side: u32| {
            (pixels.start / side) as usize..pixels.end.div_ceil(side) as usize
        };
        Window {
            columns: patches(&self.source.columns, grid.patch_width),
            rows: patches(&self.source.rows, grid.patch_height),
        }
    }

    /// Narrows this to some rows of the slot, which then count as a slot of their own.
    pub fn in_rows(&self, rows: Range<u32>) -> Self {
        let shown = self.destination().rows;
        let (start, end) = (rows.start.max(shown.start), rows.end.min(shown.end));
        if start >= end {
            return Self::default();
        }
        let in_source = |row: u32| row - self.top + self.source.rows.start;
        let source = Area { rows: in_source(start)..in_source(end), ..self.source.clone() };
        Self { source, top: start - rows.start, ..*self }
    }
}
