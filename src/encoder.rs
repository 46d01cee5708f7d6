use crate::cpu;
use crate::format::{Error, Header, Image, Mode, Result, dense};

/// How to encode. Every choice is lossless, and every decoder reads all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncodeOptions {
    mode: Mode,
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

    fn header_for(&self, image: &Image) -> Result<Header> {
        let is_paeth = self.mode == Mode::Paeth;
        let (patch_width, patch_height) = match self.mode {
            Mode::Dense => (dense::PATCH_WIDTH as u32, dense::PATCH_HEIGHT as u32),
            Mode::Paeth => (self.patch_size, self.patch_size),
        };
        let header = Header {
            mode: self.mode,
            pixel_type: image.pixel_type(),
            width: image.width(),
            height: image.height(),
            patch_width,
            patch_height,
            subtract_green: is_paeth && self.color_transform && image.pixel_type().channels() >= 3,
            value_count: 0,
        };
        header.check().map_err(Error::invalid)?;
        Ok(header)
    }
}

/// Encodes an image, with its metadata, as the bytes of an `.l3` file.
///
/// The work runs on the current [rayon](https://docs.rs/rayon) pool. The bytes do not depend on
/// the machine or the number of threads.
pub fn encode(image: &Image, options: &EncodeOptions) -> Result<Vec<u8>> {
    cpu::encode(image, &options.header_for(image)?)
}
