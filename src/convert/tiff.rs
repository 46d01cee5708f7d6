//! TIFF: finds what `image` would drop without a word, then lets it read the pixels.

use super::{generic, would_lose};
use crate::format::{Error, Image, Limits, Result};
use std::io::Cursor;
use tiff::tags::Tag;

pub(super) fn read(file: &[u8], limits: &Limits) -> Result<Image> {
    let damaged = |error| Error::corrupt(format!("unreadable TIFF: {error}"));
    let mut tags = tiff::decoder::Decoder::new(Cursor::new(file)).map_err(damaged)?;
    if tags.more_images() {
        return Err(would_lose("several pages"));
    }
    let mut values = |tag| -> Result<Vec<u16>> {
        Ok(tags.find_tag_unsigned_vec(tag).map_err(damaged)?.unwrap_or_default())
    };
    match values(Tag::SampleFormat)?.first() {
        Some(2) => return Err(would_lose("signed samples")),
        Some(3) => return Err(would_lose("float samples")),
        _ => {}
    }
    if values(Tag::BitsPerSample)?.iter().any(|&bits| bits > 16) {
        return Err(would_lose("samples of more than 16 bits"));
    }
    if values(Tag::ExtraSamples)?.contains(&1) {
        return Err(would_lose("premultiplied alpha"));
    }
    if values(Tag::PhotometricInterpretation)? == [3] {
        return Err(Error::unsupported(
            "palette TIFFs are not supported; save it as a palette PNG",
        ));
    }
    let samples = values(Tag::SamplesPerPixel)?.first().copied().unwrap_or(1);

    let decoder =
        image::codecs::tiff::TiffDecoder::new(Cursor::new(file)).map_err(generic::error)?;
    let image = generic::read(decoder, limits)?;
    if samples != u16::from(image.pixel_type().channels()) {
        return Err(would_lose("extra channels that are not alpha"));
    }
    Ok(image)
}
