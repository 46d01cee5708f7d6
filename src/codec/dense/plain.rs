//! Flat and raw patches, whose colours are written out in full. The reference and the vectorised coder share this.

use super::painted;
use super::syntax::{Canvas, Color, ColorRow, Header, Kind, PATCH_WIDTH, put_color, take_color};
use crate::codec::bits::{BitReader, BitWriter, Damaged};
use crate::codec::grid::Rect;

pub(crate) fn encode_plain(header: &Header, colors: impl IntoIterator<Item = Color>) -> Vec<u8> {
    let mut stream = BitWriter::default();
    for color in colors {
        put_color(&mut stream, header, color);
    }
    stream.finish()
}

pub(crate) fn encode_raw(header: &Header, rect: Rect, pixels: &[ColorRow]) -> Vec<u8> {
    encode_plain(header, pixels.iter().flat_map(|row| &row[..rect.width]).copied())
}

/// Decodes a flat, raw or painted patch.
pub(crate) fn decode_colors(
    header: &Header,
    rect: Rect,
    kind: Kind,
    stream: &[u8],
    canvas: &mut impl Canvas,
) -> Result<(), Damaged> {
    let mut stream = BitReader::new(stream);
    match kind {
        Kind::Flat => {
            canvas.paint(0..PATCH_WIDTH, take_color(&mut stream, header));
            for _ in 0..rect.height {
                canvas.end_row();
            }
        }
        Kind::Raw => {
            for _ in 0..rect.height {
                for x in 0..rect.width {
                    canvas.paint(x..x + 1, take_color(&mut stream, header));
                }
                canvas.end_row();
            }
        }
        Kind::Painted => painted::decode(header, rect.height, &mut stream, canvas)?,
        Kind::Predicted => unreachable!("predicted patches are decoded by plane"),
    }
    stream.finish()
}
