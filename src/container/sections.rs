//! An image's metadata as the sections that a file holds it in.

use crate::bytes::word_at;
use crate::error::{Error, Result};
use crate::image::{Metadata, PixelType};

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
