//! Decodes a view into its slot of a layout. Each row of patches is decoded to a scratch buffer, which stays in
//! the cache, and takes the view's route from there.

use super::tasks::first_error;
use super::{assemble, direct};
use crate::codec::grid::Window;
use crate::codec::interface::PatchRun;
use crate::codec::simd::Level;
use crate::container::{CodedImage, Verifier};
use crate::error::Result;
use crate::image::PixelType;
use crate::layout::{Route, Selection, Shape, VisibleArea};
use crate::memory::zeroed_bytes;
use rayon::prelude::*;

/// One task verifies this many rows of patches.
const ROWS_PER_TASK: usize = 8;
/// One task writes this many rows of a slice that is all padding.
const PADDING_ROWS: u32 = 64;

/// Verifies the checksums of the patches that a view shows.
pub(crate) fn verify_view(view: &Selection<CodedImage>) -> Result<()> {
    let parts: Vec<_> =
        view.parts().filter(|(coded, _)| !coded.checksum_blocks().is_empty()).collect();
    first_error(
        parts
            .par_iter()
            .map(|(coded, visible)| verify_window(coded, &visible.window(&coded.header))),
    )
}

fn verify_window(coded: &CodedImage, window: &Window) -> Result<()> {
    coded.verify_index(window)?;
    first_error(window.rows.clone().into_par_iter().step_by(ROWS_PER_TASK).map(|first| {
        let mut verifier = Verifier::new(coded);
        for row in first..window.rows.end.min(first + ROWS_PER_TASK) {
            verifier.row(&coded.row_bytes(row, &window.columns))?;
        }
        Ok(())
    }))
}

pub(crate) fn decode_view(
    level: Level,
    view: &Selection<CodedImage>,
    shape: &Shape,
    slot: &mut [u8],
) -> Result<()> {
    view.check_unplaced()?;
    verify_view(view)?;
    let decode = |scratch: &mut Scratch, rows: SlotRows| match &view.route {
        Route::Direct(tables) => {
            let part = rows.parts.first();
            let patches =
                part.map(|part| Patches::decode(level, part, &rows.visible, &mut scratch[0]));
            direct::write(rows, patches.transpose()?, tables.as_ref(), shape);
            Ok(())
        }
        Route::Assembled(assembly) => assemble::write(level, rows, assembly, shape, scratch),
    };
    first_error(
        cut_at_patches(view, shape, slot).into_par_iter().map_init(Scratch::default, decode),
    )
}

/// A task decodes each digit of a sample to a buffer of its own.
pub(super) type Scratch = [Vec<u8>; 4];

/// Rows of a slot that show a part of one row of patches, or only padding.
pub(super) struct SlotRows<'a> {
    pub visible: VisibleArea,
    /// There are none if nothing is visible.
    pub parts: &'a [CodedImage<'a>],
    /// Each plane's rows.
    pub planes: Vec<Vec<&'a mut [u8]>>,
}

/// Cuts a slot wherever a row of patches ends.
fn cut_at_patches<'a>(
    view: &'a Selection<CodedImage>,
    shape: &Shape,
    slot: &'a mut [u8],
) -> Vec<SlotRows<'a>> {
    let (mut planes, mut cuts) = (shape.rows(slot), Vec::new());
    for slice in &view.slices {
        // The parts of a `learned` raster may differ in patch height, and the smaller height divides the larger.
        let side =
            slice.parts.iter().map(|part| part.header.patch_height).max().unwrap_or(PADDING_ROWS);
        let (height, whole) = (slice.rows.len() as u32, &slice.visible);
        let (mut start, mut end) =
            (0, side - (whole.source.rows.start + side - whole.top % side) % side);
        while start < height {
            let rows = start..end.min(height);
            let planes = planes.iter_mut().map(|plane| plane.take(rows.len()).collect()).collect();
            let visible = whole.in_rows(rows);
            let parts = if visible.source.is_empty() { &[] } else { &slice.parts[..] };
            cuts.push(SlotRows { visible, parts, planes });
            (start, end) = (end, end + side);
        }
    }
    cuts
}

/// The visible pixels of some decoded patches.
pub(super) struct Patches<'a> {
    pub pixel: PixelType,
    /// This starts at the first visible pixel. Rows start `stride` bytes apart, and show `row_bytes`.
    bytes: &'a [u8],
    stride: usize,
    row_bytes: usize,
}

impl<'a> Patches<'a> {
    /// Decodes the patches under an area.
    pub fn decode(
        level: Level,
        coded: &CodedImage,
        visible: &VisibleArea,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Self> {
        let (header, source) = (&coded.header, &visible.source);
        let window = visible.window(header);
        let (columns, size) =
            (header.pixel_columns(&window.columns), header.pixel_type.bytes_per_pixel());
        let stride = columns.len() * size;
        let bytes = stride * (header.bytes_in(window.rows.clone()).len() / header.row_bytes());
        if scratch.len() < bytes {
            *scratch = zeroed_bytes(bytes)?;
        }
        let patch_rows = scratch[..bytes].chunks_mut(stride * header.patch_height as usize);
        for (row, pixels) in window.rows.clone().zip(patch_rows) {
            let patches = PatchRun { row, columns: &window.columns };
            header.codec().decode(level, &coded.payload(), patches, pixels, stride)?;
        }
        let first = (source.rows.start % header.patch_height) as usize * stride
            + (source.columns.start as usize - columns.start) * size;
        Ok(Self {
            pixel: header.pixel_type,
            bytes: &scratch[first..],
            stride,
            row_bytes: source.columns.len() * size,
        })
    }

    /// Gives a row, counted from the first that is visible.
    pub fn row(&self, y: u32) -> &'a [u8] {
        &self.bytes[y as usize * self.stride..][..self.row_bytes]
    }
}
