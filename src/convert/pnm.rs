//! Netpbm. The `image` crate decodes it, but scales samples to 8 or 16 bits and clips those that are too large.

use super::format::{Format, would_lose};
use super::generic;
use super::inventory::{Inventory, LostSamples};
use super::png::pack_row;
use crate::error::{Error, Result};
use crate::image::{Image, PixelType};
use crate::limits::Limits;
use crate::memory;
use image::codecs::pnm::{PnmDecoder, PnmSubtype, SampleEncoding};
use image::{ExtendedColorType, ImageDecoder};
use std::io::Read;

pub(super) fn read(inventory: &Inventory, limits: &Limits) -> Result<Image> {
    let file = inventory.file;
    let decoder = PnmDecoder::new(file).map_err(generic::error)?;
    let is_gray8 = decoder.original_color_type() == ExtendedColorType::L8;
    let (raster, header) = decoder.into_inner();
    if file[..file.len() - raster.len()].contains(&b'#') {
        inventory.leave_out("the comments in its header");
    }

    let (width, height, largest) = (header.width(), header.height(), header.maximal_sample());
    let mut rest;
    let image = if is_gray8 && matches!(largest, 1 | 3 | 15) {
        // Under a header that says 255, the decoder leaves the samples as they are.
        let is_text = header.subtype() == PnmSubtype::Graymap(SampleEncoding::Ascii);
        let head = format!("P{} {width} {height} 255\n", if is_text { 2 } else { 5 });
        rest = raster;
        let decoder = PnmDecoder::new(head.as_bytes().chain(&mut rest)).map_err(generic::error)?;
        let samples = generic::read(decoder, 0, limits)?.into_pixels();
        if let Some(sample) = samples.iter().find(|&&sample| u32::from(sample) > largest) {
            return Err(Error::corrupt(format!(
                "the sample {sample} is above the header's maximum of {largest}"
            )));
        }
        Image::new(width, height, PixelType::new(1, largest.count_ones() as u8)?, samples)?
    } else {
        rest = file;
        generic::read(PnmDecoder::new(&mut rest).map_err(generic::error)?, 1, limits)?
    };
    if Format::from_content(rest.trim_ascii_start()) == Ok(Format::Pnm) {
        return Err(would_lose("several images"));
    }
    if largest != image.pixel_type().max_sample() {
        return Err(Error::unsupported(format!(
            "samples scaled to a maximum of {largest} are not supported; \
             with {} in the header they are stored as they are",
            image.pixel_type().max_sample()
        )));
    }
    // Whole rows after a binary raster are most likely pixels. Very short rows would match by chance.
    let row_bytes = (raster.len() - rest.len()) / height as usize;
    let is_binary = header.subtype().sample_encoding() == SampleEncoding::Binary;
    if is_binary && row_bytes >= 16 && !rest.is_empty() && rest.len().is_multiple_of(row_bytes) {
        inventory.lost_samples.set(Some(LostSamples::FurtherRows));
    }
    inventory.claim(0..file.len() - rest.len());
    Ok(image)
}

/// Writes a binary file. `image`'s encoder cannot set the maximum of a 1, 2 or 4-bit gray image.
pub(super) fn write(image: &Image, format: Format) -> Result<Vec<u8>> {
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
    memory::reserve(&mut file, image.pixels().len())?;
    for row in image.pixels().chunks(width as usize * pixel.bytes_per_pixel()) {
        match pixel.depth() {
            // In PBM a set bit is black.
            1 if format == Format::Pbm => file.extend(pack_row(row, 1).iter().map(|byte| !byte)),
            16 => file.extend_from_slice(&pack_row(row, 16)),
            _ => file.extend_from_slice(row),
        }
    }
    Ok(file)
}
