//! BMP: keeps the indices of palette files, which `image` would turn into colours.

use super::{generic, would_lose};
use crate::format::{Error, Image, Limits, Metadata, PixelType, Result};
use image::codecs::bmp::BmpDecoder;
use std::io::Cursor;

const FILE_HEADER_BYTES: usize = 14;
/// The size of OS/2's header, which has narrower fields and palette entries.
const CORE_HEADER_BYTES: usize = 12;

fn read_colors(file: &[u8], limits: &Limits) -> Result<Image> {
    generic::read(BmpDecoder::new(Cursor::new(file)).map_err(generic::error)?, limits)
}

pub(super) fn read(file: &[u8], limits: &Limits) -> Result<Image> {
    let truncated = || Error::corrupt("the BMP is truncated");
    let field = |at: usize, bytes: usize| -> Result<usize> {
        let field = file.get(at..at + bytes).ok_or_else(truncated)?;
        Ok(field.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
    };
    let header_bytes = field(FILE_HEADER_BYTES, 4)?;
    let is_core = header_bytes == CORE_HEADER_BYTES;
    let depth = field(if is_core { 24 } else { 28 }, 2)?;
    if !matches!(depth, 1 | 2 | 4 | 8) {
        let has_masks = !is_core && field(30, 4)? == 3;
        for at in [54, 58, 62].into_iter().filter(|_| has_masks) {
            if field(at, 4)?.count_ones() > 8 {
                return Err(Error::unsupported("BMP channels of over 8 bits are not supported"));
            }
        }
        return read_colors(file, limits);
    }

    let entries = match if is_core { 0 } else { field(46, 4)? } {
        0 => 1 << depth,
        entries @ ..=256 => entries,
        _ => return Err(would_lose("a palette of more than 256 colours")),
    };
    let entry_bytes = if is_core { 3 } else { 4 };
    // With entry i set to the gray i, the decoder's colours are the indices.
    let mut probe = file.to_vec();
    let table = (probe.get_mut(FILE_HEADER_BYTES.saturating_add(header_bytes)..))
        .and_then(|rest| rest.get_mut(..entries * entry_bytes))
        .ok_or_else(truncated)?;
    let mut palette = Vec::new();
    for (index, entry) in table.chunks_mut(entry_bytes).enumerate() {
        palette.push([entry[2], entry[1], entry[0]]);
        entry[..3].fill(index as u8);
    }
    let grays = read_colors(&probe, limits)?;
    let step = grays.pixel_type().bytes_per_pixel();
    let indices = grays.pixels().iter().step_by(step).copied().collect();
    Image::new(grays.width(), grays.height(), PixelType::new(1, depth as u8)?, indices)?
        .with_metadata(Metadata { palette: Some(palette), ..Metadata::default() })
}
