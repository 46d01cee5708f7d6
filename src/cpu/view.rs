//! Decodes a view into its slot of a layout. Each row of patches is decoded to a scratch buffer, which stays in
//! the cache, and goes from there through the layout's tables.

use super::tasks::first_error;
use crate::codec::grid::Window;
use crate::codec::interface::PatchRun;
use crate::codec::simd::Level;
use crate::container::{CodedImage, Verifier};
use crate::error::Result;
use crate::image::{Image, PixelType};
use crate::layout::{Mapping, Shape, VisibleArea, source_channel};
use crate::memory::zeroed_bytes;
use rayon::prelude::*;

/// One task verifies this many rows of patches.
const ROWS_PER_TASK: usize = 8;

pub(crate) fn verify_window(coded: &CodedImage, window: &Window) -> Result<()> {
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
    coded: &CodedImage,
    mapping: &Mapping,
    shape: &Shape,
    slot: &mut [u8],
) -> Result<()> {
    let header = &coded.header;
    let window = mapping.visible.window(header);
    verify_window(coded, &window)?;
    let columns = header.pixel_columns(&window.columns);
    let (side, size) = (header.patch_height, header.pixel_type.bytes_per_pixel());
    let stride = columns.len() * size;
    let writer = SlotWriter { pixel: header.pixel_type, mapping, shape };
    let decode = |scratch: &mut Vec<u8>, part: SlotRows| {
        let source = &part.visible.source;
        if source.is_empty() {
            writer.write(part, &[], stride);
            return Ok(());
        }
        let patch_row = (source.rows.start / side) as usize;
        let bytes = stride * header.patch_rect(patch_row * header.patches_across()).height;
        if scratch.len() < bytes {
            *scratch = zeroed_bytes(bytes)?;
        }
        let patches = PatchRun { row: patch_row, columns: &window.columns };
        header.codec().decode(level, &coded.payload, patches, &mut scratch[..bytes], stride)?;
        let first = (source.rows.start % side) as usize * stride
            + (source.columns.start as usize - columns.start) * size;
        writer.write(part, &scratch[first..], stride);
        Ok(())
    };
    first_error(writer.parts(slot, side).into_par_iter().map_init(Vec::new, decode))
}

/// [`decode_view`] for an image that is already decoded.
pub(crate) fn lay_out(image: &Image, mapping: &Mapping, shape: &Shape, slot: &mut [u8]) {
    let writer = SlotWriter { pixel: image.pixel_type(), mapping, shape };
    let (width, size) = (image.width() as usize, image.pixel_type().bytes_per_pixel());
    writer.parts(slot, 64).into_par_iter().for_each(|part| {
        let source = &part.visible.source;
        let first = source.rows.start as usize * width + source.columns.start as usize;
        writer.write(part, &image.pixels()[first * size..], width * size);
    });
}

/// Rows of a slot that show a part of one row of patches, or only padding.
struct SlotRows<'a> {
    visible: VisibleArea,
    /// Each plane's rows.
    planes: Vec<Vec<&'a mut [u8]>>,
}

struct SlotWriter<'a> {
    pixel: PixelType,
    mapping: &'a Mapping,
    shape: &'a Shape,
}

