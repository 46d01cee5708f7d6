//! The geometry of a layout's slots, in bytes.

use crate::error::{Error, Result};
use std::ops::Range;

/// How an output pixel lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OutputPixel {
    pub channels: u16,
    pub element_bytes: u8,
    /// This is false if there is only one channel.
    pub planar: bool,
}

impl OutputPixel {
    pub fn planes(self) -> usize {
        if self.planar { self.channels.into() } else { 1 }
    }

    /// The bytes that a pixel takes in a row of one plane.
    pub fn step(self) -> usize {
        usize::from(self.channels) * usize::from(self.element_bytes) / self.planes()
    }
}

/// A rectangle of pixels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Area {
    pub columns: Range<u32>,
    pub rows: Range<u32>,
}

impl Area {
    pub fn is_empty(&self) -> bool {
        self.columns.is_empty() || self.rows.is_empty()
    }
}

/// The geometry of a slot. No two of its rows or planes overlap, nor do two slots.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub width: u32,
    pub height: u32,
    pub pixel: OutputPixel,
    pub row_stride: u64,
    pub plane_stride: u64,
    pub image_stride: u64,
    /// These are the bits of each channel's padding on the direct route, which has at most four channels of 32 bits.
    pub pad: [u32; 4],
}

impl Shape {
    pub fn row_bytes(&self) -> u64 {
        u64::from(self.width) * self.pixel.step() as u64
    }

    /// Where some columns lie in a row of one plane.
    pub fn bytes_of(&self, columns: &Range<u32>) -> Range<u64> {
        let at = |column: u32| u64::from(column) * self.pixel.step() as u64;
        at(columns.start)..at(columns.end)
    }

    /// Gives the four areas of the slot that surround an area: above, to the left, to the right and below.
    pub fn around(&self, Area { columns, rows }: &Area) -> [Area; 4] {
        [
            Area { columns: 0..self.width, rows: 0..rows.start },
            Area { columns: 0..columns.start, rows: rows.clone() },
            Area { columns: columns.end..self.width, rows: rows.clone() },
            Area { columns: 0..self.width, rows: rows.end..self.height },
        ]
    }

    /// Gives a slot of this width and `height` rows, each of which starts at the next multiple of `row_unit` bytes.
    pub fn packed(&self, height: u32, row_unit: u64) -> Self {
        let row_stride = self.row_bytes().next_multiple_of(row_unit);
        let plane_stride = row_stride * u64::from(height);
        let image_stride = plane_stride * self.pixel.planes() as u64;
        Self { height, row_stride, plane_stride, image_stride, ..*self }
    }

    /// The bytes from the start of a slot's first row to the end of its last.
    pub fn extent(&self) -> u64 {
        (self.pixel.planes() as u64 - 1) * self.plane_stride
            + u64::from(self.height - 1) * self.row_stride
            + self.row_bytes()
    }

    pub fn bytes_for(&self, images: usize) -> Result<u64> {
        let Some(before) = images.checked_sub(1) else { return Ok(0) };
        let start = self.image_stride.checked_mul(before as u64);
        start.and_then(|start| start.checked_add(self.extent())).ok_or_else(too_large)
    }

    /// The first `images` slots of `output`.
    pub fn slots<'a>(&self, images: usize, output: &'a mut [u8]) -> Result<Vec<&'a mut [u8]>> {
        let (needed, length) = (self.bytes_for(images)?, output.len());
        if needed > length as u64 {
            return Err(Error::invalid(format!(
                "the batch takes {needed} bytes in this layout, and the slice has {length}"
            )));
        }
        Ok(output.chunks_mut(saturated(self.image_stride)).take(images).collect())
    }

    /// The rows of each plane of a slot.
    pub fn rows<'a>(
        &self,
        slot: &'a mut [u8],
    ) -> Vec<impl Iterator<Item = &'a mut [u8]> + use<'a>> {
        let (stride, bytes) = (saturated(self.row_stride), self.row_bytes() as usize);
        let height = self.height as usize;
        let planes = slot.chunks_mut(saturated(self.plane_stride)).take(self.pixel.planes());
        let rows = |plane: &'a mut [u8]| plane.chunks_mut(stride).take(height);
        planes.map(|plane| rows(plane).map(move |row| &mut row[..bytes])).collect()
    }
}

fn saturated(stride: u64) -> usize {
    stride.try_into().unwrap_or(usize::MAX)
}

fn too_large() -> Error {
    Error::invalid("the layout's strides are too large")
}

/// Checks the stride of `count` things of `extent` bytes each, which is `tight` by default. It gives that stride,
/// and the bytes from the start of the first thing to the end of the last.
pub(super) fn spaced(
    what: &str,
    stride: Option<u64>,
    tight: u64,
    extent: u64,
    count: u64,
) -> Result<[u64; 2]> {
    let stride = stride.unwrap_or(tight);
    if stride < extent {
        return Err(Error::invalid(format!(
            "{what} takes {extent} bytes, and its stride is {stride}"
        )));
    }
    stride.checked_mul(count).ok_or_else(too_large)?;
    Ok([stride, stride * (count - 1) + extent])
}
