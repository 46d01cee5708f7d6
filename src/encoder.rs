use crate::cpu::{self, Level};
use crate::format::{EncodeOptions, Image, Mode, Result};
use crate::lll;

/// Encodes an image, with its metadata, as the bytes of an `.l3` file.
///
/// The work runs on the current [rayon](https://docs.rs/rayon) pool. The bytes do not depend on
/// the machine or the number of threads.
pub fn encode(image: &Image<impl AsRef<[u8]>>, options: &EncodeOptions) -> Result<Vec<u8>> {
    encode_on(Level::best(), &image.lent(), options)
}

pub(crate) fn encode_on(
    level: Level,
    image: &Image<&[u8]>,
    options: &EncodeOptions,
) -> Result<Vec<u8>> {
    if options.mode == Mode::Lll {
        return lll::encode(image);
    }
    cpu::encode(
        level,
        image,
        &options.header_for(image.width(), image.height(), image.pixel_type())?,
    )
}
