//! Reads a PNG's samples as they are stored, with all of its chunks.

use super::chunks::{Chunk, is_safe_to_copy, locate_chunks};
use crate::convert::format::would_lose;
use crate::convert::input::{Input, io_error};
use crate::convert::inventory::{Inventory, LostSamples};
use crate::convert::rows::Rows;
use crate::convert::samples::{swap_bytes, unpack};
use crate::error::{Error, Result};
use crate::image::{Metadata, PixelType, Raster, RasterSpec, RowPosition, RowSource};
use crate::limits::Limits;
use crate::memory::zeroed_bytes;
use png::ColorType;
use std::io::BufReader;
use std::ops::Range;

/// A match of 258 bytes takes at least two bits.
const DEFLATE_BEST_RATIO: u64 = 1032;
/// The compressed pixels are read this many bytes at a time.
const PIECE_BYTES: usize = 64 << 10;

fn read_error(error: png::DecodingError) -> Error {
    match error {
        png::DecodingError::LimitsExceeded => Error::too_large("the PNG exceeds the limits"),
        png::DecodingError::IoError(cause) => io_error("PNG", cause),
        other => Error::corrupt(format!("damaged PNG: {other}")),
    }
}

fn new_decoder<'a>(input: &Input<'a>, limits: &Limits) -> png::Decoder<BufReader<Input<'a>>> {
    let mut options = png::DecodeOptions::default();
    options.set_ignore_text_chunk(true);
    options.set_ignore_adler32(false);
    options.set_skip_ancillary_crc_failures(true);
    let reader = BufReader::with_capacity(PIECE_BYTES, input.at(0));
    let mut decoder = png::Decoder::new_with_options(reader, options);
    // Beside metadata, the crate counts a row of pixels: at most 8 MiB.
    let bytes = limits.metadata_bytes.saturating_add(16 << 20).try_into().unwrap_or(usize::MAX);
    decoder.set_limits(png::Limits { bytes });
    decoder
}

/// With `checks_stream`, it also looks for data past the last row, which takes a pass of its own.
pub(in crate::convert) fn open<'a>(
    input: &Input<'a>,
    inventory: &Inventory,
    checks_stream: bool,
    limits: &Limits,
) -> Result<Rows<'a>> {
    let (chunks, stream) = valid_chunks(input, inventory, limits)?;
    let mut decoder = new_decoder(input, limits);
    let head = decoder.read_header_info().map_err(read_error)?;
    let (width, height) = head.size();
    let pixel_type = PixelType::new(head.color_type.samples() as u8, head.bit_depth as u8)?;
    let image_bytes = limits.check_image(width, height, pixel_type)?;
    let (row_bytes, is_interlaced) = (head.raw_row_length() - 1, head.interlaced);
    if row_bytes as u64 * u64::from(height) / DEFLATE_BEST_RATIO > input.length {
        return Err(Error::corrupt(format!("the PNG is too short for {width}x{height} pixels")));
    }

    let mut reader = decoder.read_info().map_err(read_error)?;
    if checks_stream {
        let pixel_bits = u64::from(pixel_type.channels() * pixel_type.depth());
        let expected = filtered_bytes(width, height, pixel_bits, is_interlaced);
        check_stream(input, inventory, &stream, expected, row_bytes as u64)?;
    }
    let metadata = read_metadata(inventory, reader.info(), &chunks);
    let spec = RasterSpec { metadata, ..RasterSpec::of_pixels(width, height, pixel_type) };
    spec.check().map_err(|error| Error::corrupt(format!("damaged PNG: {error}")))?;
    if !is_interlaced {
        let (input, stored) = (input.clone(), vec![0; row_bytes]);
        let rows = PngRows { spec, input, limits: *limits, reader, next_row: 0, stored };
        return Ok(Rows::Streamed(Box::new(rows)));
    }

    // No row of an interlaced image is whole before the last pass.
    let mut stored = zeroed_bytes(row_bytes * height as usize)?;
    reader.next_frame(&mut stored).map_err(read_error)?;
    reader.finish().map_err(read_error)?;
    let mut samples = zeroed_bytes(image_bytes)?;
    for (row, stored) in
        samples.chunks_mut(spec.row_bytes(0) as usize).zip(stored.chunks(row_bytes))
    {
        unpack_row(stored, spec.depth, row);
    }
    Raster::new(spec, samples).map(Rows::Whole)
}

