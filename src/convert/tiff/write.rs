//! Writes an uncompressed TIFF, with the tags that reading one carries.

use super::directory::error;
use super::tags;
use crate::error::Result;
use crate::image::{Image, Metadata, PixelType};
use crate::memory::{self, MemoryFile};
use tiff::encoder::colortype::{self, ColorType};
use tiff::encoder::{TiffEncoder, TiffValue};
use tiff::tags::{Tag, Type};

/// This says that the fourth sample is alpha, and that the colours are not multiplied by it.
const UNASSOCIATED_ALPHA: u16 = 2;

/// Bytes with the field type that the ICC's specification asks for.
struct Undefined<'a>(&'a [u8]);

impl TiffValue for Undefined<'_> {
    const BYTE_LEN: u8 = 1;
    const FIELD_TYPE: Type = Type::UNDEFINED;

    fn count(&self) -> usize {
        self.0.len()
    }

    fn data(&self) -> std::borrow::Cow<'_, [u8]> {
        self.0.into()
    }
}

/// Takes out of `left` what it stores. The image is gray, RGB or RGBA, of 8 or 16 bits.
pub fn write(image: &Image, left: &mut Metadata) -> Result<Vec<u8>> {
    let mut file = MemoryFile::default();
    // Each strip is copied to align it, and has a megabyte or else one row.
    memory::check_available(image.pixels().len() / image.height() as usize)?;
    let written = match image.pixel_type() {
        PixelType::GRAY8 => write_as::<colortype::Gray8>(&mut file, image, left),
        PixelType::RGB8 => write_as::<colortype::RGB8>(&mut file, image, left),
        PixelType::RGBA8 => write_as::<colortype::RGBA8>(&mut file, image, left),
        PixelType::GRAY16 => write_as::<colortype::Gray16>(&mut file, image, left),
        PixelType::RGB16 => write_as::<colortype::RGB16>(&mut file, image, left),
        _ => write_as::<colortype::RGBA16>(&mut file, image, left),
    };
    let bytes = file.into_bytes()?;
    written.map(|()| bytes).map_err(error)
}

fn write_as<C: ColorType<Inner: bytemuck::Pod>>(
    file: &mut MemoryFile,
    image: &Image,
    left: &mut Metadata,
) -> tiff::TiffResult<()>
where
    [C::Inner]: TiffValue,
{
    let mut encoder = TiffEncoder::new(file)?;
    let mut page = encoder.new_image::<C>(image.width(), image.height())?;
    if let Some(profile) = left.icc_profile.take() {
        page.encoder().write_tag(Tag::IccProfile, Undefined(&profile))?;
    }
    if image.pixel_type().channels() == 4 {
        page.encoder().write_tag(Tag::ExtraSamples, UNASSOCIATED_ALPHA)?;
    }
    let shape = tags::shape_description(image.width(), image.height(), image.pixel_type());
    for (tag, keyword) in
        [(Tag::ImageDescription, tags::DESCRIPTION), (Tag::Software, tags::SOFTWARE)]
    {
        let text_of = |(name, content): &([u8; 4], Vec<u8>)| {
            let text = content.strip_prefix(keyword).filter(|_| name == b"tEXt")?;
            // Programs act on a description, so one that a crop has made false is not written.
            let is_true = tag != Tag::ImageDescription || text == shape.as_bytes();
            (is_true && tags::is_plain_text(text))
                .then(|| String::from_utf8_lossy(text).into_owned())
        };
        let found =
            left.png_chunks.iter().enumerate().find_map(|(at, chunk)| Some((at, text_of(chunk)?)));
        if let Some((at, text)) = found {
            left.png_chunks.remove(at);
            page.encoder().write_tag(tag, &text[..])?;
        }
    }
    let mut rest = image.pixels();
    while !rest.is_empty() {
        let strip;
        (strip, rest) =
            rest.split_at(page.next_strip_sample_count() as usize * size_of::<C::Inner>());
        page.write_strip(&bytemuck::pod_collect_to_vec(strip))?;
    }
    page.finish()
}
