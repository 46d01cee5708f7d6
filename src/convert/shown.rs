//! An image's colours, for formats and libraries that lack palettes, colour keys or low depths.

use crate::error::Result;
use crate::image::{Image, Metadata, PixelType};
use image::ColorType;

/// The depth must be 8 or 16.
pub(crate) fn color_type(pixel: PixelType) -> ColorType {
    use ColorType::*;
    [[L8, La8, Rgb8, Rgba8], [L16, La16, Rgb16, Rgba16]][pixel.bytes_per_sample() - 1]
        [usize::from(pixel.channels()) - 1]
}

/// The narrowest type of 8 or 16 bits that shows such an image with no help from its metadata.
pub(crate) fn shown_type(stored: PixelType, metadata: &Metadata) -> PixelType {
    let channels = if metadata.palette.is_some() { 3 } else { stored.channels() };
    let gains_alpha = metadata.palette_alpha.is_some() || metadata.transparent_color.is_some();
    PixelType::new(channels + u8::from(gains_alpha), stored.depth().max(8)).expect("a valid type")
}

/// The same colours with more channels, or in 8 bits instead of fewer.
pub(crate) fn widen(image: &Image, target: PixelType) -> Result<Image> {
    let (source, metadata) = (image.pixel_type(), image.metadata());
    let size = source.bytes_per_sample();
    let scale = (target.max_sample() / source.max_sample()) as u8;
    let copies = if source.channels() < 3 && target.channels() >= 3 { 3 } else { 1 };
    let color_bytes = if source.channels() < 3 { size } else { 3 * size };
    let count = image.pixels().len() / source.bytes_per_pixel();
    let mut pixels = Vec::new();
    crate::memory::reserve(&mut pixels, count.saturating_mul(target.bytes_per_pixel()))?;
    for pixel in image.pixels().chunks(source.bytes_per_pixel()) {
        let start = pixels.len();
        if let Some(palette) = &metadata.palette {
            let index = usize::from(pixel[0]);
            pixels.extend(palette.get(index).unwrap_or(&[0; 3]));
            pixels.extend(metadata.palette_alpha.as_ref().and_then(|alpha| alpha.get(index)));
        } else {
            let (color, alpha) = pixel.split_at(color_bytes);
            (0..copies).for_each(|_| pixels.extend(color.iter().map(|byte| byte * scale)));
            pixels.extend(alpha);
        }
        let samples = pixel
            .chunks(size)
            .map(|bytes| bytes.iter().rfold(0, |sample, &byte| sample << 8 | u16::from(byte)));
        let is_key =
            metadata.transparent_color.as_ref().is_some_and(|key| samples.eq(key.iter().copied()));
        // This alpha is used if the source has none.
        pixels.resize(start + target.bytes_per_pixel(), if is_key { 0 } else { 255 });
    }
    Image::new(image.width(), image.height(), target, pixels)
}
