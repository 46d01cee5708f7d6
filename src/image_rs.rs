//! L3 for users of the [`image`] crate.
//!
//! ```
//! let picture = image::DynamicImage::new_rgb8(640, 480);
//! let mut file = Vec::new();
//! picture.write_with_encoder(l3_codec::image_rs::L3Encoder::new(&mut file))?;
//!
//! l3_codec::image_rs::register_hooks();
//! assert_eq!(image::load_from_memory(&file)?, picture);
//! # Ok::<(), image::ImageError>(())
//! ```
//!
//! `image` has no palettes and no depths below 8. So, as with its PNG decoder, a palette becomes
//! colours, a transparent colour becomes alpha, and low depths are scaled to 8 bits. To get class
//! labels as they are stored, use [`decode`](crate::decode).

use crate::convert::{color_type, shown_type, widen};
use crate::decoder::{Backend, Decoder, info};
use crate::encoder::encode;
use crate::error::{Error, ErrorKind};
use crate::image::{Image, Metadata, PixelType};
use crate::info::Info;
use crate::magic::FileKind;
use crate::options::EncodeOptions;
use image::error::{DecodingError, EncodingError, ImageFormatHint, LimitError, LimitErrorKind};
use image::error::{UnsupportedError, UnsupportedErrorKind};
use image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageEncoder, ImageError, ImageResult};
use std::io::{Read, Write};

fn hint() -> ImageFormatHint {
    ImageFormatHint::Name("L3".into())
}

fn decoding_error(error: Error) -> ImageError {
    match error.kind() {
        ErrorKind::TooLarge => {
            ImageError::Limits(LimitError::from_kind(LimitErrorKind::InsufficientMemory))
        }
        _ => ImageError::Decoding(DecodingError::new(hint(), error)),
    }
}

/// Lets `image::open`, `image::load_from_memory` and `ImageReader` read L3 files, by their `.l3`
/// extension or their content. Calling it again does nothing.
pub fn register_hooks() {
    let hook: image::hooks::DecodingHook = Box::new(|reader| Ok(Box::new(L3Decoder::new(reader)?)));
    if image::hooks::register_decoding_hook("l3".into(), hook) {
        image::hooks::register_format_detection_hook(
            "l3".into(),
            &const { FileKind::Image.magic() },
            None,
        );
        image::hooks::register_format_detection_hook(
            "l3".into(),
            &const { FileKind::Lll.magic() },
            None,
        );
    }
}

/// An [`ImageDecoder`] that decodes on the CPU's threads.
pub struct L3Decoder {
    file: Vec<u8>,
    info: Info,
}

impl L3Decoder {
    /// Reads the whole file, and checks its header.
    pub fn new(mut reader: impl Read) -> ImageResult<Self> {
        let mut file = Vec::new();
        reader.read_to_end(&mut file)?;
        let info = info(&file).map_err(decoding_error)?;
        Ok(Self { file, info })
    }
}

impl ImageDecoder for L3Decoder {
    fn dimensions(&self) -> (u32, u32) {
        (self.info.width, self.info.height)
    }

    fn color_type(&self) -> image::ColorType {
        color_type(shown_type(self.info.pixel_type, &self.info.metadata))
    }

    fn icc_profile(&mut self) -> ImageResult<Option<Vec<u8>>> {
        Ok(self.info.metadata.icc_profile.clone())
    }

    fn exif_metadata(&mut self) -> ImageResult<Option<Vec<u8>>> {
        Ok(self.info.metadata.exif.clone())
    }

    fn read_image(self, buffer: &mut [u8]) -> ImageResult<()> {
        assert_eq!(buffer.len() as u64, self.total_bytes(), "the buffer must fit the image");
        let shown = shown_type(self.info.pixel_type, &self.info.metadata);
        let decoder = Decoder::new(Backend::Cpu).map_err(decoding_error)?;
        if shown == self.info.pixel_type {
            let stride = buffer.len() / self.info.height as usize;
            decoder.decode_into(&self.file, buffer, stride).map_err(decoding_error)?;
        } else {
            let image = decoder.decode(&self.file).and_then(|image| widen(&image, shown));
            buffer.copy_from_slice(image.map_err(decoding_error)?.pixels());
        }
        Ok(())
    }

    fn read_image_boxed(self: Box<Self>, buffer: &mut [u8]) -> ImageResult<()> {
        (*self).read_image(buffer)
    }
}

