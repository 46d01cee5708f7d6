//! Writes the pixels of one part to a slot, through the layout's tables.

use super::view::{Patches, SlotRows};
use crate::image::PixelType;
use crate::layout::{Shape, Tables, source_channel};

pub(super) fn write(
    rows: SlotRows,
    patches: Option<Patches>,
    tables: Option<&Tables>,
    shape: &Shape,
) {
    let pixel = patches.as_ref().map_or(PixelType::GRAY8, |patches| patches.pixel);
    let writer = SlotWriter { pixel, tables, flip: rows.visible.flip, shape };
    let (shown, step) = (rows.visible.destination(), shape.pixel.step());
    let columns = shown.columns.start as usize * step..shown.columns.end as usize * step;
    for (plane, rows) in rows.planes.into_iter().enumerate() {
        let pad = writer.padding(plane);
        let fill = |row: &mut [u8]| {
            row.chunks_exact_mut(step).for_each(|pixel| pixel.copy_from_slice(&pad));
        };
        for (row, y) in rows.into_iter().zip(0..) {
            let Some(patches) = patches.as_ref().filter(|_| shown.rows.contains(&y)) else {
                fill(row);
                continue;
            };
            fill(&mut row[..columns.start]);
            writer.convert(plane, patches.row(y - shown.rows.start), &mut row[columns.clone()]);
            fill(&mut row[columns.end..]);
        }
    }
}

struct SlotWriter<'a> {
    pixel: PixelType,
    tables: Option<&'a Tables>,
    flip: bool,
    shape: &'a Shape,
}

impl SlotWriter<'_> {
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
        let (output, &Self { tables, flip, .. }) = (self.shape.pixel, self);
        let (channels, outputs) = (self.pixel.channels().into(), output.channels.into());
        let keeps_pixels = !output.planar && channels == outputs && source.len() == row.len();
        if keeps_pixels && tables.is_none() && !flip {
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
            let way = Way {
                from: (source_channel(channel, outputs, channels), channels),
                to: (to, outputs / output.planes()),
                flip,
                table: tables.map(|tables| tables.channel(channel)),
                ones: if channel == 3 && channels % 2 == 1 { u32::MAX } else { 0 },
            };
            convert(way, source, row);
        }
    }
}

/// The way of one channel from a row of the image to a row of the output.
struct Way<'a> {
    /// Each gives the channel's place in a pixel, and how many numbers a pixel has.
    from: (usize, usize),
    to: (usize, usize),
    flip: bool,
    table: Option<&'a [u32]>,
    /// These bits are set where there is no table. Setting all of them makes a missing alpha opaque.
    ones: u32,
}

fn convert_channel<const FROM: usize, const TO: usize>(way: Way, source: &[u8], row: &mut [u8]) {
    let Way { from, to, flip, table, ones } = way;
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
