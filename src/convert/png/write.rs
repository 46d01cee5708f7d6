//! Writes an image as a PNG, with its metadata.

use super::chunks::{CHUNK_FRAME_BYTES, SIGNATURE_BYTES, is_safe_to_copy, locate_chunks};
use crate::convert::input::Input;
use crate::convert::samples::{for_each_batch, pack};
use crate::error::{Error, Result};
use crate::image::{Metadata, RasterSpec, RowSource};
use png::{BitDepth, ColorType};
use std::borrow::Cow;
use std::io::{self, Cursor, Write};

const IHDR_END: usize = SIGNATURE_BYTES + CHUNK_FRAME_BYTES + 13;
/// The compressed pixels are cut into chunks of this many bytes.
const IDAT_BYTES: usize = 256 << 10;

/// Chunks that PNG wants ahead of the palette. The others may all follow it.
const EARLY_CHUNKS: [&[u8; 4]; 8] =
    [b"cHRM", b"gAMA", b"iCCP", b"sBIT", b"sRGB", b"cICP", b"mDCV", b"cLLI"];

/// Lays out a row's samples as PNG does: big-endian, and several to a byte below 8 bits.
pub fn pack_row(row: &[u8], depth: u8) -> Cow<'_, [u8]> {
    match depth {
        8 => row.into(),
        16 => row.as_chunks().0.iter().flat_map(|&[low, high]| [high, low]).collect(),
        _ => pack(row, 1, depth.into()).into(),
    }
}

fn write_error(error: png::EncodingError) -> Error {
    match error {
        png::EncodingError::IoError(cause) => Error::from_io(cause),
        _ => Error::unsupported(format!("cannot write the PNG: {error}")),
    }
}

/// Makes an encoder that knows the image's size, type, palette and ICC profile.
#[cfg(feature = "cli")]
pub fn encoder_for<W: Write>(image: &crate::Image, file: W) -> Result<png::Encoder<'_, W>> {
    new_encoder(&RasterSpec::of_image(image), file)
}

fn new_encoder<W: Write>(spec: &RasterSpec, file: W) -> Result<png::Encoder<'static, W>> {
    let metadata = &spec.metadata;
    let mut info = png::Info::with_size(spec.width, spec.height);
    info.bit_depth = BitDepth::from_u8(spec.depth).expect("one of PNG's depths");
    info.color_type = match spec.bands {
        1 if metadata.palette.is_some() => ColorType::Indexed,
        1 => ColorType::Grayscale,
        2 => ColorType::GrayscaleAlpha,
        3 => ColorType::Rgb,
        _ => ColorType::Rgba,
    };
    let hint = metadata.png_chunks.iter().find(|(name, _)| name == b"PLTE");
    let palette = metadata.palette.as_ref().map(|palette| palette.as_flattened());
    info.palette =
        palette.or(hint.map(|(_, content)| &content[..])).map(|bytes| bytes.to_vec().into());
    info.icc_profile = metadata.icc_profile.clone().map(Into::into);
    png::Encoder::with_info(file, info).map_err(write_error)
}

/// Takes out of `left` what it stores, and gives a note for each chunk that it must not copy.
pub fn write(
    source: &mut dyn RowSource,
    file: &mut dyn Write,
    left: &mut Metadata,
) -> Result<Vec<String>> {
    let spec = source.spec().clone();
    let metadata = &spec.metadata;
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

    let Metadata { max_sample, tiff_tags, exr_attributes, .. } = std::mem::take(left);
    *left = Metadata { max_sample, tiff_tags, exr_attributes, ..Metadata::default() };

    // The crate writes the palette with the header, and the early chunks must come between them. So the start of
    // the file is put together from one without pixels.
    let mut start = Vec::new();
    let mut writer = new_encoder(&spec, &mut start)?.write_header().map_err(write_error)?;
    for (name, content) in early.iter().chain(&late) {
        writer.write_chunk(png::chunk::ChunkType(*name), content).map_err(write_error)?;
    }
    drop(writer);
    let chunks = locate_chunks(&Input::new(Cursor::new(&start))?)?;
    // The chunks that were added are the last ones before the end marker.
    let added = &chunks[chunks.len() - 1 - early.len() - late.len()..];
    let [early_at, late_at, end] =
        [0, early.len(), added.len() - 1].map(|chunk| added[chunk].1.start as usize - 8);
    start[IHDR_END..late_at].rotate_left(early_at - IHDR_END);
    file.write_all(&start[..end]).map_err(Error::from_io)?;

    let file = Skipping { file, bytes: early_at };
    let mut writer = new_encoder(&spec, file)?.write_header().map_err(write_error)?;
    let mut stream = writer.stream_writer_with_size(IDAT_BYTES).map_err(write_error)?;
    for_each_batch(source, (0, 0), 1, |_, rows| {
        let mut rows = rows.chunks(spec.row_bytes(0) as usize);
        rows.try_for_each(|row| stream.write_all(&pack_row(row, spec.depth)))
            .map_err(Error::from_io)
    })?;
    stream.finish().map_err(write_error)?;
    writer.finish().map_err(write_error)?;
    Ok(notes)
}

/// Passes on all but the first `bytes` that are written to it.
struct Skipping<'a> {
    file: &'a mut dyn Write,
    bytes: usize,
}

impl Write for Skipping<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let skipped = self.bytes.min(bytes.len());
        self.bytes -= skipped;
        self.file.write_all(&bytes[skipped..]).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
