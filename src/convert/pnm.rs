//! Netpbm: keeps the stored samples, which `image` would scale to 8 or 16 bits.

use super::png::packed_rows;
use super::{Format, generic, would_lose};
use crate::format::{Error, Image, Limits, PixelType, Result};
use image::codecs::pnm::PnmDecoder;

pub(super) fn read(file: &[u8], limits: &Limits) -> Result<Image> {
    let mut rest = file;
    let decoder = PnmDecoder::new(&mut rest).map_err(generic::error)?;
    let largest = decoder.header().maximal_sample();
    let image = generic::read(decoder, limits)?;
    if rest.trim_ascii_start().starts_with(b"P") {
        return Err(would_lose("several images"));
    }
    let pixel_type = image.pixel_type();
    match largest {
        _ if largest == pixel_type.max_sample() => Ok(image),
        1 | 3 | 15 if pixel_type == PixelType::GRAY8 => {
            let scale = 255 / largest as u8;
            let samples = image.pixels().iter().map(|sample| sample / scale).collect();
            let pixel_type = PixelType::new(1, largest.count_ones() as u8)?;
            Image::new(image.width(), image.height(), pixel_type, samples)
        }
        _ => Err(Error::unsupported(format!(
            "samples scaled to a maximum of {largest} are not supported; \
             with {} in the header they are stored as they are",
            pixel_type.max_sample()
        ))),
    }
}

/// Writes a binary file. `image`'s encoder cannot set the maximum of a 1, 2 or 4-bit gray image.
pub(super) fn write(image: &Image, format: Format) -> Vec<u8> {
    let (width, height, pixel) = (image.width(), image.height(), image.pixel_type());
    let (channels, largest) = (pixel.channels(), pixel.max_sample());
    let head = match (format, channels) {
        (Format::Pbm, _) => format!("P4\n{width} {height}\n"),
        (Format::Pam, _) | (_, 2 | 4) => format!(
            "P7\nWIDTH {width}\nHEIGHT {height}\nDEPTH {channels}\nMAXVAL {largest}\n\
             TUPLTYPE {}\nENDHDR\n",
            ["GRAYSCALE", "GRAYSCALE_ALPHA", "RGB", "RGB_ALPHA"][usize::from(channels) - 1]
        ),
        (_, 1) => format!("P5\n{width} {height}\n{largest}\n"),
        _ => format!("P6\n{width} {height}\n{largest}\n"),
    };
    let mut file = head.into_bytes();
    match pixel.depth() {
        // In PBM a set bit is black.
        _ if format == Format::Pbm => file.extend(packed_rows(image).iter().map(|byte| !byte)),
        16 => file.extend_from_slice(&packed_rows(image)),
        _ => file.extend(image.pixels()),
    }
    file
}
