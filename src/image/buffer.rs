//! An image in host memory.

use super::metadata::Metadata;
use super::pixel::PixelType;
use crate::error::{Error, Result};
use std::fmt;

/// The longest side that the format holds, in pixels.
pub(crate) const MAX_SIDE: u32 = 1 << 20;

/// Pixels in host memory, with their metadata.
///
/// Rows run top to bottom with no padding, and channels are interleaved. [`PixelType`] says how a
/// sample is laid out. It owns its pixels, unless it is [borrowed](Image::borrowed).
#[derive(Clone, PartialEq, Eq)]
pub struct Image<P = Vec<u8>> {
    width: u32,
    height: u32,
    pixel_type: PixelType,
    pixels: P,
    metadata: Metadata,
}

impl Image {
    /// Wraps pixels. Fails if their length is wrong or a sample exceeds the depth.
    pub fn new(width: u32, height: u32, pixel_type: PixelType, pixels: Vec<u8>) -> Result<Self> {
        Self::checked(width, height, pixel_type, pixels)
    }

    /// Gives up the samples without copying them.
    pub fn into_pixels(self) -> Vec<u8> {
        self.pixels
    }
}

impl<'a> Image<&'a [u8]> {
    /// [`Image::new`] for pixels that are to be encoded where they lie.
    pub fn borrowed(
        width: u32,
        height: u32,
        pixel_type: PixelType,
        pixels: &'a [u8],
    ) -> Result<Self> {
        Self::checked(width, height, pixel_type, pixels)
    }
}

impl<P: AsRef<[u8]>> Image<P> {
    fn checked(width: u32, height: u32, pixel_type: PixelType, storage: P) -> Result<Self> {
        let pixels = storage.as_ref();
        let expected = image_bytes(width, height, pixel_type)?;
        if pixels.len() as u64 != expected {
            return Err(Error::invalid(format!(
                "a {width}x{height} {pixel_type} image takes {expected} bytes, not {}",
                pixels.len()
            )));
        }
        check_depth(pixel_type.depth(), pixels)?;
        Ok(Self { width, height, pixel_type, pixels: storage, metadata: Metadata::default() })
    }

    /// Attaches metadata. Fails if it does not suit the pixel type, as a palette does not suit RGB.
    pub fn with_metadata(mut self, metadata: Metadata) -> Result<Self> {
        metadata.check(Some(self.pixel_type)).map_err(Error::invalid)?;
        self.metadata = metadata;
        Ok(self)
    }

    /// Width in pixels.
    pub fn width(&self) -> u32 {
        self.width
    }

    /// Height in pixels.
    pub fn height(&self) -> u32 {
        self.height
    }

    /// Channels and depth.
    pub fn pixel_type(&self) -> PixelType {
        self.pixel_type
    }

    /// The samples as stored: a palette image gives its indices.
    pub fn pixels(&self) -> &[u8] {
        self.pixels.as_ref()
    }

    pub(crate) fn lent(&self) -> Image<&[u8]> {
        let Self { width, height, pixel_type, .. } = *self;
        Image { width, height, pixel_type, pixels: self.pixels(), metadata: self.metadata.clone() }
    }

    /// Palette, colour space and the like. None of it has been applied to the pixels.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl<P> fmt::Debug for Image<P> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Image({}x{} {})", self.width, self.height, self.pixel_type)
    }
}

/// Fails if a sample of a depth below 8 bits has a higher bit set.
pub(crate) fn check_depth(depth: u8, samples: &[u8]) -> Result<()> {
    if depth < 8
        && let Some(&largest) = samples.iter().max()
        && largest >> depth != 0
    {
        return Err(Error::invalid(format!("the sample {largest} does not fit in {depth} bits")));
    }
    Ok(())
}

/// Fails unless the format can hold an image with these sides.
pub(crate) fn check_sides(width: u32, height: u32) -> Result<()> {
    if !(1..=MAX_SIDE).contains(&width) || !(1..=MAX_SIDE).contains(&height) {
        return Err(Error::unsupported(format!(
            "the image is {width}x{height}; each side must be 1 to {MAX_SIDE} pixels"
        )));
    }
    Ok(())
}

/// The bytes that such an image's pixels take, if the format can hold its sides.
pub(crate) fn image_bytes(width: u32, height: u32, pixel: PixelType) -> Result<u64> {
    check_sides(width, height)?;
    Ok(u64::from(width) * u64::from(height) * pixel.bytes_per_pixel() as u64)
}
