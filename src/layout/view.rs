//! The part of an image that is wanted.

use super::shape::Area;
use crate::codec::grid::{Grid, Window};
use crate::error::{Error, Result};
use crate::image::RasterSpec;
use std::fmt;
use std::ops::Range;

/// An image to decode into a slot of a [`Layout`](crate::Layout), perhaps cropped and mirrored.
///
/// The source is a file's bytes, a [`Reader`](crate::Reader), or an image that is resident on a GPU.
#[derive(Clone, Copy)]
pub struct View<T> {
    pub(crate) source: T,
    /// These are the top left corner and the size, in pixels.
    pub(crate) crop: Option<([i32; 2], (u32, u32))>,
    pub(crate) flip: bool,
    pub(crate) page: Option<u32>,
    pub(crate) level: Option<u32>,
    /// These are a column and a row, and the number of the slot that they lie in.
    pub(crate) place: Option<[u32; 3]>,
}

impl<T> View<T> {
    /// The whole image.
    pub fn new(source: T) -> Self {
        Self { source, crop: None, flip: false, page: None, level: None, place: None }
    }

    /// Takes one page, counted from 0. A slot holds one page, so a file that has several needs this.
    #[must_use]
    pub fn page(mut self, page: u32) -> Self {
        self.page = Some(page);
        self
    }

    /// Takes an overview: level 1 is the first, and level 0 the full size. A crop then counts that level's pixels.
    #[must_use]
    pub fn level(mut self, level: u32) -> Self {
        self.level = Some(level);
        self
    }

    /// Puts the view at column `x` and row `y` of the slot or texture layer with this number, as in an atlas.
    /// The rest of that slot is left alone. Views whose places overlap are written in no set order.
    ///
    /// Only a buffer or a texture on the GPU can take such a view.
    #[must_use]
    pub fn place(mut self, x: u32, y: u32, layer: u32) -> Self {
        self.place = Some([x, y, layer]);
        self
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

    /// Gives the same view of another source.
    pub(crate) fn of<U>(&self, source: U) -> View<U> {
        let Self { crop, flip, page, level, place, .. } = *self;
        View { source, crop, flip, page, level, place }
    }

    /// Gives the level, which is 0 unless the view names one. It fails if the raster lacks that level or the page.
    pub(crate) fn checked_level(&self, spec: &RasterSpec) -> Result<u32> {
        let levels = 1 + spec.overviews.len() as u32;
        for (what, wanted, count) in
            [("page", self.page, spec.pages), ("level", self.level, levels)]
        {
            if let Some(wanted) = wanted.filter(|&wanted| wanted >= count) {
                return Err(Error::invalid(match count {
                    1 => format!("there is no {what} {wanted}; the file has only {what} 0"),
                    _ => format!(
                        "there is no {what} {wanted}; the file has {what}s 0 to {}",
                        count - 1
                    ),
                }));
            }
        }
        Ok(self.level.unwrap_or(0))
    }

    /// Gives the width and height that the view fills in a slot: all of the slot, unless it has a place of its own.
    pub(super) fn filled_size(&self, image: (u32, u32), slot: (u32, u32)) -> Result<(u32, u32)> {
        let Some([x, y, _]) = self.place else { return Ok(slot) };
        let (width, height) = self.crop.map_or(image, |(_, size)| size);
        if x.saturating_add(width) > slot.0 || y.saturating_add(height) > slot.1 {
            return Err(Error::invalid(format!(
                "{width}x{height} pixels at {x},{y} pass the edge of a {}x{} target",
                slot.0, slot.1
            )));
        }
        Ok((width, height))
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
            .field("page", &self.page)
            .field("level", &self.level)
            .field("place", &self.place)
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

    /// Gives the column and row of pixels at which the first of those patches starts.
    pub fn corner_in(&self, grid: &Grid) -> (u32, u32) {
        let (x, y) = (self.source.columns.start, self.source.rows.start);
        (x - x % grid.patch_width, y - y % grid.patch_height)
    }

    /// Counts the source's pixels from this column and row, which lie at or before the first that is shown.
    pub fn counted_from(&self, x: u32, y: u32) -> Self {
        let Area { columns, rows } = &self.source;
        let source = Area {
            columns: columns.start - x..columns.end - x,
            rows: rows.start - y..rows.end - y,
        };
        Self { source, ..*self }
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
