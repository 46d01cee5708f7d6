//! Reading through the `image` crate's decoders.

use super::would_lose;
use crate::format::{Error, Image, Limits, Metadata, PixelType, Result, zeroed_bytes};
use image::metadata::Orientation;
use image::{ColorType, ExtendedColorType, ImageDecoder, ImageError};

pub(super) fn error(error: ImageError) -> Error {
    match error {
        ImageError::Unsupported(_) => Error::unsupported(error),
        ImageError::Limits(_) => Error::too_large(error),
        ImageError::IoError(_) => Error::corrupt(format!("the file is truncated: {error}")),
        _ => Error::corrupt(error),
    }
}

pub(super) fn read(mut decoder: impl ImageDecoder, limits: &Limits) -> Result<Image> {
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

    // First, since with its limits set the TIFF decoder drops a profile that dwarfs the pixels.
    let metadata = read_metadata(&mut decoder).map_err(error)?;

    // Room for the pixels, a working copy, and metadata.
    let mut allowance = image::Limits::no_limits();
    allowance.max_alloc = Some((3 * bytes as u64).saturating_add(limits.metadata_bytes));
    decoder.set_limits(allowance).map_err(error)?;

    let mut pixels = zeroed_bytes(bytes)?;
    decoder.read_image(&mut pixels).map_err(error)?;
    if depth == 1 {
        // `image` gives 0 and 255.
        pixels.iter_mut().for_each(|sample| *sample &= 1);
    }
    Image::new(width, height, pixel_type, pixels)?.with_metadata(metadata)
}

fn read_metadata(decoder: &mut impl ImageDecoder) -> image::ImageResult<Metadata> {
    let mut metadata = Metadata {
        icc_profile: decoder.icc_profile()?,
        exif: decoder.exif_metadata()?,
        ..Metadata::default()
    };
    // TIFF has its orientation in a tag, not in an EXIF block.
    let orientation = decoder.orientation()?;
    if metadata.exif.is_none() && orientation != Orientation::NoTransforms {
        let one_short_entry = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0";
        metadata.exif = Some([&one_short_entry[..], &[orientation.to_exif()], &[0; 7]].concat());
    }
    if let Some(xmp) = decoder.xmp_metadata()? {
        metadata.png_chunks.push((*b"iTXt", [b"XML:com.adobe.xmp\0\0\0\0\0", &xmp[..]].concat()));
    }
    Ok(metadata)
}

pub(super) fn read_jpeg(file: &[u8], limits: &Limits) -> Result<Image> {
    // The decoder turns CMYK into RGB, and fills a truncated scan with gray, without a word.
    let truncated = || Error::corrupt("the JPEG is truncated");
    let mut rest = file.get(2..).ok_or_else(truncated)?;
    loop {
        rest = match *rest {
            [0xff, 0xc0..=0xc2, _, _, _, _, _, _, _, 4, ..] => {
                return Err(would_lose("CMYK colour"));
            }
            [0xff, 0xda, ..] => break,
            [0xff, 0x01..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..)
            }
            _ => rest.get(1..),
        }
        .ok_or_else(truncated)?;
    }
    if !rest.windows(2).any(|marker| marker == [0xff, 0xd9]) {
        return Err(truncated());
    }
    read(image::codecs::jpeg::JpegDecoder::new(std::io::Cursor::new(file)).map_err(error)?, limits)
}
