use super::{Error, Header, Method, Mode, PixelType, Result, dense};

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
    patch_size: u32,
    color_transform: bool,
}

impl Default for EncodeOptions {
    fn default() -> Self {
        Self { mode: Mode::default(), patch_size: 32, color_transform: true }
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

    /// For a mode other than [`Mode::Lll`].
    pub(crate) fn header_for(
        &self,
        width: u32,
        height: u32,
        pixel_type: PixelType,
    ) -> Result<Header> {
        let is_paeth = self.mode == Mode::Paeth;
        let (method, patch_width, patch_height) = match is_paeth {
            true => (Method::Paeth, self.patch_size, self.patch_size),
            false => (Method::Dense, dense::PATCH_WIDTH as u32, dense::PATCH_HEIGHT as u32),
        };
        let subtract_green = is_paeth && self.color_transform && pixel_type.channels() >= 3;
        let header = Header {
            method,
            pixel_type,
            width,
            height,
            patch_width,
            patch_height,
            subtract_green,
            value_count: 0,
        };
        header.check().map_err(Error::invalid)?;
        Ok(header)
    }
}
