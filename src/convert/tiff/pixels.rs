//! Puts a TIFF's image together from its *chunks*, which are strips or tiles.
//!
//! The `tiff` crate can read a whole image too, but it reads the file's header in place of a chunk that
//! was never written, and loses its place in an LZW tile that passes the image's right edge.

use super::directory::{Decoder, UNCOMPRESSED, WHITE_IS_ZERO, error, not_supported, value, values};
use super::tags;
use crate::convert::inventory::Inventory;
use crate::error::{Error, Result};
use crate::image::PixelType;
use crate::limits::Limits;
use crate::memory;
use std::ops::Range;
use tiff::decoder::{ChunkType, DecodingResult};
use tiff::tags::Tag;

/// The sample that fills a chunk that was never written: GDAL's no-data value, or else 0.
fn fill_sample(decoder: &mut Decoder, pixel: PixelType) -> Result<u16> {
    let no_data = tags::text(decoder, Tag::GdalNodata)?.trim().parse().unwrap_or(0.0f64);
    let sample = no_data.clamp(0.0, pixel.max_sample().into()) as u16;
    // The crate inverts the samples of the other chunks.
    let is_inverted = value(decoder, Tag::PhotometricInterpretation)? == Some(WHITE_IS_ZERO);
    Ok(if is_inverted { pixel.max_sample() as u16 - sample } else { sample })
}

/// Gives the samples, laid out as in an `Image`, and the bytes of the file from the first chunk to the last.
pub(super) fn read(
    mut decoder: Decoder,
    inventory: &Inventory,
    pixel: PixelType,
    limits: &Limits,
) -> Result<(Vec<u8>, Range<usize>)> {
    let is_compressed = value(&mut decoder, Tag::Compression)? > Some(UNCOMPRESSED);
    let fill = fill_sample(&mut decoder, pixel)?.to_le_bytes();
    // The size of a chunk is checked below, against the caller's limits.
    let decoder = &mut decoder.with_limits(tiff::decoder::Limits::unlimited());
    let (width, height) = decoder.dimensions().map_err(error)?;
    let (chunk_width, chunk_height) = decoder.chunk_dimensions();
    let [offsets, lengths] = match decoder.get_chunk_type() {
        ChunkType::Strip => [Tag::StripOffsets, Tag::StripByteCounts],
        ChunkType::Tile => [Tag::TileOffsets, Tag::TileByteCounts],
    };
    let (offsets, lengths) = (values(decoder, offsets)?, values(decoder, lengths)?);
    let across = width.div_ceil(chunk_width) as usize;
    let in_plane = across * height.div_ceil(chunk_height) as usize;
    let is_planar = offsets.len() > in_plane;
    if is_planar && decoder.get_chunk_type() == ChunkType::Tile && height % chunk_height != 0 {
        return Err(not_supported("separate tiles for each channel"));
    }

    let (sample_bytes, pixel_bytes) = (pixel.bytes_per_sample(), pixel.bytes_per_pixel());
    // This is what a chunk holds of each pixel.
    let part_bytes = if is_planar { sample_bytes } else { pixel_bytes };
    let chunk_row_bytes = match pixel.depth() {
        1 => chunk_width.div_ceil(8) as usize,
        _ => (chunk_width as usize).saturating_mul(part_bytes),
    };
    let mut samples = memory::zeroed_bytes(limits.check_image(width, height, pixel)?)?;
    // A JPEG decoder works on copies of the chunk.
    let copies = if inventory.is_lossy.get() { 4 } else { 1 };
    let chunk_bytes = limits.check_image(chunk_width, chunk_height.min(height), pixel)?;
    memory::check_available(chunk_bytes.saturating_mul(copies))?;

    let (mut decoded, mut stored) = (DecodingResult::U8(Vec::new()), inventory.file.len()..0);
    for (number, (&offset, &length)) in offsets.iter().zip(&lengths).enumerate() {
        let left = number % across * chunk_width as usize;
        let top = number % in_plane / across * chunk_height as usize;
        let columns = (width as usize - left).min(chunk_width as usize);
        let rows =
            samples.chunks_mut(width as usize * pixel_bytes).skip(top).take(chunk_height as usize);
        let first_byte = left * pixel_bytes + number / in_plane * sample_bytes;
        let rows =
            rows.map(|row| &mut row[first_byte..][..(columns - 1) * pixel_bytes + part_bytes]);

        if offset == 0 || length == 0 {
            if offset != 0 || length != 0 {
                return Err(Error::corrupt(format!(
                    "the TIFF's strip or tile {number} has no data"
                )));
            }
            for part in rows.flat_map(|row| row.chunks_mut(pixel_bytes)) {
                for sample in part[..part_bytes].chunks_mut(sample_bytes) {
                    sample.copy_from_slice(&fill[..sample_bytes]);
                }
            }
            continue;
        }
        // With rows as wide as the chunk's own, the crate decompresses it in one call.
        decoder
            .read_chunk_to_buffer(&mut decoded, number as u32, chunk_row_bytes)
            .map_err(error)?;
        for (row, source) in rows.zip(decoded.as_buffer(0).as_bytes().chunks(chunk_row_bytes)) {
            copy_row(source, row, pixel, part_bytes);
        }
        let bytes = offset as usize..offset.saturating_add(length) as usize;
        stored = stored.start.min(bytes.start)..stored.end.max(bytes.end);
        // Of an uncompressed strip, only what was read is claimed: its length may cover further planes.
        if is_compressed || decoder.get_chunk_type() == ChunkType::Tile {
            inventory.claim(bytes);
        }
    }
    Ok((samples, stored))
}

/// Copies a chunk's row, which has `part_bytes` of each pixel or a bit for each, into the image's row.
fn copy_row(source: &[u8], row: &mut [u8], pixel: PixelType, part_bytes: usize) {
    if pixel.depth() == 1 {
        for (x, sample) in row.iter_mut().enumerate() {
            *sample = source[x / 8] >> (7 - x % 8) & 1;
        }
    } else if part_bytes == pixel.bytes_per_pixel() {
        row.copy_from_slice(&source[..row.len()]);
    } else {
        for (target, part) in row.chunks_mut(pixel.bytes_per_pixel()).zip(source.chunks(part_bytes))
        {
            target[..part_bytes].copy_from_slice(part);
        }
    }
}
