//! What an image carries beside its samples.

use super::pixel::PixelType;
use super::tags::{ExrAttribute, TiffTag};

/// What an image carries beside its samples. The codec stores it and never applies it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The RGB colour of each index, which makes a one-channel image a palette image.
    pub palette: Option<Vec<[u8; 3]>>,
    /// The alpha of the palette's first entries; the others are opaque.
    pub palette_alpha: Option<Vec<u8>>,
    /// For gray or RGB, the pixel that stands for "transparent": one sample per channel.
    pub transparent_color: Option<Vec<u16>>,
    /// An ICC profile, uncompressed.
    pub icc_profile: Option<Vec<u8>>,
    /// The encoding gamma times 100,000, as in PNG.
    pub gamma: Option<u32>,
    /// Marks the samples as sRGB and gives the rendering intent, as in PNG.
    pub srgb_intent: Option<u8>,
    /// EXIF data, from its TIFF header on.
    pub exif: Option<Vec<u8>>,
    /// The type and content of each other PNG chunk: text, chromaticities, pixel size and so on.
    pub png_chunks: Vec<([u8; 4], Vec<u8>)>,
    /// The sample that stands for full intensity, if it is not the largest that the depth holds. It is 4095 for a
    /// sensor's 12 bits, which are stored unscaled in 16.
    pub max_sample: Option<u32>,
    /// The tags of a TIFF that no other field holds: georeferencing, OME-XML, the colour model and so on.
    pub tiff_tags: Vec<TiffTag>,
    /// The tags that all of a TIFF's overviews have, and its full size lacks.
    pub(crate) tiff_overview_tags: Vec<TiffTag>,
    /// Whether some of those tags hold bytes whose meaning depends on the TIFF being big-endian.
    pub(crate) tiff_is_big_endian: bool,
    /// The attributes of an OpenEXR file, among them the names of its channels.
    pub exr_attributes: Vec<ExrAttribute>,
}

impl Metadata {
    /// Whether the samples are indices into a palette. Those that `palette` cannot hold stay in TIFF's tag.
    pub(crate) fn is_indexed(&self) -> bool {
        const COLOR_MAP: u16 = 320;
        self.palette.is_some() || self.tiff_tags.iter().any(|tag| tag.number == COLOR_MAP)
    }

    /// Names the colour model that a TIFF's tag states, if the samples would look wrong as gray or RGB.
    pub(crate) fn foreign_color_model(&self) -> Option<&'static str> {
        const PHOTOMETRIC: u16 = 262;
        let tags = self.tiff_tags.iter().filter(|tag| tag.number == PHOTOMETRIC);
        tags.flat_map(TiffTag::integers).find_map(|photometric| match photometric {
            0 | 3 if self.palette.is_some() => None,
            0 => Some("gray in which 0 is white"),
            3 => Some("a palette of over 256 colours, or one for each page"),
            5 => Some("CMYK colour"),
            6 => Some("YCbCr colour"),
            8..=10 => Some("Lab colour"),
            _ => None,
        })
    }

    /// Fails if the samples cannot be given as colours. For the front ends, and not part of the public API.
    #[doc(hidden)]
    pub fn check_colors(&self) -> crate::Result<()> {
        self.foreign_color_model().map_or(Ok(()), |model| {
            Err(crate::Error::invalid(format!(
                "the image has {model}, which cannot be given as gray or RGB; take its samples as they are stored"
            )))
        })
    }

    /// Says what, if anything, does not suit pixels of this type. Those that an image cannot hold have no type.
    pub(crate) fn check(&self, pixel: Option<PixelType>) -> Result<(), String> {
        let channels = pixel.map_or(0, PixelType::channels);
        let entries = self.palette.as_ref().map(Vec::len);
        if entries.is_some() && pixel.is_none_or(|pixel| pixel.bytes_per_pixel() != 1) {
            let kind = pixel.map_or("raster of this type".into(), |pixel| format!("{pixel} image"));
            return Err(format!("a {kind} cannot have a palette"));
        }
        if entries.is_some_and(|entries| !(1..=256).contains(&entries)) {
            return Err("a palette must have 1 to 256 entries".into());
        }
        if self.palette_alpha.as_ref().is_some_and(|alpha| Some(alpha.len()) > entries) {
            return Err("there are more palette alphas than palette entries".into());
        }
        if let Some(color) = &self.transparent_color {
            let has_alpha = channels.is_multiple_of(2);
            if entries.is_some() || has_alpha || color.len() != usize::from(channels) {
                return Err("the transparent colour does not suit the pixel type".into());
            }
        }
        if self.max_sample == Some(0) {
            return Err("the maximum sample must be at least 1".into());
        }
        self.tiff_tags.iter().chain(&self.tiff_overview_tags).try_for_each(TiffTag::check)?;
        self.exr_attributes.iter().try_for_each(ExrAttribute::check)?;
        // Critical chunks would change what the pixels mean. PLTE is only a hint in an RGB file.
        let is_carried = |name: &[u8; 4]| {
            let is_ancillary = name[0].is_ascii_lowercase();
            let is_hint = name == b"PLTE" && channels >= 3;
            name.iter().all(u8::is_ascii_alphabetic) && (is_ancillary || is_hint)
        };
        match self.png_chunks.iter().find(|(name, _)| !is_carried(name)) {
            Some((name, _)) => Err(format!("`{}` is no ancillary PNG chunk", name.escape_ascii())),
            None => Ok(()),
        }
    }
}
