//! Reads a TIFF. What the `tiff` crate would misread is refused first.

use super::directory::{
    Decoder, JPEG, UNCOMPRESSED, WHITE_IS_ZERO, count, error, not_supported, value, values,
};
use super::{pixels, tags};
use crate::convert::format::would_lose;
use crate::convert::inventory::Inventory;
use crate::error::Result;
use crate::image::{Image, Metadata, PixelType};
use crate::limits::Limits;
use tiff::tags::Tag;

const SUB_IMAGES: Tag = Tag::Unknown(330);
const IMAGE_DEPTH: Tag = Tag::Unknown(32997);
/// MetaMorph gives this tag a value for each plane of a stack.
const METAMORPH_PLANES: Tag = Tag::Unknown(33629);

/// A program that edits tags leaves the old directory behind the pixels. So a shorter gap there is not taken
/// for a plane.
const LONGEST_STALE_DIRECTORY: usize = 1024;

/// Whether the description says that more planes follow the one that the directory lists. ImageJ and
/// tifffile write such stacks.
fn describes_stack(description: &str) -> bool {
    let imagej_count = description.lines().find_map(|line| line.strip_prefix("images="));
    (description.starts_with("ImageJ=") && imagej_count.is_some_and(|count| count != "1"))
        || (description.starts_with("{\"shape\"") && description.contains("\"truncated\": true"))
}

fn check_is_one_plane(decoder: &mut Decoder) -> Result<()> {
    if decoder.more_images() {
        return Err(would_lose("several pages"));
    }
    if describes_stack(&tags::text(decoder, Tag::ImageDescription)?)
        || value(decoder, IMAGE_DEPTH)? > Some(1)
        || count(decoder, METAMORPH_PLANES) > 1
    {
        return Err(would_lose("several pages, as a stack of planes"));
    }
    if count(decoder, SUB_IMAGES) > 0 {
        return Err(would_lose("sub-images, as camera raw files and pyramids do"));
    }
    Ok(())
}

fn pixel_type(decoder: &mut Decoder) -> Result<PixelType> {
    match value(decoder, Tag::SampleFormat)? {
        Some(2) => return Err(would_lose("signed samples")),
        Some(3) => return Err(would_lose("float samples")),
        Some(5 | 6) => return Err(would_lose("complex samples")),
        _ => {}
    }
    let extra_samples = values(decoder, Tag::ExtraSamples)?;
    if extra_samples.contains(&1) {
        return Err(would_lose("premultiplied alpha"));
    }
    if value(decoder, Tag::FillOrder)? == Some(2) {
        return Err(not_supported("reversed bit order"));
    }
    let depth = value(decoder, Tag::BitsPerSample)?.unwrap_or(1);
    let channels = value(decoder, Tag::SamplesPerPixel)?.unwrap_or(1);
    match (value(decoder, Tag::PhotometricInterpretation)?, channels, depth) {
        (_, _, 17..) => Err(would_lose("samples of more than 16 bits")),
        (Some(5), ..) => Err(would_lose("CMYK colour")),
        (Some(6), ..) => Err(would_lose("YCbCr colour")),
        (Some(8..=10), ..) => Err(would_lose("Lab colour")),
        (Some(3), ..) => Err(not_supported("a palette")),
        (Some(0 | 1), 2.., _) => Err(not_supported("channels beside gray")),
        (Some(WHITE_IS_ZERO), _, 16) => Err(would_lose("16-bit gray in which 0 is white")),
        (Some(0 | 1), 1, 1 | 8 | 16) | (Some(2), 3 | 4, 8 | 16) => {
            if decoder.colortype().map_err(error)?.num_samples() != channels as u16 {
                return Err(would_lose("extra channels that are not alpha"));
            }
            PixelType::new(channels as u8, depth as u8)
        }
        (_, _, 8 | 16) => Err(would_lose("extra channels that are not alpha")),
        _ => Err(not_supported(format!("{depth}-bit samples"))),
    }
}

pub(in crate::convert) fn read(inventory: &Inventory, limits: &Limits) -> Result<Image> {
    let mut decoder = Decoder::new(inventory.claiming_reader()).map_err(error)?;
    check_is_one_plane(&mut decoder)?;
    let pixel = pixel_type(&mut decoder)?;
    let (width, height) = decoder.dimensions().map_err(error)?;
    let mut metadata =
        tags::read(&mut decoder, inventory, &tags::shape_description(width, height, pixel))?;
    let is_inverted = value(&mut decoder, Tag::PhotometricInterpretation)? == Some(WHITE_IS_ZERO);
    let compression = value(&mut decoder, Tag::Compression)?.unwrap_or(UNCOMPRESSED);
    inventory.is_lossy.set(compression == JPEG);
    let (mut samples, stored) = pixels::read(decoder, inventory, pixel, limits)?;

    // Whatever program wrote it, a stack under one directory has its other planes right after the first.
    let plane_bytes = if pixel.depth() == 1 { samples.len() / 8 } else { samples.len() };
    for gap in inventory.unclaimed() {
        if compression == UNCOMPRESSED
            && (stored.start..=stored.end).contains(&gap.start)
            && gap.len() >= plane_bytes.max(LONGEST_STALE_DIRECTORY)
            && inventory.file[gap].iter().any(|&byte| byte != 0)
        {
            return Err(would_lose("several pages, as planes that its directory does not list"));
        }
    }

    if is_inverted {
        // The crate has inverted the samples. They are stored as the file has them, with a palette.
        let largest = pixel.max_sample() as u8;
        for sample in &mut samples {
            *sample = largest - *sample;
        }
        let palette = (0..=largest).map(|sample| [255 - sample * (255 / largest); 3]).collect();
        metadata = Metadata { palette: Some(palette), ..metadata };
    }
    Image::new(width, height, pixel, samples)?.with_metadata(metadata)
}
