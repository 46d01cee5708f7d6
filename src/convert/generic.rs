//! Reading through the `image` crate's decoders.

use super::format::would_lose;
use super::input::is_system_fault;
use crate::error::{Error, Result};
use crate::image::{Image, Metadata, PixelType};
use crate::limits::Limits;
use crate::memory;
use image::{ColorType, ExtendedColorType, ImageDecoder, ImageError};

pub(super) fn error(error: ImageError) -> Error {
    match error {
        ImageError::Unsupported(_) => Error::unsupported(error),
        ImageError::Limits(_) => Error::too_large(error),
        ImageError::IoError(cause) if is_system_fault(&cause) => Error::from_io(cause),
        ImageError::IoError(_) => Error::corrupt(format!("the file is truncated: {error}")),
        _ => Error::corrupt(error),
    }
}

/// `copies` is the decoder's own working memory, in multiples of the decoded pixels.
pub(super) fn read(
    mut decoder: impl ImageDecoder,
    copies: usize,
    limits: &Limits,
) -> Result<Image> {
    let (width, height) = decoder.dimensions();
    let color = decoder.color_type();
    if let ColorType::Rgb32F | ColorType::Rgba32F = color {
        return Err(would_lose("float samples"));
    }
    let depth = match decoder.original_color_type() {
        ExtendedColorType::L1 => 1,
        _ => 8 * color.bytes_per_pixel() / color.channel_count(),
    };
    let pixel_type = PixelType::new(color.channel_count(), depth)?;
    let bytes = limits.check_image(width, height, pixel_type)?;

    let metadata = read_metadata(&mut decoder).map_err(error)?;

    // Room for the pixels, a working copy, and metadata.
    let mut allowance = image::Limits::no_limits();
    allowance.max_alloc = Some((3 * bytes as u64).saturating_add(limits.metadata_bytes));
    decoder.set_limits(allowance).map_err(error)?;

    let mut pixels = memory::zeroed_bytes(bytes)?;
    memory::check_available(bytes.saturating_mul(copies))?;
    decoder.read_image(&mut pixels).map_err(error)?;
    if depth == 1 {
        // `image` gives 0 and 255.
        pixels.iter_mut().for_each(|sample| *sample &= 1);
    }
    Image::new(width, height, pixel_type, pixels)?.with_metadata(metadata)
}

pub(super) fn read_metadata(decoder: &mut impl ImageDecoder) -> image::ImageResult<Metadata> {
    let mut metadata = Metadata {
        icc_profile: decoder.icc_profile()?,
        exif: decoder.exif_metadata()?,
        ..Metadata::default()
    };
    metadata.png_chunks.extend(decoder.xmp_metadata()?.map(|xmp| xmp_chunk(&xmp)));
    Ok(metadata)
}

/// Makes an EXIF block that holds only an orientation, which is 1 to 8.
pub(super) fn exif_with_orientation(orientation: u8) -> Vec<u8> {
    let one_short_entry = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0";
    [&one_short_entry[..], &[orientation], &[0; 7]].concat()
}

/// An XMP packet follows these bytes in a PNG's `iTXt` chunk.
pub(super) const XMP_KEYWORD: &[u8] = b"XML:com.adobe.xmp\0\0\0\0\0";

/// Carries a text as PNG's `tEXt` chunk does. The keyword ends in a zero.
pub(super) fn put_text(metadata: &mut Metadata, keyword: &[u8], text: &[u8]) {
    metadata.png_chunks.push((*b"tEXt", [keyword, text].concat()));
}

/// Takes out the first chunk of this type and keyword whose text `is_wanted`, and gives that text.
pub(super) fn take_text(
    metadata: &mut Metadata,
    (kind, keyword): (&[u8; 4], &[u8]),
    is_wanted: impl Fn(&[u8]) -> bool,
) -> Option<Vec<u8>> {
    let at = metadata.png_chunks.iter().position(|(name, content)| {
        name == kind && content.strip_prefix(keyword).is_some_and(&is_wanted)
    })?;
    Some(metadata.png_chunks.remove(at).1.split_off(keyword.len()))
}

/// Wraps an XMP packet in the chunk that PNG keeps it in.
pub(super) fn xmp_chunk(xmp: &[u8]) -> ([u8; 4], Vec<u8>) {
    (*b"iTXt", [XMP_KEYWORD, xmp].concat())
}
