//! What an image file holds.

use crate::image::{Element, Metadata, PixelType, RasterSpec};
use crate::mode::Mode;

/// What a file holds, read without decoding it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// The version of the format that the file is written in; 0 for an `LLL.` file.
    pub version: u8,
    /// How the patches are coded.
    pub mode: Mode,
    /// Width in pixels.
    pub width: u32,
    /// Height in pixels.
    pub height: u32,
    /// Channels and depth. If an [`Image`](crate::Image) cannot hold the file's pixels, it tells only how the
    /// first bands are coded, and `element` and `bands` describe the pixels.
    pub pixel_type: PixelType,
    /// The type of a sample.
    pub element: Element,
    /// Samples in a pixel.
    pub bands: u32,
    /// The number of pages, or of slices of a volume.
    pub pages: u32,
    /// The width and height of each overview, starting with level 1.
    pub overviews: Vec<(u32, u32)>,
    /// The width of a patch in pixels.
    pub patch_width: u32,
    /// The height of a patch in pixels.
    pub patch_height: u32,
    /// Whether red and blue may be coded as differences from green.
    pub color_transform: bool,
    /// Palette, colour space and the like.
    pub metadata: Metadata,
    /// The length of the file in bytes, as its header states it.
    pub coded_bytes: u64,
}

impl Info {
    /// The bytes that the decoded pixels of all pages take, without overviews.
    pub fn decoded_bytes(&self) -> u64 {
        let page = u64::from(self.width) * u64::from(self.height) * u64::from(self.bands);
        page.saturating_mul(u64::from(self.pages) * self.element.bytes() as u64)
    }

    /// Describes the raster that the file holds.
    pub fn spec(&self) -> RasterSpec {
        let mut spec = RasterSpec::new(self.width, self.height, self.bands, self.element);
        if self.element == Element::U8 {
            spec.depth = self.pixel_type.depth();
        }
        spec.pages = self.pages;
        spec.overviews = self.overviews.clone();
        spec.metadata = self.metadata.clone();
        spec
    }
}
