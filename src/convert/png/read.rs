//! Reads a PNG's samples as they are stored, with all of its chunks.

use super::chunks::{CHUNK_FRAME_BYTES, Chunk, SIGNATURE_BYTES, is_safe_to_copy, split_chunks};
use crate::convert::format::would_lose;
use crate::convert::inventory::{Inventory, LostSamples};
use crate::error::{Error, Result};
use crate::image::{Image, Metadata, PixelType};
use crate::limits::Limits;
use crate::memory::zeroed_bytes;
use png::ColorType;
use std::io::Cursor;

/// A match of 258 bytes takes at least two bits.
const DEFLATE_BEST_RATIO: usize = 1032;

fn read_error(error: png::DecodingError) -> Error {
    match error {
        png::DecodingError::LimitsExceeded => Error::too_large("the PNG exceeds the limits"),
        other => Error::corrupt(format!("damaged PNG: {other}")),
    }
}

/// With `checks_stream`, it also looks for data past the last row, which takes a second pass.
pub fn read(inventory: &Inventory, checks_stream: bool, limits: &Limits) -> Result<Image> {
    let file = inventory.file;
    let chunks = valid_chunks(inventory)?;
    let mut options = png::DecodeOptions::default();
    options.set_ignore_text_chunk(true);
    options.set_ignore_adler32(false);
    options.set_skip_ancillary_crc_failures(true);
    let mut decoder = png::Decoder::new_with_options(Cursor::new(file), options);
    // Beside metadata, the crate counts a row of pixels: at most 8 MiB.
    let bytes = limits.metadata_bytes.saturating_add(16 << 20).try_into().unwrap_or(usize::MAX);
    decoder.set_limits(png::Limits { bytes });

    let head = decoder.read_header_info().map_err(read_error)?;
    let (width, height) = head.size();
    let pixel_type = PixelType::new(head.color_type.samples() as u8, head.bit_depth as u8)?;
    let image_bytes = limits.check_image(width, height, pixel_type)?;
    let (row_bytes, is_interlaced) = (head.raw_row_length() - 1, head.interlaced);
    if row_bytes * height as usize / DEFLATE_BEST_RATIO > file.len() {
        return Err(Error::corrupt(format!("the PNG is too short for {width}x{height} pixels")));
    }

    let mut reader = decoder.read_info().map_err(read_error)?;
    let mut rows = zeroed_bytes(row_bytes * height as usize)?;
    reader.next_frame(&mut rows).map_err(read_error)?;
    reader.finish().map_err(read_error)?;
    if checks_stream {
        let pixel_bits = u64::from(pixel_type.channels() * pixel_type.depth());
        let expected = filtered_bytes(width, height, pixel_bits, is_interlaced);
        check_stream(inventory, &chunks, expected, row_bytes as u64)?;
    }

    let depth = usize::from(pixel_type.depth());
    if depth == 16 {
        rows.as_chunks_mut::<2>().0.iter_mut().for_each(|sample| sample.reverse());
    } else if depth < 8 {
        let mut samples = zeroed_bytes(image_bytes)?;
        for (row, packed) in samples.chunks_mut(width as usize).zip(rows.chunks(row_bytes)) {
            for (x, sample) in row.iter_mut().enumerate() {
                *sample = (packed[x * depth / 8] << (x * depth % 8)) >> (8 - depth);
            }
        }
        rows = samples;
    }
    let metadata = read_metadata(inventory, reader.info(), &chunks);
    (Image::new(width, height, pixel_type, rows)?.with_metadata(metadata))
        .map_err(|error| Error::corrupt(format!("damaged PNG: {error}")))
}

/// Claims the chunks, and gives those that are not damaged, without the end marker.
fn valid_chunks<'a>(inventory: &Inventory<'a>) -> Result<Vec<Chunk<'a>>> {
    let (mut chunks, mut end) = (Vec::new(), SIGNATURE_BYTES);
    for ((name, content), is_intact) in split_chunks(inventory.file)? {
        end += CHUNK_FRAME_BYTES + content.len();
        let shown = name.escape_ascii();
        match &name {
            // These change what the pixels mean, so without them the image would be wrong.
            _ if !is_intact && (name[0].is_ascii_uppercase() || name == *b"tRNS") => {
                return Err(Error::corrupt(format!("damaged PNG: checksum mismatch in {shown}")));
            }
            _ if !is_intact => inventory.leave_out(format!("its damaged chunk {shown}")),
            b"acTL" => return Err(would_lose("animation")),
            b"IEND" if content.is_empty() => {}
            b"IEND" => inventory.leave_out("the data in its end marker"),
            b"IHDR" | b"PLTE" | b"IDAT" => chunks.push((name, content)),
            _ if name[0].is_ascii_uppercase() => {
                return Err(Error::unsupported(format!(
                    "PNGs with the chunk {shown} are not supported"
                )));
            }
            _ => {
                if !is_safe_to_copy(&name) {
                    inventory.leave_out(format!(
                        "its chunk {shown}, which is not safe to copy to another PNG"
                    ));
                }
                chunks.push((name, content));
            }
        }
    }
    inventory.claim(0..end);
    Ok(chunks)
}

