//! Sorts a TIFF's tags into those that only lay out the pixels, those that an image carries, and the rest.

use super::directory::{Decoder, count, error, value};
use crate::convert::generic::{exif_with_orientation, xmp_chunk};
use crate::convert::inventory::Inventory;
use crate::error::{Error, Result};
use crate::image::{Metadata, PixelType};
use crate::memory::zeroed_bytes;
use tiff::decoder::ifd::Value;
use tiff::tags::{Tag, Type};

const XMP: Tag = Tag::Unknown(700);

// Two tags travel as PNG's `tEXt` chunks, which start with these keywords.
pub(super) const DESCRIPTION: &[u8] = b"Description\0";
pub(super) const SOFTWARE: &[u8] = b"Software\0";

/// The description that tifffile gives every plain image.
pub(super) fn shape_description(width: u32, height: u32, pixel: PixelType) -> String {
    match pixel.channels() {
        1 => format!("{{\"shape\": [{height}, {width}]}}"),
        channels => format!("{{\"shape\": [{height}, {width}, {channels}]}}"),
    }
}

/// Whether both TIFF and PNG can hold these bytes as text.
pub(super) fn is_plain_text(text: &[u8]) -> bool {
    text.iter().all(|byte| (b' '..=b'~').contains(byte))
}

/// Reads a tag's values as they lie in the file, which claims them. A missing tag has no bytes.
fn bytes(decoder: &mut Decoder, tag: Tag) -> Result<Vec<u8>> {
    let Some(entry) = decoder.image_ifd().find_entry(tag) else { return Ok(Vec::new()) };
    let value_bytes = match entry.field_type() {
        Type::BYTE | Type::SBYTE | Type::ASCII | Type::UNDEFINED => 1,
        Type::SHORT | Type::SSHORT => 2,
        Type::LONG | Type::SLONG | Type::FLOAT | Type::IFD => 4,
        _ => 8,
    };
    let length = entry.count().saturating_mul(value_bytes);
    if length > decoder.inner().file_bytes() as u64 {
        return Err(Error::corrupt(format!(
            "the TIFF's tag {} is longer than the file",
            tag.to_u16()
        )));
    }
    let mut bytes = zeroed_bytes(length as usize)?;
    decoder.image_ifd().find_tag_bytes(tag, &mut bytes, 0).map_err(error)?;
    Ok(bytes)
}

/// Reads a tag's text. Programs write any encoding there, so other bytes than UTF-8 are replaced.
pub(super) fn text(decoder: &mut Decoder, tag: Tag) -> Result<String> {
    let bytes = bytes(decoder, tag).unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').into())
}

/// What a tag holds, in a user's words.
fn meaning(decoder: &mut Decoder, tag: Tag) -> Result<String> {
    let known = match tag.to_u16() {
        270 => match text(decoder, tag)? {
            text if text.contains("<OME") => "its OME-XML",
            text if text.starts_with("ImageJ=") => "its ImageJ description",
            _ => "its description",
        },
        271 | 272 => "its instrument's make and model",
        282 | 283 | 296 => "its resolution",
        284 => "its layout in separate planes",
        297 => "its page number",
        301 | 318 | 319 => "its white point and primary colours",
        305 => "the name of its software",
        306 => "its date",
        315 | 33432 => "its author and copyright",
        33550 | 33922 | 34264 | 34735..=34737 | 50844 => "its georeferencing",
        34665 | 34853 => "its EXIF and GPS tags",
        42112 => "its GDAL metadata",
        42113 => "its no-data value",
        50838 | 50839 => "its ImageJ metadata",
        code => return Ok(format!("its tag {code}")),
    };
    Ok(known.into())
}

/// Whether the resolution says nothing: it has no unit, and is 1 both ways. Most writers add that one.
fn has_no_resolution(decoder: &mut Decoder) -> bool {
    let is_one = |decoder: &mut Decoder, tag| match decoder.find_tag(tag) {
        Ok(Some(Value::Rational(above, below))) => above == below,
        other => matches!(other, Ok(None)),
    };
    let is_missing = count(decoder, Tag::XResolution) == 0 && count(decoder, Tag::YResolution) == 0;
    is_missing
        || (value(decoder, Tag::ResolutionUnit) == Ok(Some(1))
            && is_one(decoder, Tag::XResolution)
            && is_one(decoder, Tag::YResolution))
}

/// Gives what an image can carry of the tags, and names the others in the inventory. `shape` is the image's
/// [`shape_description`].
pub(super) fn read(decoder: &mut Decoder, inventory: &Inventory, shape: &str) -> Result<Metadata> {
    let tags: Vec<Tag> = decoder.image_ifd().directory().iter().map(|(tag, _)| tag).collect();
    let (mut metadata, mut budget) = (Metadata::default(), inventory.file.len());
    for &tag in &tags {
        // Tags may share their values, so the budget keeps the work in proportion to the file.
        let content = if budget > 0 { bytes(decoder, tag).unwrap_or_default() } else { Vec::new() };
        budget = budget.saturating_sub(content.len());
        let number = |decoder: &mut Decoder| value(decoder, tag).ok().flatten();
        let is_kept = match tag.to_u16() {
            // These lay out and compress the pixels, which a writer does in its own way.
            256..=259 | 262 | 266 | 273 | 277..=279 | 292 | 293 | 317 | 322..=325 => true,
            338 | 339 | 347 | 530 | 532 => true,
            297 => number(decoder) == Some(0),
            254 => number(decoder) == Some(0),
            284 => number(decoder) == Some(1) || value(decoder, Tag::SamplesPerPixel)? <= Some(1),
            32997 | 32998 => number(decoder) == Some(1),
            282 | 283 | 296 => has_no_resolution(decoder),
            274 => match number(decoder) {
                Some(1) => true,
                Some(orientation @ 2..=8) => {
                    metadata.exif = Some(exif_with_orientation(orientation as u8));
                    true
                }
                _ => false,
            },
            _ if content.is_empty() => false,
            270 | 305 => {
                let keyword = if tag == Tag::Software { SOFTWARE } else { DESCRIPTION };
                let text = text(decoder, tag)?;
                let is_carried =
                    is_plain_text(text.as_bytes()) && (tag == Tag::Software || text == shape);
                if is_carried {
                    metadata.png_chunks.push((*b"tEXt", [keyword, text.as_bytes()].concat()));
                }
                is_carried
            }
            _ if tag == XMP => {
                metadata.png_chunks.push(xmp_chunk(&content));
                true
            }
            _ if tag == Tag::IccProfile => {
                metadata.icc_profile = Some(content);
                true
            }
            _ => false,
        };
        if !is_kept {
            inventory.leave_out(meaning(decoder, tag)?);
        }
    }
    if listed_tags(decoder, inventory.file)? != tags.len() as u64 {
        inventory.leave_out("tags that are repeated or of an unknown type");
    }
    Ok(metadata)
}

/// The number of entries in the directory, including those that the crate skips.
fn listed_tags(decoder: &mut Decoder, file: &[u8]) -> Result<u64> {
    let directory = decoder.ifd_pointer().expect("the decoder has read a directory");
    decoder.goto_offset_u64(directory.0).map_err(|cause| error(cause.into()))?;
    let is_big_tiff = file[2..4].contains(&43);
    let count =
        if is_big_tiff { decoder.read_long8() } else { decoder.read_short().map(u64::from) };
    count.map_err(|cause| error(cause.into()))
}
