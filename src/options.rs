//! What an image encoder is asked for.

use crate::mode::Mode;

/// How to encode. Every choice keeps every sample.
///
/// ```
/// use l3_codec::{EncodeOptions, Image, Mode, PixelType};
///
/// let image = Image::new(64, 64, PixelType::GRAY16, vec![1; 64 * 64 * 2])?;
/// let file = l3_codec::encode(&image, &EncodeOptions::default().mode(Mode::Paeth).patch_size(64))?;
/// let info = l3_codec::info(&file)?;
/// assert_eq!((info.mode, info.patch_width), (Mode::Paeth, 64));
/// # Ok::<(), l3_codec::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncodeOptions {
    pub(crate) mode: Mode,
    pub(crate) patch_size: u32,
    pub(crate) color_transform: bool,
    pub(crate) overviews: Option<Downsampling>,
}

/// How a pixel of an overview is made from the 2x2 pixels under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Downsampling {
    /// Their mean, band by band, rounded to the nearest. NaNs are left out of it. Palette images, whose indices
    /// have no mean, are downsampled as with `Nearest`.
    Mean,
    /// The top left one. It suits labels, and data that marks gaps with a special number.
    Nearest,
}

impl Default for EncodeOptions {
    fn default() -> Self {
        Self { mode: Mode::default(), patch_size: 32, color_transform: true, overviews: None }
    }
}

impl EncodeOptions {
    /// Sets how patches are coded: [`Mode::Dense`] by default.
    #[must_use]
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Sets the side of a [`Mode::Paeth`] patch: 32 (the default), 64 or 128.
    #[must_use]
    pub fn patch_size(mut self, side: u32) -> Self {
        self.patch_size = side;
        self
    }

    /// Sets whether [`Mode::Paeth`] codes red and blue as differences from green. On by default.
    #[must_use]
    pub fn color_transform(mut self, enabled: bool) -> Self {
        self.color_transform = enabled;
        self
    }

    /// Adds overviews down to 1x1, which make a file about a third larger. Each has half the width and height of
    /// the level before it, rounded down, as a texture's mip levels do.
    ///
    /// Overviews that a raster brings with it are always stored, and the added ones go on from the smallest.
    #[must_use]
    pub fn overviews(mut self, downsampling: Downsampling) -> Self {
        self.overviews = Some(downsampling);
        self
    }
}
