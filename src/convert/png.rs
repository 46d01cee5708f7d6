//! PNG, through the `png` crate: `image` would expand palettes and low depths.

use super::would_lose;
use crate::format::{Error, Image, Limits, Metadata, PixelType, Result, zeroed_bytes};
use png::{BitDepth, ColorType};
use std::io::Cursor;

const SIGNATURE_BYTES: usize = 8;
/// A chunk's length, type and checksum.
const CHUNK_FRAME_BYTES: usize = 12;
const IHDR_END: usize = SIGNATURE_BYTES + CHUNK_FRAME_BYTES + 13;
/// A match of 258 bytes takes at least two bits.
const DEFLATE_BEST_RATIO: usize = 1032;

/// Chunks that PNG wants ahead of the palette. The others may all follow it.
const EARLY_CHUNKS: [&[u8; 4]; 8] =
    [b"cHRM", b"gAMA", b"iCCP", b"sBIT", b"sRGB", b"cICP", b"mDCV", b"cLLI"];

fn read_error(error: png::DecodingError) -> Error {
    match error {
        png::DecodingError::LimitsExceeded => Error::too_large("the PNG exceeds the limits"),
        other => Error::corrupt(format!("damaged PNG: {other}")),
    }
}

pub(super) fn read(file: &[u8], limits: &Limits) -> Result<Image> {
    let chunks = split_chunks(file)?;
    if chunks.iter().any(|(name, _)| name == b"acTL") {
        return Err(would_lose("animation"));
    }
    let mut options = png::DecodeOptions::default();
    options.set_ignore_text_chunk(true);
    options.set_ignore_adler32(false);
    options.set_skip_ancillary_crc_failures(false);
    let mut decoder = png::Decoder::new_with_options(Cursor::new(file), options);
    // Beside metadata, the crate counts a row of pixels: at most 8 MiB.
    let bytes = limits.metadata_bytes.saturating_add(16 << 20).try_into().unwrap_or(usize::MAX);
    decoder.set_limits(png::Limits { bytes });

    let head = decoder.read_header_info().map_err(read_error)?;
    let (width, height) = head.size();
    let pixel_type = PixelType::new(head.color_type.samples() as u8, head.bit_depth as u8)?;
    let image_bytes = limits.check_image(width, height, pixel_type)?;
    let row_bytes = head.raw_row_length() - 1;
    if row_bytes * height as usize / DEFLATE_BEST_RATIO > file.len() {
        return Err(Error::corrupt(format!("the PNG is too short for {width}x{height} pixels")));
    }

    let mut reader = decoder.read_info().map_err(read_error)?;
    let mut rows = zeroed_bytes(row_bytes * height as usize)?;
    reader.next_frame(&mut rows).map_err(read_error)?;
    reader.finish().map_err(read_error)?;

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
    let metadata = read_metadata(reader.info(), &chunks);
    (Image::new(width, height, pixel_type, rows)?.with_metadata(metadata))
        .map_err(|error| Error::corrupt(format!("damaged PNG: {error}")))
}

/// Each chunk's type and content, up to the end marker. The `png` crate checks their checksums,
/// but does not hand out the chunks that it does not know.
fn split_chunks(file: &[u8]) -> Result<Vec<([u8; 4], &[u8])>> {
    let truncated = || Error::corrupt("the PNG is truncated");
    let mut rest = &file[SIGNATURE_BYTES..];
    let mut chunks = Vec::new();
    loop {
        let (length, tail) = rest.split_first_chunk().ok_or_else(truncated)?;
        let (name, tail) = tail.split_first_chunk().ok_or_else(truncated)?;
        let length = u32::from_be_bytes(*length) as usize;
        let (content, tail) = tail.split_at_checked(length).ok_or_else(truncated)?;
        if name == b"IEND" {
            return Ok(chunks);
        }
        chunks.push((*name, content));
        rest = tail.get(4..).ok_or_else(truncated)?;
    }
}

