//! Writes an image in any format, and names what that format cannot hold.

use super::format::{Format, Written};
use super::shown::{color_type, widen};
use super::{bmp, generic, png, pnm, tiff};
use crate::error::{Error, Result};
use crate::image::{Image, Metadata, PixelType};
use crate::memory::{self, MemoryFile};
use image::ImageEncoder;
use image::codecs::{bmp::BmpEncoder, qoi::QoiEncoder, webp::WebPEncoder};
use std::borrow::Cow;

/// The pixel types that a format stores, narrowest first.
fn pixel_types(format: Format) -> Vec<PixelType> {
    use PixelType as P;
    let low_gray = |depth| P::new(1, depth).expect("a valid depth");
    let gray = vec![low_gray(1), low_gray(2), low_gray(4), P::GRAY8, P::GRAY16];
    match format {
        Format::Tiff => vec![P::GRAY8, P::RGB8, P::RGBA8, P::GRAY16, P::RGB16, P::RGBA16],
        Format::Bmp => vec![P::GRAY8, P::RGB8, P::RGBA8],
        Format::WebP | Format::Qoi => vec![P::RGB8, P::RGBA8],
        Format::Pbm => vec![low_gray(1)],
        Format::Pgm => gray,
        Format::Ppm => vec![P::RGB8, P::RGB16],
        Format::Pam | Format::Pnm | Format::Png => {
            let others = [P::GRAY_ALPHA8, P::RGB8, P::RGBA8, P::GRAY_ALPHA16, P::RGB16, P::RGBA16];
            [gray, others.to_vec()].concat()
        }
        Format::Jpeg => vec![],
    }
}

fn has_alpha(pixel: PixelType) -> bool {
    pixel.channels().is_multiple_of(2)
}

/// Writes an image. Fails if the format cannot hold its colours exactly.
pub fn write(image: &Image, format: Format) -> Result<Written> {
    if format == Format::Png {
        return png::write(image);
    }
    let (source, metadata) = (image.pixel_type(), image.metadata());
    let is_color = source.channels() >= 3 || metadata.palette.is_some();
    let needs_alpha = has_alpha(source) || metadata.palette_alpha.is_some();
    let holds_image = |target: &PixelType| {
        target.depth() >= source.depth()
            && target.bytes_per_sample() == source.bytes_per_sample()
            && (target.channels() >= 3 || !is_color)
            && (has_alpha(*target) || !needs_alpha)
    };
    let name = if metadata.palette.is_some() { "palette".into() } else { source.to_string() };
    let target = pixel_types(format).into_iter().find(holds_image).ok_or_else(|| {
        Error::unsupported(format!("{format} cannot hold {name} pixels exactly; use PNG"))
    })?;

    let mut notes = Vec::new();
    let mut image = Cow::Borrowed(image);
    if target != source {
        notes.push(format!("the {name} pixels are written to {format} as {target}"));
        image = Cow::Owned(widen(&image, target)?);
    }

    // The encoders take out what they store.
    let mut left = Metadata { palette: None, palette_alpha: None, ..metadata.clone() };
    let bytes = match format {
        Format::Tiff => tiff::write(&image, &mut left)?,
        Format::WebP | Format::Bmp | Format::Qoi => encode_as(format, &image, &mut left)?,
        _ => pnm::write(&image, format)?,
    };
    if left != Metadata::default() {
        notes.push(format!("some metadata is not written to {format}; PNG keeps all of it"));
    }
    Ok(Written { bytes, notes })
}

/// Writes one of the formats that the `image` crate encodes.
fn encode_as(format: Format, image: &Image, left: &mut Metadata) -> Result<Vec<u8>> {
    let mut file = MemoryFile::default();
    // These two encoders build all of their output in memory, and WebP's copies the pixels too.
    let pixels = image.pixels().len() / image.pixel_type().bytes_per_pixel();
    match format {
        Format::WebP => memory::check_available(pixels.saturating_mul(12))?,
        Format::Qoi => memory::check_available(pixels.saturating_mul(5))?,
        _ => {}
    }
    match format {
        Format::WebP => encode(WebPEncoder::new_lossless(&mut file), image, left)?,
        Format::Bmp => encode(BmpEncoder::new(&mut file), image, left)?,
        _ => encode(QoiEncoder::new(&mut file), image, left)?,
    }
    let mut bytes = file.into_bytes()?;
    if format == Format::Bmp {
        bmp::write_resolution(&mut bytes, left);
    }
    Ok(bytes)
}

fn encode(mut encoder: impl ImageEncoder, image: &Image, left: &mut Metadata) -> Result<()> {
    left.icc_profile.take_if(|profile| encoder.set_icc_profile(profile.clone()).is_ok());
    left.exif.take_if(|exif| encoder.set_exif_metadata(exif.clone()).is_ok());
    let color = color_type(image.pixel_type()).into();
    encoder
        .write_image(image.pixels(), image.width(), image.height(), color)
        .map_err(generic::error)
}
