//! What an image file holds.

use crate::image::{Metadata, PixelType};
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
    /// Channels and depth.
    pub pixel_type: PixelType,
    /// The width of a patch in pixels.
    pub patch_width: u32,
    /// The height of a patch in pixels.
    pub patch_height: u32,
    /// Whether red and blue may be coded as differences from green.
    pub color_transform: bool,
    /// Palette, colour space and the like.
    pub metadata: Metadata,
}

impl Info {
    /// The bytes that the decoded pixels take.
    pub fn decoded_bytes(&self) -> u64 {
        u64::from(self.width) * u64::from(self.height) * self.pixel_type.bytes_per_pixel() as u64
    }
}