fn read_metadata(info: &png::Info, chunks: &[([u8; 4], &[u8])]) -> Metadata {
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
    for &(name, content) in chunks {
        let entries = metadata.palette.as_ref().map(Vec::len);
        match (&name, content) {
            (b"IHDR" | b"IDAT", _) => {}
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

/// The samples as PNG lays them out: big-endian, and several to a byte below 8 bits.
pub(crate) fn packed_rows(image: &Image) -> std::borrow::Cow<'_, [u8]> {
    let pack = |samples: &[u8], depth: usize| {
        samples
            .iter()
            .enumerate()
            .fold(0, |byte, (i, sample)| byte | sample << (8 - depth * (i + 1)))
    };
    match usize::from(image.pixel_type().depth()) {
        8 => image.pixels().into(),
        16 => image.pixels().as_chunks().0.iter().flat_map(|&[low, high]| [high, low]).collect(),
        depth => (image.pixels().chunks(image.width() as usize))
            .flat_map(|row| row.chunks(8 / depth).map(move |samples| pack(samples, depth)))
            .collect(),
    }
}

fn write_error(error: png::EncodingError) -> Error {
    Error::unsupported(format!("cannot write the PNG: {error}"))
}

/// An encoder that knows the image's size, type, palette and ICC profile.
pub(crate) fn encoder_for<'a>(
    image: &'a Image,
    file: &'a mut Vec<u8>,
) -> Result<png::Encoder<'a, &'a mut Vec<u8>>> {
    let metadata = image.metadata();
    let mut info = png::Info::with_size(image.width(), image.height());
    info.bit_depth = BitDepth::from_u8(image.pixel_type().depth()).expect("one of PNG's depths");
    info.color_type = match image.pixel_type().channels() {
        1 if metadata.palette.is_some() => ColorType::Indexed,
        1 => ColorType::Grayscale,
        2 => ColorType::GrayscaleAlpha,
        3 => ColorType::Rgb,
        _ => ColorType::Rgba,
    };
    let hint = metadata.png_chunks.iter().find(|(name, _)| name == b"PLTE");
    let palette = metadata.palette.as_ref().map(|palette| palette.as_flattened());
    info.palette = palette.or(hint.map(|(_, content)| &content[..])).map(Into::into);
    info.icc_profile = metadata.icc_profile.as_deref().map(Into::into);
    png::Encoder::with_info(file, info).map_err(write_error)
}

pub(super) fn write(image: &Image) -> Result<Vec<u8>> {
    let metadata = image.metadata();
    let key = (metadata.transparent_color.as_ref())
        .map(|color| color.iter().flat_map(|sample| sample.to_be_bytes()).collect());
    let named = [
        (*b"gAMA", metadata.gamma.map(|gamma| gamma.to_be_bytes().to_vec())),
        (*b"sRGB", metadata.srgb_intent.map(|intent| vec![intent])),
        (*b"tRNS", key.or_else(|| metadata.palette_alpha.clone())),
        (*b"eXIf", metadata.exif.clone()),
    ];
    let (early, late): (Vec<_>, Vec<_>) = (named.into_iter())
        .filter_map(|(name, content)| Some((name, content?)))
        .chain(metadata.png_chunks.iter().filter(|(name, _)| name != b"PLTE").cloned())
        .partition(|(name, _)| EARLY_CHUNKS.contains(&name));

    let mut file = Vec::new();
    let mut writer = encoder_for(image, &mut file)?.write_header().map_err(write_error)?;
    for (name, content) in early.iter().chain(&late) {
        writer.write_chunk(png::chunk::ChunkType(*name), content).map_err(write_error)?;
    }
    writer.write_image_data(&packed_rows(image)).map_err(write_error)?;
    writer.finish().map_err(write_error)?;

    // The crate writes the palette with the header, so the early chunks must be moved ahead of it.
    let framed = |content: &[u8]| CHUNK_FRAME_BYTES + content.len();
    let early_bytes: usize = early.iter().map(|(_, content)| framed(content)).sum();
    if let Some(first) = early.first() {
        let chunks = split_chunks(&file)?;
        let before = chunks.iter().skip(1).take_while(|chunk| **chunk != (first.0, &first.1[..]));
        let before_bytes: usize = before.map(|(_, content)| framed(content)).sum();
        file[IHDR_END..][..before_bytes + early_bytes].rotate_left(before_bytes);
    }
    Ok(file)
}