impl SlotWriter<'_> {
    /// Cuts a slot wherever the image's row number is a multiple of `side`.
    fn parts<'a>(&self, slot: &'a mut [u8], side: u32) -> Vec<SlotRows<'a>> {
        let visible = &self.mapping.visible;
        let mut planes = self.shape.rows(slot);
        let (mut parts, mut start) = (Vec::new(), 0);
        let mut rows = side - (visible.source.rows.start + side - visible.top % side) % side;
        while start < self.shape.height {
            let planes = planes.iter_mut().map(|plane| plane.take(rows as usize).collect());
            parts.push(SlotRows {
                visible: visible.in_rows(start..start + rows),
                planes: planes.collect(),
            });
            (start, rows) = (start + rows, side);
        }
        parts
    }

    /// `source` starts at the first pixel that the part shows.
    fn write(&self, part: SlotRows, source: &[u8], stride: usize) {
        let (shown, step) = (part.visible.destination(), self.shape.pixel.step());
        let columns = shown.columns.start as usize * step..shown.columns.end as usize * step;
        let source_bytes = shown.columns.len() * self.pixel.bytes_per_pixel();
        for (plane, rows) in part.planes.into_iter().enumerate() {
            let pad = self.padding(plane);
            let fill = |row: &mut [u8]| {
                row.chunks_exact_mut(step).for_each(|pixel| pixel.copy_from_slice(&pad));
            };
            for (row, y) in rows.into_iter().zip(0..) {
                if !shown.rows.contains(&y) {
                    fill(row);
                    continue;
                }
                let source = &source[(y - shown.rows.start) as usize * stride..][..source_bytes];
                fill(&mut row[..columns.start]);
                self.convert(plane, source, &mut row[columns.clone()]);
                fill(&mut row[columns.end..]);
            }
        }
    }

    /// The output channels that lie in a plane.
    fn channels(&self, plane: usize) -> std::ops::Range<usize> {
        let pixel = self.shape.pixel;
        if pixel.planar { plane..plane + 1 } else { 0..pixel.channels.into() }
    }

    fn padding(&self, plane: usize) -> Vec<u8> {
        let bytes = self.shape.pixel.element_bytes.into();
        let channels = self.shape.pad[self.channels(plane)].iter();
        channels.flat_map(|bits| bits.to_le_bytes().into_iter().take(bytes)).collect()
    }

    fn convert(&self, plane: usize, source: &[u8], row: &mut [u8]) {
        let (output, Mapping { visible, tables }) = (self.shape.pixel, self.mapping);
        let (channels, outputs) = (self.pixel.channels().into(), output.channels.into());
        let keeps_pixels = !output.planar && channels == outputs && source.len() == row.len();
        if keeps_pixels && tables.is_none() && !visible.flip {
            return row.copy_from_slice(source);
        }
        let convert = match (self.pixel.bytes_per_sample(), output.element_bytes) {
            (1, 1) => convert_channel::<1, 1>,
            (1, 2) => convert_channel::<1, 2>,
            (1, _) => convert_channel::<1, 4>,
            (_, 2) => convert_channel::<2, 2>,
            _ => convert_channel::<2, 4>,
        };
        for (to, channel) in self.channels(plane).enumerate() {
            let route = Route {
                from: (source_channel(channel, outputs, channels), channels),
                to: (to, outputs / output.planes()),
                flip: visible.flip,
                table: tables.as_ref().map(|tables| tables.channel(channel)),
                ones: if channel == 3 && channels % 2 == 1 { u32::MAX } else { 0 },
            };
            convert(route, source, row);
        }
    }
}

/// The way of one channel from a row of the image to a row of the output.
struct Route<'a> {
    /// Each gives the channel's place in a pixel, and how many numbers a pixel has.
    from: (usize, usize),
    to: (usize, usize),
    flip: bool,
    table: Option<&'a [u32]>,
    /// These bits are set where there is no table. Setting all of them makes a missing alpha opaque.
    ones: u32,
}

fn convert_channel<const FROM: usize, const TO: usize>(
    route: Route,
    source: &[u8],
    row: &mut [u8],
) {
    let Route { from, to, flip, table, ones } = route;
    let samples = source.as_chunks::<FROM>().0.chunks_exact(from.1).map(|pixel| {
        pixel[from.0].iter().rev().fold(0, |sample, &byte| sample << 8 | u32::from(byte))
    });
    let outputs = row.as_chunks_mut::<TO>().0.chunks_exact_mut(to.1);
    let put = |(sample, pixel): (u32, &mut [[u8; TO]])| {
        let bits = table.map_or(sample | ones, |table| table[sample as usize]);
        pixel[to.0].copy_from_slice(&bits.to_le_bytes()[..TO]);
    };
    if flip {
        samples.rev().zip(outputs).for_each(put);
    } else {
        samples.zip(outputs).for_each(put);
    }
}
