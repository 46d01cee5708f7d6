//! An image's metadata as the sections that a file holds it in.

use crate::bytes::word_at;
use crate::error::{Error, Result};
use crate::image::{ExrAttribute, Metadata, PixelType, TiffTag};

/// This stands in place of a page's number for a TIFF tag that every page has.
const EVERY_PAGE: u32 = u32::MAX;

impl Metadata {
    /// The metadata sections of a file: a whole number of words.
    pub(crate) fn to_sections(&self) -> Vec<u8> {
        let mut sections = Vec::new();
        let mut put = |tag: &[u8; 4], content: Option<&[u8]>| {
            let Some(content) = content else { return };
            sections.extend(tag);
            // A length past 32 bits fails the writer's check on the total.
            sections.extend((content.len() as u32).to_le_bytes());
            sections.extend(content);
            sections.resize(sections.len().next_multiple_of(4), 0);
        };
        let key: Option<Vec<u8>> = (self.transparent_color.as_ref())
            .map(|color| color.iter().flat_map(|sample| sample.to_le_bytes()).collect());
        put(b"PLTE", self.palette.as_ref().map(|palette| palette.as_flattened()));
        put(b"alph", self.palette_alpha.as_deref());
        put(b"tkey", key.as_deref());
        put(b"iccp", self.icc_profile.as_deref());
        put(b"gama", self.gamma.map(u32::to_le_bytes).as_ref().map(|bytes| &bytes[..]));
        put(b"srgb", self.srgb_intent.as_ref().map(std::slice::from_ref));
        put(b"exif", self.exif.as_deref());
        for (name, content) in &self.png_chunks {
            put(b"pngc", Some(&[name, &content[..]].concat()));
        }
        put(b"maxv", self.max_sample.map(u32::to_le_bytes).as_ref().map(|bytes| &bytes[..]));
        put(b"tifb", self.tiff_is_big_endian.then_some(&[]));
        for TiffTag { page, number, field_type, values } in &self.tiff_tags {
            let page = page.unwrap_or(EVERY_PAGE).to_le_bytes();
            let parts = [&page[..], &number.to_le_bytes(), &field_type.to_le_bytes(), values];
            put(b"tift", Some(&parts.concat()));
        }
        for ExrAttribute { page, name, type_name, value } in &self.exr_attributes {
            let parts = [&page.to_le_bytes()[..], name, &[0], type_name, &[0], value];
            put(b"exra", Some(&parts.concat()));
        }
        sections
    }

    pub(super) fn from_sections(mut sections: &[u8], pixel: Option<PixelType>) -> Result<Self> {
        let cut_short = || Error::corrupt("a metadata section is cut short");
        let mut metadata = Self::default();
        while !sections.is_empty() {
            let (head, rest) = sections.split_at_checked(8).ok_or_else(cut_short)?;
            let content = rest.get(..word_at(head, 4) as usize).ok_or_else(cut_short)?;
            metadata.read_section(&head[..4], content)?;
            sections = rest.get(content.len().next_multiple_of(4)..).ok_or_else(cut_short)?;
        }
        metadata.check(pixel).map_err(Error::corrupt)?;
        Ok(metadata)
    }

    fn read_section(&mut self, tag: &[u8], content: &[u8]) -> Result<()> {
        fn set_once<T>(field: &mut Option<T>, value: Option<T>) -> bool {
            value.is_some_and(|value| field.replace(value).is_none())
        }
        fn whole_chunks<const N: usize>(bytes: &[u8]) -> Option<Vec<[u8; N]>> {
            bytes.len().is_multiple_of(N).then(|| bytes.as_chunks().0.to_vec())
        }
        let name = tag.escape_ascii();
        let is_valid = match tag {
            b"PLTE" => set_once(&mut self.palette, whole_chunks(content)),
            b"alph" => set_once(&mut self.palette_alpha, Some(content.to_vec())),
            b"tkey" => set_once(
                &mut self.transparent_color,
                whole_chunks(content).map(|key| key.into_iter().map(u16::from_le_bytes).collect()),
            ),
            b"iccp" => set_once(&mut self.icc_profile, Some(content.to_vec())),
            b"gama" => set_once(&mut self.gamma, content.try_into().ok().map(u32::from_le_bytes)),
            b"srgb" => set_once(&mut self.srgb_intent, (content.len() == 1).then(|| content[0])),
            b"exif" => set_once(&mut self.exif, Some(content.to_vec())),
            b"pngc" => {
                let chunk = content.split_first_chunk();
                self.png_chunks.extend(chunk.map(|(name, content)| (*name, content.to_vec())));
                chunk.is_some()
            }
            b"maxv" => {
                set_once(&mut self.max_sample, content.try_into().ok().map(u32::from_le_bytes))
            }
            b"tifb" => content.is_empty() && !std::mem::replace(&mut self.tiff_is_big_endian, true),
            b"tift" => tiff_tag(content).map(|tag| self.tiff_tags.push(tag)).is_some(),
            b"exra" => {
                exr_attribute(content).map(|found| self.exr_attributes.push(found)).is_some()
            }
            _ if tag[0].is_ascii_lowercase() => true,
            _ => {
                return Err(Error::unsupported(format!(
                    "the required section `{name}` is unknown to this version of l3-codec"
                )));
            }
        };
        if !is_valid {
            return Err(Error::corrupt(format!("the section `{name}` is malformed or repeated")));
        }
        Ok(())
    }
}

fn tiff_tag(content: &[u8]) -> Option<TiffTag> {
    let (head, values) = content.split_at_checked(8)?;
    let (page, kind) = (word_at(head, 0), word_at(head, 4));
    let tag = TiffTag::new(kind as u16, (kind >> 16) as u16, values.to_vec());
    Some(TiffTag { page: (page != EVERY_PAGE).then_some(page), ..tag })
}

fn exr_attribute(content: &[u8]) -> Option<ExrAttribute> {
    let (page, rest) = content.split_first_chunk()?;
    let mut parts = rest.splitn(3, |&byte| byte == 0).map(<[u8]>::to_vec);
    let (name, type_name, value) = (parts.next()?, parts.next()?, parts.next()?);
    Some(ExrAttribute { page: u32::from_le_bytes(*page), name, type_name, value })
}
