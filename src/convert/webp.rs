//! WebP. The `image` crate decodes it, but tells neither whether it is lossy nor which chunks it skips.

use super::format::would_lose;
use super::generic;
use super::inventory::Inventory;
use crate::bytes::word_at;
use crate::error::Result;
use crate::image::Image;
use crate::limits::Limits;
use image::codecs::webp::WebPDecoder;
use std::io::Cursor;

const FILE_HEADER_BYTES: usize = 12;
/// A chunk starts with its type and its length.
const CHUNK_HEADER_BYTES: usize = 8;

pub(super) fn read(file: &[u8], inventory: &Inventory, limits: &Limits) -> Result<Image> {
    let decoder = WebPDecoder::new(Cursor::new(file)).map_err(generic::error)?;
    if decoder.has_animation() {
        return Err(would_lose("animation"));
    }
    let image = generic::read(decoder, 2, limits)?;

    let metadata = image.metadata();
    let end = file.len().min((word_at(file, 4) as usize).saturating_add(CHUNK_HEADER_BYTES));
    let (mut at, mut seen) = (FILE_HEADER_BYTES, std::collections::HashSet::new());
    while end.saturating_sub(at) >= CHUNK_HEADER_BYTES {
        let name = &file[at..at + 4];
        let is_kept = match name {
            b"VP8 " | b"VP8L" | b"VP8X" | b"ALPH" => true,
            b"ICCP" => metadata.icc_profile.is_some(),
            b"EXIF" => metadata.exif.is_some(),
            b"XMP " => !metadata.png_chunks.is_empty(),
            _ => false,
        };
        if !is_kept || !seen.insert(name) {
            inventory.leave_out(format!("its chunk {}", name.trim_ascii().escape_ascii()));
        }
        let length = word_at(file, at + 4) as usize;
        at = (at + CHUNK_HEADER_BYTES + length % 2).saturating_add(length);
    }
    inventory.claim(0..at);
    inventory.is_lossy.set(seen.contains(&b"VP8 "[..]));
    Ok(image)
}
