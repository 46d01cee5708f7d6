//! Encodes an image on the CPU.

use crate::codec::lll;
use crate::codec::simd::Level;
use crate::container::Header;
use crate::cpu;
use crate::error::Result;
use crate::image::Image;
use crate::mode::Mode;
use crate::options::EncodeOptions;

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
        &Header::new(options, image.width(), image.height(), image.pixel_type())?,
    )
}
