//! Reading through the `image` crate's decoders.

use super::carried::xmp_chunk;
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