fn unpack_row(stored: &[u8], depth: u8, row: &mut [u8]) {
    if depth < 8 {
        return unpack(stored, depth.into(), row, 1);
    }
    row.copy_from_slice(stored);
    swap_bytes(row, usize::from(depth / 8));
}

/// The rows of a PNG that is not interlaced. To go back, it starts again from the top.
struct PngRows<'a> {
    spec: RasterSpec,
    input: Input<'a>,
    limits: Limits,
    reader: png::Reader<BufReader<Input<'a>>>,
    /// The row that `reader` gives next. After a failure it is `u32::MAX`.
    next_row: u32,
    stored: Vec<u8>,
}

impl RowSource for PngRows<'_> {
    fn spec(&self) -> &RasterSpec {
        &self.spec
    }

    fn read_rows(&mut self, first: RowPosition, samples: &mut [u8]) -> Result<()> {
        let mut next_row = std::mem::replace(&mut self.next_row, u32::MAX);
        if next_row > first.row {
            self.reader = new_decoder(&self.input, &self.limits).read_info().map_err(read_error)?;
            next_row = 0;
        }
        for (wanted, row) in (first.row..).zip(samples.chunks_mut(self.spec.row_bytes(0) as usize))
        {
            while next_row <= wanted {
                let found = self.reader.read_row(&mut self.stored).map_err(read_error)?;
                found.ok_or_else(|| Error::corrupt("the PNG is truncated"))?;
                next_row += 1;
            }
            unpack_row(&self.stored, self.spec.depth, row);
        }
        if next_row == self.spec.height && !samples.is_empty() {
            // The crate checks the stream's checksum when it is asked for a row past the last.
            self.reader.read_row(&mut self.stored).map_err(read_error)?;
            self.reader.finish().map_err(read_error)?;
        }
        self.next_row = next_row;
        Ok(())
    }
}

/// Claims the chunks. Gives those that are not damaged, and the places of those that hold the pixels.
fn valid_chunks(
    input: &Input,
    inventory: &Inventory,
    limits: &Limits,
) -> Result<(Vec<Chunk>, Vec<Range<u64>>)> {
    let (mut chunks, mut stream, mut end, mut kept_bytes) = (Vec::new(), Vec::new(), 0, 0);
    for (name, place) in locate_chunks(input)? {
        end = place.end + 4;
        // The crate checks the checksums of these.
        if name == *b"IDAT" {
            stream.push(place);
            continue;
        }
        let mut content = input.exactly(place.start - 4, end - place.start + 4)?;
        let checksum = content.split_off(content.len() - 4);
        let is_intact = crc32fast::hash(&content).to_be_bytes()[..] == checksum;
        content.drain(..4);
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
            b"IHDR" => {}
            b"PLTE" => chunks.push((name, content)),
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
                kept_bytes += content.len() as u64;
                limits.check_metadata(kept_bytes)?;
                chunks.push((name, content));
            }
        }
    }
    inventory.claim_at(0, end);
    Ok((chunks, stream))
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
    file: &Input,
    inventory: &Inventory,
    stream: &[Range<u64>],
    expected_bytes: u64,
    row_bytes: u64,
) -> Result<()> {
    /// Deflate copies from at most this many bytes back.
    const WINDOW: usize = 32 << 10;
    let mut inflater = Box::new(fdeflate::Decompressor::new());
    let mut buffer = vec![0; 4 * WINDOW];
    let (mut filled, mut inflated, mut surplus) = (0, 0, 0);
    let pieces = stream.iter().flat_map(|chunk| {
        chunk.clone().step_by(PIECE_BYTES).map(|at| (at, (chunk.end - at).min(PIECE_BYTES as u64)))
    });
    for (at, length) in pieces {
        let piece = file.exactly(at, length)?;
        let mut input = &piece[..];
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
    for (name, content) in chunks {
        let (name, content) = (*name, &content[..]);
        let entries = metadata.palette.as_ref().map(Vec::len);
        let is_single = matches!(&name, b"iCCP" | b"tRNS" | b"gAMA" | b"sRGB" | b"eXIf");
        match (&name, content) {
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