/// An [`ImageEncoder`] for 1 to 4 channels of 8 or 16 bits. It carries an ICC profile and EXIF data.
pub struct L3Encoder<W> {
    writer: W,
    options: EncodeOptions,
    metadata: Metadata,
}

impl<W: Write> L3Encoder<W> {
    /// Encodes with the default options.
    pub fn new(writer: W) -> Self {
        Self::with_options(writer, EncodeOptions::default())
    }

    /// Encodes with these options.
    pub fn with_options(writer: W, options: EncodeOptions) -> Self {
        Self { writer, options, metadata: Metadata::default() }
    }
}

fn pixel_type_of(color: ExtendedColorType) -> Option<PixelType> {
    let mut types =
        (1..=4).flat_map(|channels| [8, 16].map(|depth| PixelType::new(channels, depth))).flatten();
    types.find(|&pixel| ExtendedColorType::from(color_type(pixel)) == color)
}

impl<W: Write> ImageEncoder for L3Encoder<W> {
    fn write_image(
        mut self,
        pixels: &[u8],
        width: u32,
        height: u32,
        color: ExtendedColorType,
    ) -> ImageResult<()> {
        let unsupported =
            || UnsupportedError::from_format_and_kind(hint(), UnsupportedErrorKind::Color(color));
        let pixel_type =
            pixel_type_of(color).ok_or_else(|| ImageError::Unsupported(unsupported()))?;
        let file = Image::borrowed(width, height, pixel_type, pixels)
            .and_then(|image| image.with_metadata(self.metadata))
            .and_then(|image| encode(&image, &self.options))
            .map_err(|error| ImageError::Encoding(EncodingError::new(hint(), error)))?;
        self.writer.write_all(&file)?;
        Ok(self.writer.flush()?)
    }

    fn set_icc_profile(&mut self, profile: Vec<u8>) -> Result<(), UnsupportedError> {
        self.metadata.icc_profile = Some(profile);
        Ok(())
    }

    fn set_exif_metadata(&mut self, exif: Vec<u8>) -> Result<(), UnsupportedError> {
        self.metadata.exif = Some(exif);
        Ok(())
    }
}

/// Fails for float samples and for an image with no pixels.
impl TryFrom<&DynamicImage> for Image {
    type Error = Error;

    fn try_from(image: &DynamicImage) -> Result<Self, Error> {
        Self::try_from(image.clone())
    }
}

/// Fails for float samples and for an image with no pixels. 8-bit pixels are not copied.
impl TryFrom<DynamicImage> for Image {
    type Error = Error;

    fn try_from(image: DynamicImage) -> Result<Self, Error> {
        let pixel_type = pixel_type_of(image.color().into())
            .ok_or_else(|| Error::unsupported("an L3 image cannot hold float samples"))?;
        let (width, height, mut pixels) = (image.width(), image.height(), image.into_bytes());
        // An `ImageBuffer` may own more samples than it shows.
        pixels.truncate(width as usize * height as usize * pixel_type.bytes_per_pixel());
        Self::new(width, height, pixel_type, pixels)
    }
}

/// Gives the image as it is shown, and drops its metadata: see [`image_rs`](crate::image_rs).
impl From<Image> for DynamicImage {
    fn from(image: Image) -> Self {
        use image::ImageBuffer as Buffer;
        let (width, height) = (image.width(), image.height());
        let shown = shown_type(image.pixel_type(), image.metadata());
        let image = if shown == image.pixel_type() {
            image
        } else {
            widen(&image, shown).expect("the same sides")
        };
        let bytes = image.into_pixels();
        let wide = || bytemuck::pod_collect_to_vec(&bytes);
        match (shown.channels(), shown.depth()) {
            (1, 8) => Buffer::from_raw(width, height, bytes).map(Self::ImageLuma8),
            (2, 8) => Buffer::from_raw(width, height, bytes).map(Self::ImageLumaA8),
            (3, 8) => Buffer::from_raw(width, height, bytes).map(Self::ImageRgb8),
            (4, 8) => Buffer::from_raw(width, height, bytes).map(Self::ImageRgba8),
            (1, _) => Buffer::from_raw(width, height, wide()).map(Self::ImageLuma16),
            (2, _) => Buffer::from_raw(width, height, wide()).map(Self::ImageLumaA16),
            (3, _) => Buffer::from_raw(width, height, wide()).map(Self::ImageRgb16),
            _ => Buffer::from_raw(width, height, wide()).map(Self::ImageRgba16),
        }
        .expect("an image has all of its pixels")
    }
}
