//! Reading and writing other image formats without changing a sample.
//!
//! What cannot be done without loss is refused, with the reason.
//!
//! ```
//! use l3_codec::convert::{self, Format};
//!
//! let image = convert::read(b"P5 2 1 255\n\x07\x09", &Default::default())?;
//! let file = l3_codec::encode(&image, &Default::default())?;
//! let png = convert::write(&l3_codec::decode(&file)?, Format::Png)?.bytes;
//! assert_eq!(convert::read(&png, &Default::default())?.pixels(), [7, 9]);
//! # Ok::<(), l3_codec::Error>(())
//! ```

mod bmp;
mod export;
mod generic;
mod png;
mod pnm;
mod shown;
mod tiff;

use crate::format::{Error, Image, Limits, Result};
use image::ImageFormat;
use std::fmt;
use std::path::Path;

#[cfg(feature = "cli")]
pub(crate) use png::{encoder_for, packed_rows};
pub(crate) use shown::{color_type, shown_type, widen};

/// A file format other than L3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// PNG: the one format that holds every [`Image`] with all of its metadata.
    Png,
    /// TIFF.
    Tiff,
    /// WebP; always written losslessly.
    WebP,
    /// Windows bitmap.
    Bmp,
    /// Netpbm's bilevel format.
    Pbm,
    /// Netpbm's gray format.
    Pgm,
    /// Netpbm's RGB format.
    Ppm,
    /// Netpbm's general format.
    Pam,
    /// Whichever Netpbm format suits the image.
    Pnm,
    /// The Quite OK Image format.
    Qoi,
    /// JPEG: read only, as writing it loses detail.
    Jpeg,
}

impl Format {
    /// The format that a path's extension names, in either case.
    pub fn from_path(path: impl AsRef<Path>) -> Option<Self> {
        Some(match path.as_ref().extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "png" | "apng" => Self::Png,
            "tif" | "tiff" => Self::Tiff,
            "webp" => Self::WebP,
            "bmp" => Self::Bmp,
            "pbm" => Self::Pbm,
            "pgm" => Self::Pgm,
            "ppm" => Self::Ppm,
            "pam" => Self::Pam,
            "pnm" => Self::Pnm,
            "qoi" => Self::Qoi,
            "jpg" | "jpeg" | "jfif" => Self::Jpeg,
            _ => return None,
        })
    }

    /// The format that a file's first bytes announce. Every Netpbm format gives [`Self::Pnm`].
    pub fn from_content(file: &[u8]) -> Result<Self> {
        // BigTIFF, which `image` reads but does not recognise.
        if file.starts_with(b"II+\0") || file.starts_with(b"MM\0+") {
            return Ok(Self::Tiff);
        }
        match image::guess_format(file) {
            Ok(ImageFormat::Png) => Ok(Self::Png),
            Ok(ImageFormat::Tiff) => Ok(Self::Tiff),
            Ok(ImageFormat::WebP) => Ok(Self::WebP),
            Ok(ImageFormat::Bmp) => Ok(Self::Bmp),
            Ok(ImageFormat::Pnm) => Ok(Self::Pnm),
            Ok(ImageFormat::Qoi) => Ok(Self::Qoi),
            Ok(ImageFormat::Jpeg) => Ok(Self::Jpeg),
            Ok(ImageFormat::Hdr | ImageFormat::OpenExr) => Err(would_lose("float samples")),
            Ok(other) => Err(Error::unsupported(format!(
                "{} files are not supported",
                format!("{other:?}").to_uppercase()
            ))),
            Err(_) if file.is_empty() => Err(Error::corrupt("the file is empty")),
            Err(_) => Err(Error::unsupported("not a PNG, TIFF, WebP, BMP, PNM, QOI or JPEG image")),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WebP => formatter.pad("WebP"),
            other => formatter.pad(&format!("{other:?}").to_uppercase()),
        }
    }
}

/// Reads an image as it is stored, telling its format by its content.
///
/// A palette image gives its indices and palette, and a 1, 2 or 4-bit image keeps its depth. Float
/// samples, animation, several pages and CMYK are refused.
pub fn read(file: &[u8], limits: &Limits) -> Result<Image> {
    let format = Format::from_content(file)?;
    // The decoders are other crates', and some assert on layouts that they did not foresee.
    let image = std::panic::catch_unwind(|| read_as(format, file, limits))
        .map_err(|_| Error::unsupported(format!("the {format} decoder cannot read this file")))??;
    // Counted as an L3 file holds it, so that the file opens under the same limits.
    limits.check_metadata(image.metadata().to_sections().len() as u64)?;
    Ok(image)
}

fn read_as(format: Format, file: &[u8], limits: &Limits) -> Result<Image> {
    let reader = std::io::Cursor::new(file);
    match format {
        Format::Png => png::read(file, limits),
        Format::Tiff => tiff::read(file, limits),
        Format::Bmp => bmp::read(file, limits),
        Format::Pbm | Format::Pgm | Format::Ppm | Format::Pam | Format::Pnm => {
            pnm::read(file, limits)
        }
        Format::WebP => {
            let decoder = image::codecs::webp::WebPDecoder::new(reader).map_err(generic::error)?;
            if decoder.has_animation() {
                return Err(would_lose("animation"));
            }
            generic::read(decoder, limits)
        }
        Format::Qoi => generic::read(
            image::codecs::qoi::QoiDecoder::new(reader).map_err(generic::error)?,
            limits,
        ),
        Format::Jpeg => generic::read_jpeg(file, limits),
    }
}

/// A file in another format.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Written {
    /// The file's bytes.
    pub bytes: Vec<u8>,
    /// What the format could not hold as it was, a line each: a palette that became colours, or
    /// metadata that was left out. Always empty for PNG.
    pub notes: Vec<String>,
}

/// Writes an image. Fails if the format cannot hold its colours exactly.
pub fn write(image: &Image, format: Format) -> Result<Written> {
    match format {
        Format::Png => Ok(Written { bytes: png::write(image)?, notes: Vec::new() }),
        _ => export::write(image, format),
    }
}

fn would_lose(what: impl fmt::Display) -> Error {
    Error::unsupported(format!("the file has {what}, which an L3 image cannot hold"))
}
