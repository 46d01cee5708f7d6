//! What untrusted input may make a decoder allocate.

use crate::error::{Error, Result};
use crate::image::{PixelType, RasterSpec, image_bytes};
use std::fmt::Display;

/// What untrusted input may make a decoder allocate. Checked before allocating.
///
/// The limits on an image apply to what a call decodes, so a small crop of a huge image passes them.
///
/// | Limit | Default |
/// |---|---|
/// | The pixels of an image or a page | 2^32, as in 65536 x 65536 |
/// | The decoded bytes of an image, or of all pages and levels | 8 GiB, as in 32768 x 32768 of 16-bit RGBA |
/// | An array's or a tensor's decoded bytes | 16 GiB |
/// | An image's metadata, or an archive's directory | 64 MiB |
///
/// ```
/// use l3_codec::{Backend, Decoder, Limits};
///
/// let uploads = Limits::default().max_pixels(50_000_000).max_metadata_bytes(1 << 20);
/// let decoder = Decoder::new(Backend::Cpu)?.with_limits(uploads);
/// # Ok::<(), l3_codec::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pixels: u64,
    pub(crate) image_bytes: u64,
    pub(crate) array_bytes: u64,
    pub(crate) metadata_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            pixels: 1 << 32,
            image_bytes: 8 << 30,
            array_bytes: 16 << 30,
            metadata_bytes: 64 << 20,
        }
    }
}

impl Limits {
    /// These suit calls that only parse, and so allocate no more than the input's own size.
    pub(crate) const NONE: Self = Self {
        pixels: u64::MAX,
        image_bytes: u64::MAX,
        array_bytes: u64::MAX,
        metadata_bytes: u64::MAX,
    };

    /// Sets the most pixels that one image may have.
    #[must_use]
    pub fn max_pixels(mut self, pixels: u64) -> Self {
        self.pixels = pixels;
        self
    }

    /// Sets the most bytes that one image's decoded pixels may take.
    #[must_use]
    pub fn max_image_bytes(mut self, bytes: u64) -> Self {
        self.image_bytes = bytes;
        self
    }

    /// Sets the most bytes that one decoded array may take, or what is read from an archive to memory. It also bounds
    /// the memory for one of an archive's learned blocks, with its tables.
    #[must_use]
    pub fn max_array_bytes(mut self, bytes: u64) -> Self {
        self.array_bytes = bytes;
        self
    }

    /// Sets the most bytes that one image's metadata, or an archive's directory, may take.
    #[must_use]
    pub fn max_metadata_bytes(mut self, bytes: u64) -> Self {
        self.metadata_bytes = bytes;
        self
    }

    /// The bytes that such an image's pixels take, if it is allowed.
    pub(crate) fn check_image(&self, width: u32, height: u32, pixel: PixelType) -> Result<usize> {
        let bytes = image_bytes(width, height, pixel)?;
        self.check_decoded((width, height), bytes, format_args!("{width}x{height} {pixel}"))?;
        Ok(bytes as usize)
    }

    /// Fails unless such a raster is valid and allowed. The limit on pixels applies to one page, and the limit on
    /// bytes to all pages and levels together.
    pub(crate) fn check_raster(&self, spec: &RasterSpec) -> Result<()> {
        spec.check()?;
        self.check_decoded((spec.width, spec.height), spec.decoded_bytes(), spec)
    }

    /// Fails unless it is allowed to decode this many of a raster's bands, in an area of this size.
    pub(crate) fn check_pixels(
        &self,
        (width, height): (u32, u32),
        bands: usize,
        spec: &RasterSpec,
    ) -> Result<()> {
        let bytes = u64::from(width) * u64::from(height) * (bands * spec.element.bytes()) as u64;
        self.check_decoded(
            (width, height),
            bytes,
            format_args!("{width}x{height} {}", spec.pixel_name()),
        )
    }

    /// Fails unless it is allowed to decode pages of this size, which take `bytes`. `what` describes them.
    pub(crate) fn check_decoded(
        &self,
        (width, height): (u32, u32),
        bytes: u64,
        what: impl Display,
    ) -> Result<()> {
        if u64::from(width) * u64::from(height) > self.pixels {
            return Err(Error::too_large(format!(
                "a {width}x{height} image has more pixels than the limit of {}",
                self.pixels
            )));
        }
        let limit = self.image_bytes.min(usize::MAX as u64);
        if bytes > limit {
            return Err(Error::too_large(format!(
                "a {what} image takes {bytes} bytes; the limit is {limit}"
            )));
        }
        Ok(())
    }

    pub(crate) fn check_array(&self, bytes: u64) -> Result<usize> {
        let limit = self.array_bytes.min(isize::MAX as u64);
        if bytes > limit {
            return Err(Error::too_large(format!(
                "the array takes {bytes} bytes; the limit is {limit}"
            )));
        }
        Ok(bytes as usize)
    }

    pub(crate) fn check_metadata(&self, bytes: u64) -> Result<()> {
        if bytes > self.metadata_bytes {
            return Err(Error::too_large(format!(
                "the metadata takes {bytes} bytes; the limit is {}",
                self.metadata_bytes
            )));
        }
        Ok(())
    }
}
