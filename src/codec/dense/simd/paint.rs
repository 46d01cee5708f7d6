//! Decodes flat, raw and painted patches straight into the caller's pixels.

use crate::codec::bits::Damaged;
use crate::codec::dense::plain::decode_colors;
use crate::codec::dense::syntax::{Canvas, Coded, Color, Kind, PATCH_WIDTH};
use crate::codec::grid::Rect;
use crate::codec::payload;
use std::ops::Range;

/// A canvas whose pixels have `SIZE` bytes.
struct Pixels<'a, const SIZE: usize> {
    coded: &'a Coded<'a>,
    row: [[u8; SIZE]; PATCH_WIDTH],
    /// This gives the rows that are still to be written, each from the patch's left edge.
    output: std::slice::ChunksMut<'a, u8>,
    width: usize,
}

impl<const SIZE: usize> Canvas for Pixels<'_, SIZE> {
    #[inline]
    fn paint(&mut self, columns: Range<usize>, mut color: Color) {
        let Coded { header, values, .. } = self.coded;
        color[0] &= header.pixel_type.max_sample() as u16;
        if !values.is_empty() {
            color = color.map(|sample| payload::look_up(values, sample));
        }
        let pixel = match header.pixel_type.bytes_per_sample() {
            1 => std::array::from_fn(|at| color[at % 4] as u8),
            _ => std::array::from_fn(|at| color[at / 2].to_le_bytes()[at % 2]),
        };
        self.row[columns].fill(pixel);
    }

    #[inline]
    fn end_row(&mut self) {
        let (output, row) =
            (self.output.next().expect("a row of the patch"), self.row.as_flattened());
        // A copy of constant length is a few vector moves.
        match self.width {
            PATCH_WIDTH => output[..row.len()].copy_from_slice(row),
            width => output[..width * SIZE].copy_from_slice(&row[..width * SIZE]),
        }
    }
}

fn decode_sized<const SIZE: usize>(
    coded: &Coded,
    rect: Rect,
    kind: Kind,
    stream: &[u8],
    output: std::slice::ChunksMut<u8>,
) -> Result<(), Damaged> {
    let header = &coded.header;
    let row_bytes = rect.width * SIZE;
    let is_verbatim = coded.values.is_empty() && header.pixel_type.depth() >= 8;
    if kind == Kind::Raw && is_verbatim && stream.len() == row_bytes * rect.height {
        for (output, row) in output.zip(stream.chunks(row_bytes)) {
            output[..row_bytes].copy_from_slice(row);
        }
        return Ok(());
    }
    let mut pixels = Pixels { coded, row: [[0; SIZE]; PATCH_WIDTH], output, width: rect.width };
    decode_colors(header, rect, kind, stream, &mut pixels)
}

pub(super) fn decode(
    coded: &Coded,
    rect: Rect,
    kind: Kind,
    stream: &[u8],
    rows: &mut [u8],
    stride: usize,
) -> Result<(), Damaged> {
    let size = coded.header.pixel_type.bytes_per_pixel();
    let decode = match size {
        1 => decode_sized::<1>,
        2 => decode_sized::<2>,
        3 => decode_sized::<3>,
        4 => decode_sized::<4>,
        6 => decode_sized::<6>,
        _ => decode_sized::<8>,
    };
    decode(coded, rect, kind, stream, rows[rect.left * size..].chunks_mut(stride))
}
