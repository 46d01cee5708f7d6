//! BMP: keeps the indices of palette files, which `image` would turn into colours.

use super::{generic, would_lose};
use crate::format::{Error, Image, Limits, Metadata, PixelType, Result};
use image::codecs::bmp::BmpDecoder;
use std::io::Cursor;

const FILE_HEADER_BYTES: usize = 14;
/// The size of OS/2's header, which has narrower fields and palette entries.
const CORE_HEADER_BYTES: usize = 12;
/// The size of the first header that can point to an ICC profile.
const V5_HEADER_BYTES: usize = 124;

fn read_colors(file: &[u8], limits: &Limits) -> Result<Image> {
    generic::read(BmpDecoder::new(Cursor::new(file)).map_err(generic::error)?, limits)
}

fn truncated() -> Error {
    Error::corrupt("the BMP is truncated")
}

/// The little-endian number of `bytes` bytes at `at`.
fn field(file: &[u8], at: usize, bytes: usize) -> Result<usize> {
    let field = file.get(at..at + bytes).ok_or_else(truncated)?;
    Ok(field.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
}

pub(super) fn read(file: &[u8], limits: &Limits) -> Result<Image> {
    let header_bytes = field(file, FILE_HEADER_BYTES, 4)?;
    let is_core = header_bytes == CORE_HEADER_BYTES;
    let image = match field(file, if is_core { 24 } else { 28 }, 2)? {
        depth @ (1 | 2 | 4 | 8) => read_indices(file, header_bytes, depth as u8, limits)?,
        _ if is_core => read_colors(file, limits)?,
        depth => read_direct(file, depth, limits)?,
    };
    if header_bytes < V5_HEADER_BYTES || file.get(70..74) != Some(b"DEBM") {
        return Ok(image);
    }
    let (at, length) = (field(file, 126, 4)?, field(file, 130, 4)?);
    let profile = file[FILE_HEADER_BYTES..].get(at..).and_then(|rest| rest.get(..length));
    let icc_profile = Some(profile.ok_or_else(truncated)?.to_vec());
    let metadata = Metadata { icc_profile, ..image.metadata().clone() };
    image.with_metadata(metadata)
}

fn read_direct(file: &[u8], depth: usize, limits: &Limits) -> Result<Image> {
    let has_masks = field(file, 30, 4)? == 3;
    for at in [54, 58, 62].into_iter().filter(|_| has_masks) {
        if field(file, at, 4)?.count_ones() > 8 {
            return Err(Error::unsupported("BMP channels of over 8 bits are not supported"));
        }
    }
    let image = read_colors(file, limits)?;
    if depth == 32 && !has_masks && image.pixel_type().channels() == 3 {
        // The format calls the fourth byte unused, but some programs keep alpha in it.
        let pixels = file.get(field(file, 10, 4)?..).unwrap_or_default().chunks_exact(4);
        let mut fourth = pixels.take(image.pixels().len() / 3).map(|pixel| pixel[3]);
        if fourth.next().is_some_and(|first| fourth.any(|byte| byte != first)) {
            return Err(Error::unsupported(
                "the BMP has data in a fourth channel that it does not declare; save it as PNG",
            ));
        }
    }
    Ok(image)
}

fn read_indices(file: &[u8], header_bytes: usize, depth: u8, limits: &Limits) -> Result<Image> {
    let is_core = header_bytes == CORE_HEADER_BYTES;
    let entries = match if is_core { 0 } else { field(file, 46, 4)? } {
        0 => 1 << depth,
        entries @ ..=256 => entries,
        _ => return Err(would_lose("a palette of more than 256 colours")),
    };
    let entry_bytes = if is_core { 3 } else { 4 };
    // With each entry's red set to its index and its blue to 1, the decoder's colours tell both
    // the indices and whether they had an entry.
    let mut probe = file.to_vec();
    let table = (probe.get_mut(FILE_HEADER_BYTES.saturating_add(header_bytes)..))
        .and_then(|rest| rest.get_mut(..entries * entry_bytes))
        .ok_or_else(truncated)?;
    let mut palette = Vec::new();
    for (index, entry) in table.chunks_mut(entry_bytes).enumerate() {
        palette.push([entry[2], entry[1], entry[0]]);
        entry[..3].copy_from_slice(&[1, 0, index as u8]);
    }
    let colors = read_colors(&probe, limits)?;
    let pixels = colors.pixels().chunks(colors.pixel_type().bytes_per_pixel());
    // Run-length coding may leave pixels out, which are then index 0.
    let is_run_length = !is_core && field(file, 30, 4)? != 0;
    if !is_run_length && pixels.clone().any(|pixel| pixel[2] != 1) {
        return Err(Error::corrupt("the BMP has indices past the end of its palette"));
    }
    let indices = pixels.map(|pixel| pixel[0]).collect();
    Image::new(colors.width(), colors.height(), PixelType::new(1, depth)?, indices)?
        .with_metadata(Metadata { palette: Some(palette), ..Metadata::default() })
}
