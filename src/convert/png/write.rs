//! Writes an image as a PNG, with its metadata.

use super::chunks::{CHUNK_FRAME_BYTES, SIGNATURE_BYTES, is_safe_to_copy, split_chunks};
use crate::convert::format::Written;
use crate::error::{Error, Result};
use crate::image::Image;
use crate::memory::MemoryFile;
use png::{BitDepth, ColorType};
use std::borrow::Cow;
use std::io::Write;

const IHDR_END: usize = SIGNATURE_BYTES + CHUNK_FRAME_BYTES + 13;
/// The compressed pixels are cut into chunks of this many bytes.
const IDAT_BYTES: usize = 256 << 10;

/// Chunks that PNG wants ahead of the palette. The others may all follow it.
const EARLY_CHUNKS: [&[u8; 4]; 8] =
    [b"cHRM", b"gAMA", b"iCCP", b"sBIT", b"sRGB", b"cICP", b"mDCV", b"cLLI"];

/// Lays out a row's samples as PNG does: big-endian, and several to a byte below 8 bits.
pub fn pack_row(row: &[u8], depth: u8) -> Cow<'_, [u8]> {
    let depth = usize::from(depth);
    let pack = |samples: &[u8]| {
        let shifted =
            samples.iter().enumerate().map(|(at, sample)| sample << (8 - depth * (at + 1)));
        shifted.fold(0, |byte, bits| byte | bits)
    };
    match depth {
        8 => row.into(),
        16 => row.as_chunks().0.iter().flat_map(|&[low, high]| [high, low]).collect(),
        _ => row.chunks(8 / depth).map(pack).collect(),
    }
}

fn write_error(error: png::EncodingError) -> Error {
    match error {
        png::EncodingError::IoError(cause) => Error::from_io(cause),
        _ => Error::unsupported(format!("cannot write the PNG: {error}")),
    }
}

/// Makes an encoder that knows the image's size, type, palette and ICC profile.
pub fn encoder_for<W: Write>(image: &Image, file: W) -> Result<png::Encoder<'_, W>> {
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

pub fn write(image: &Image) -> Result<Written> {
    let metadata = image.metadata();
    let key = (metadata.transparent_color.as_ref())
        .map(|color| color.iter().flat_map(|sample| sample.to_be_bytes()).collect());
    let named = [
        (*b"gAMA", metadata.gamma.map(|gamma| gamma.to_be_bytes().to_vec())),
        (*b"sRGB", metadata.srgb_intent.map(|intent| vec![intent])),
        (*b"tRNS", key.or_else(|| metadata.palette_alpha.clone())),
        (*b"eXIf", metadata.exif.clone()),
    ];
    let named = named.into_iter().filter_map(|(name, content)| Some((name, content?)));
    let others = metadata.png_chunks.iter().filter(|(name, _)| name != b"PLTE").cloned();
    let (mut early, mut late, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for (name, content) in named.chain(others) {
        if !is_safe_to_copy(&name) {
            let name = name.escape_ascii();
            notes.push(format!("the chunk {name} is not written, as it is not safe to copy"));
        } else if EARLY_CHUNKS.contains(&&name) {
            early.push((name, content));
        } else {
            late.push((name, content));
        }
    }

    let mut file = MemoryFile::default();
    let mut writer = encoder_for(image, &mut file)?.write_header().map_err(write_error)?;
    for (name, content) in early.iter().chain(&late) {
        writer.write_chunk(png::chunk::ChunkType(*name), content).map_err(write_error)?;
    }
    let mut rows = writer.stream_writer_with_size(IDAT_BYTES).map_err(write_error)?;
    for row in image.pixels().chunks(image.pixels().len() / image.height() as usize) {
        rows.write_all(&pack_row(row, image.pixel_type().depth())).map_err(Error::from_io)?;
    }
    rows.finish().map_err(write_error)?;
    writer.finish().map_err(write_error)?;
    let mut bytes = file.into_bytes()?;

    // The crate writes the palette with the header, so the early chunks must be moved ahead of it.
    let framed = |content: &[u8]| CHUNK_FRAME_BYTES + content.len();
    let early_bytes: usize = early.iter().map(|(_, content)| framed(content)).sum();
    if let Some(first) = early.first() {
        let chunks = split_chunks(&bytes)?.into_iter().map(|(chunk, _)| chunk);
        let before = chunks.skip(1).take_while(|chunk| *chunk != (first.0, &first.1[..]));
        let before_bytes: usize = before.map(|(_, content)| framed(content)).sum();
        bytes[IHDR_END..][..before_bytes + early_bytes].rotate_left(before_bytes);
    }
    Ok(Written { bytes, notes })
}