/// The bytes that an image's rows take before compression. Each row starts with the number of its filter.
fn filtered_bytes(width: u32, height: u32, pixel_bits: u64, is_interlaced: bool) -> u64 {
    // Each pass has a first column and row, and a step between columns and between rows.
    let adam7 = [
        [0, 0, 8, 8],
        [4, 0, 8, 8],
        [0, 4, 4, 8],
        [2, 0, 4, 4],
        [0, 2, 2, 4],
        [1, 0, 2, 2],
        [0, 1, 1, 2],
    ];
    let passes = if is_interlaced { &adam7[..] } else { &[[0, 0, 1, 1]] };
    let mut bytes = 0;
    for &[left, top, across, down] in passes {
        let columns = u64::from(width.saturating_sub(left).div_ceil(across));
        let rows = u64::from(height.saturating_sub(top).div_ceil(down));
        if columns > 0 {
            bytes += rows * (1 + (columns * pixel_bits).div_ceil(8));
        }
    }
    bytes
}

/// Inflates the pixels again to find where they end. The `png` crate stops at the last row that the header
/// asks for, and ignores both further rows and whatever follows the compressed stream.
fn check_stream(
    inventory: &Inventory,
    chunks: &[Chunk],
    expected_bytes: u64,
    row_bytes: u64,
) -> Result<()> {
    /// Deflate copies from at most this many bytes back.
    const WINDOW: usize = 32 << 10;
    let mut inflater = Box::new(fdeflate::Decompressor::new());
    let mut buffer = vec![0; 4 * WINDOW];
    let (mut filled, mut inflated, mut surplus) = (0, 0, 0);
    for (_, content) in chunks.iter().filter(|(name, _)| name == b"IDAT") {
        let mut input = *content;
        while !inflater.is_done() && inflated <= expected_bytes + row_bytes {
            if filled == buffer.len() {
                buffer.copy_within(filled - WINDOW.., 0);
                filled = WINDOW;
            }
            let (taken, given) = inflater
                .read(input, &mut buffer, filled, false)
                .map_err(|_| Error::corrupt("damaged PNG: its compressed pixels do not inflate"))?;
            if taken == 0 && given == 0 {
                break;
            }
            (input, filled, inflated) = (&input[taken..], filled + given, inflated + given as u64);
        }
        surplus += input.len();
    }
    if inflated > expected_bytes + row_bytes {
        inventory.lost_samples.set(Some(LostSamples::FurtherRows));
    } else if inflated > expected_bytes || surplus > 0 {
        inventory.leave_out("the data that follows its compressed pixels");
    }
    Ok(())
}

fn read_metadata(inventory: &Inventory, info: &png::Info, chunks: &[Chunk]) -> Metadata {
    let is_indexed = info.color_type == ColorType::Indexed;
    let key_bytes = match info.color_type {
        ColorType::Grayscale => Some(2),
        ColorType::Rgb => Some(6),
        _ => None,
    };
    let mut metadata = Metadata {
        icc_profile: info.icc_profile.as_deref().map(<[u8]>::to_vec),
        ..Metadata::default()
    };
    let mut seen = std::collections::HashSet::new();
    for &(name, content) in chunks {
        let entries = metadata.palette.as_ref().map(Vec::len);
        let is_single = matches!(&name, b"iCCP" | b"tRNS" | b"gAMA" | b"sRGB" | b"eXIf");
        match (&name, content) {
            (b"IHDR" | b"IDAT", _) => {}
            _ if is_single && !seen.insert(name) => {
                inventory.leave_out(format!("its second chunk {}", name.escape_ascii()));
            }
            (b"iCCP", _) if metadata.icc_profile.is_some() => {}
            (b"PLTE", _) if is_indexed => metadata.palette = Some(content.as_chunks().0.to_vec()),
            (b"tRNS", _) if entries >= Some(content.len()) => {
                metadata.palette_alpha = Some(content.to_vec());
            }
            (b"tRNS", _) if key_bytes == Some(content.len()) => {
                let samples = content.as_chunks().0.iter().copied().map(u16::from_be_bytes);
                metadata.transparent_color = Some(samples.collect());
            }
            (b"gAMA", &[a, b, c, d]) => metadata.gamma = Some(u32::from_be_bytes([a, b, c, d])),
            (b"sRGB", &[intent]) => metadata.srgb_intent = Some(intent),
            (b"eXIf", _) => metadata.exif = Some(content.to_vec()),
            _ => metadata.png_chunks.push((name, content.to_vec())),
        }
    }
    metadata
}
