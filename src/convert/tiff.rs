//! TIFF: finds what `image` would drop or change without a word, then lets it read the pixels.

use super::{generic, would_lose};
use crate::format::{Error, Image, Limits, Metadata, Result};
use std::io::Cursor;
use tiff::tags::Tag;

type Tags<'a> = tiff::decoder::Decoder<Cursor<&'a [u8]>>;

const SUB_IMAGES: Tag = Tag::Unknown(330);
const WHITE_IS_ZERO: u32 = 0;

fn damaged(error: tiff::TiffError) -> Error {
    Error::corrupt(format!("unreadable TIFF: {error}"))
}

fn not_supported(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("TIFFs with {what} are not supported; save it as PNG"))
}

fn values(tags: &mut Tags, tag: Tag) -> Result<Vec<u32>> {
    Ok(tags.find_tag_unsigned_vec(tag).map_err(damaged)?.unwrap_or_default())
}

fn value(tags: &mut Tags, tag: Tag) -> Result<Option<u32>> {
    Ok(values(tags, tag)?.first().copied())
}

fn has(tags: &mut Tags, tag: Tag) -> bool {
    tags.image_ifd().directory().iter().any(|(other, _)| other.to_u16() == tag.to_u16())
}

fn check_is_one_image(tags: &mut Tags) -> Result<()> {
    // ImageJ may list only the first image of a stack, and count the others in the description.
    let description = tags.get_tag_ascii_string(Tag::ImageDescription).unwrap_or_default();
    let is_stack = description.starts_with("ImageJ=")
        && description.lines().any(|line| line.starts_with("images=") && line != "images=1");
    if tags.more_images() || is_stack {
        return Err(would_lose("several pages"));
    }
    if has(tags, SUB_IMAGES) {
        return Err(would_lose("sub-images, as camera raw files and pyramids do"));
    }
    Ok(())
}

fn check_samples(tags: &mut Tags) -> Result<()> {
    match value(tags, Tag::SampleFormat)? {
        Some(2) => return Err(would_lose("signed samples")),
        Some(3) => return Err(would_lose("float samples")),
        _ => {}
    }
    if values(tags, Tag::ExtraSamples)?.contains(&1) {
        return Err(would_lose("premultiplied alpha"));
    }
    let depth = value(tags, Tag::BitsPerSample)?.unwrap_or(1);
    let channels = value(tags, Tag::SamplesPerPixel)?.unwrap_or(1);
    match (value(tags, Tag::PhotometricInterpretation)?, channels, depth) {
        (_, _, 17..) => Err(would_lose("samples of more than 16 bits")),
        (Some(5), ..) => Err(would_lose("CMYK colour")),
        (Some(6), ..) => Err(would_lose("YCbCr colour")),
        (Some(8..=10), ..) => Err(would_lose("Lab colour")),
        (Some(3), ..) => Err(not_supported("a palette")),
        (Some(0 | 1), 2.., _) => Err(not_supported("channels beside gray")),
        (Some(WHITE_IS_ZERO), _, 16) => Err(would_lose("16-bit gray in which 0 is white")),
        (_, 1, 1) | (_, _, 8 | 16) => Ok(()),
        _ => Err(not_supported(format!("{depth}-bit samples"))),
    }
}

/// Refuses the layouts that the `tiff` crate misreads.
fn check_layout(tags: &mut Tags) -> Result<()> {
    if value(tags, Tag::FillOrder)? == Some(2) {
        return Err(not_supported("reversed bit order"));
    }
    let height = value(tags, Tag::ImageLength)?.unwrap_or_default();
    let has_cut_tiles =
        value(tags, Tag::TileLength)?.is_some_and(|rows| !height.is_multiple_of(rows));
    if has_cut_tiles && value(tags, Tag::PlanarConfiguration)? == Some(2) {
        return Err(not_supported("separate tiles for each channel"));
    }
    Ok(())
}

/// Gives back the stored samples of an image in which 0 is white, with a palette that shows them.
fn with_white_at_zero(shown: Image) -> Result<Image> {
    let largest = shown.pixel_type().max_sample() as u8;
    let samples = shown.pixels().iter().map(|sample| largest - sample).collect();
    let palette = (0..=largest).map(|sample| [255 - sample * (255 / largest); 3]).collect();
    Image::new(shown.width(), shown.height(), shown.pixel_type(), samples)?
        .with_metadata(Metadata { palette: Some(palette), ..shown.metadata().clone() })
}

pub(super) fn read(file: &[u8], limits: &Limits) -> Result<Image> {
    let tags = &mut Tags::new(Cursor::new(file)).map_err(damaged)?;
    check_is_one_image(tags)?;
    check_samples(tags)?;
    check_layout(tags)?;

    let decoder =
        image::codecs::tiff::TiffDecoder::new(Cursor::new(file)).map_err(generic::error)?;
    let image = generic::read(decoder, limits)?;
    if value(tags, Tag::SamplesPerPixel)?.unwrap_or(1) != u32::from(image.pixel_type().channels()) {
        return Err(would_lose("extra channels that are not alpha"));
    }
    if has(tags, Tag::IccProfile) && image.metadata().icc_profile.is_none() {
        return Err(Error::corrupt("the TIFF's ICC profile is unreadable"));
    }
    match value(tags, Tag::PhotometricInterpretation)? {
        Some(WHITE_IS_ZERO) => with_white_at_zero(image),
        _ => Ok(image),
    }
}
