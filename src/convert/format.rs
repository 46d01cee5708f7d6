//! The other image formats, and how a file's name or content tells them apart.

use crate::error::{Error, Result};
use image::ImageFormat;
use std::fmt;
use std::path::Path;

/// A file's first bytes, up to this many, tell its format. They also hold the usual header of a `.npy` file.
pub(crate) const HEAD_BYTES: u64 = 256;

/// A file format other than L3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// PNG: the one format that holds every [`Image`](crate::Image) with its metadata.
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
    /// OpenEXR.
    Exr,
    /// The portable float map.
    Pfm,
    /// A NumPy array of two to four dimensions.
    Npy,
    /// GIF: read only.
    Gif,
}

impl Format {
    /// The format that a path's extension names, in either case.
    pub fn from_path(path: impl AsRef<Path>) -> Option<Self> {
        Some(match path.as_ref().extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "png" | "apng" => Self::Png,
            "tif" | "tiff" | "btf" | "tf8" => Self::Tiff,
            "webp" => Self::WebP,
            "bmp" => Self::Bmp,
            "pbm" => Self::Pbm,
            "pgm" => Self::Pgm,
            "ppm" => Self::Ppm,
            "pam" => Self::Pam,
            "pnm" => Self::Pnm,
            "qoi" => Self::Qoi,
            "jpg" | "jpeg" | "jfif" => Self::Jpeg,
            "exr" => Self::Exr,
            "pfm" => Self::Pfm,
            "npy" => Self::Npy,
            "gif" => Self::Gif,
            _ => return None,
        })
    }

    /// The format that a file's first bytes announce. Every Netpbm format gives [`Self::Pnm`].
    pub fn from_content(file: &[u8]) -> Result<Self> {
        // BigTIFF, which `image` reads but does not recognise.
        if file.starts_with(b"II+\0") || file.starts_with(b"MM\0+") {
            return Ok(Self::Tiff);
        }
        if file.starts_with(crate::magic::NPY_MAGIC) {
            return Ok(Self::Npy);
        }
        if matches!(file, [b'P', b'f' | b'F', space, ..] if space.is_ascii_whitespace()) {
            return Ok(Self::Pfm);
        }
        match image::guess_format(file) {
            Ok(ImageFormat::Png) => Ok(Self::Png),
            Ok(ImageFormat::Tiff) => Ok(Self::Tiff),
            Ok(ImageFormat::WebP) => Ok(Self::WebP),
            Ok(ImageFormat::Bmp) => Ok(Self::Bmp),
            Ok(ImageFormat::Pnm) => Ok(Self::Pnm),
            Ok(ImageFormat::Qoi) => Ok(Self::Qoi),
            Ok(ImageFormat::Jpeg) => Ok(Self::Jpeg),
            Ok(ImageFormat::OpenExr) => Ok(Self::Exr),
            Ok(ImageFormat::Gif) => Ok(Self::Gif),
            _ if file.is_empty() => Err(Error::corrupt("the file is empty")),
            _ => Err(Error::unsupported(match foreign_format(file) {
                Some(name) => {
                    format!("{name} files are not supported; convert it to PNG, TIFF or OpenEXR")
                }
                None => {
                    "not a PNG, TIFF, OpenEXR, WebP, BMP, PNM, PFM, QOI, GIF, JPEG or .npy image"
                        .into()
                }
            })),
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

/// Names the image format that a file starts as, for one that this module does not read.
pub(crate) fn foreign_format(file: &[u8]) -> Option<String> {
    if let Ok(format) = image::guess_format(file) {
        return Some(format!("{format:?}").to_uppercase());
    }
    let kind = infer::get(file).filter(|kind| kind.matcher_type() == infer::MatcherType::Image)?;
    Some(kind.extension().to_uppercase())
}

/// A file in another format.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Written {
    /// The file's bytes.
    pub bytes: Vec<u8>,
    /// What the format could not hold as it was, a line each: a palette that became colours, or
    /// metadata that was left out. PNG leaves out only chunks that are not safe to copy.
    pub notes: Vec<String>,
}

/// Refuses a file because importing it would lose `what`.
pub(super) fn would_lose(what: impl fmt::Display) -> Error {
    Error::unsupported(format!("the file has {what}, which an L3 image cannot hold"))
}
