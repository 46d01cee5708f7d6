//! Reading and writing other image formats without changing a sample.
//!
//! What cannot be done without losing samples is refused, with the reason. [`import`] and [`write()`] also
//! name whatever else they leave out.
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
mod inventory;
mod jpeg;
mod png;
mod pnm;
mod qoi;
mod shown;
mod tiff;
mod webp;

use crate::error::{Error, Result};
use crate::image::Image;
use crate::limits::Limits;
use image::ImageFormat;
use inventory::{Inventory, LostSamples};
use std::fmt;
use std::path::Path;

#[cfg(feature = "cli")]
pub(crate) use png::{encoder_for, pack_row};
pub(crate) use shown::{color_type, shown_type, widen};

/// A file format other than L3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// PNG: the one format that holds every [`Image`] with its metadata.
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
            _ if file.is_empty() => Err(Error::corrupt("the file is empty")),
            _ => Err(Error::unsupported(match foreign_format(file) {
                Some(name) => format!("{name} files are not supported"),
                None => "not a PNG, TIFF, WebP, BMP, PNM, QOI or JPEG image".into(),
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

/// An image that was read from another format, and what the file holds beyond it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The samples, and the metadata that an L3 image can carry.
    pub image: Image,
    /// All that will not come back when the image is written out again, a phrase each, such as "its
    /// georeferencing". How the samples were compressed does not count.
    pub left_out: Vec<String>,
    /// Whether the file's compression is lossy, so that its exact pixels take more room than it does.
    pub is_lossy: bool,
}

/// Reads an image that is to take its file's place, and accounts for everything in that file.
///
/// It refuses what [`read`] refuses, and any file with samples beyond its image, such as a JPEG with a
/// second picture.
///
/// ```
/// let imported = l3_codec::convert::import(b"P5 # by hand\n1 1 255\n\x07", &Default::default())?;
/// assert_eq!(imported.left_out, ["the comments in its header"]);
/// # Ok::<(), l3_codec::Error>(())
/// ```
pub fn import(file: &[u8], limits: &Limits) -> Result<Imported> {
    match survey(file, limits)? {
        (_, Some(lost_samples)) => Err(lost_samples),
        (imported, None) => Ok(imported),
    }
}

/// Reads an image as it is stored, telling its format by its content.
///
/// A palette image gives its indices and palette, and a 1, 2 or 4-bit image keeps its depth. Float
/// samples, animation, several pages and CMYK are refused. To learn what else the file holds, as you
/// should before you delete it, call [`import`].
pub fn read(file: &[u8], limits: &Limits) -> Result<Image> {
    match open(file, false, limits)? {
        (_, Some(lost @ LostSamples::Cmyk)) => Err(refusal(lost)),
        (imported, _) => Ok(imported.image),
    }
}

/// Reads an image as a loader takes it: like [`read`], but a CMYK JPEG gives RGB, as it does in Pillow.
pub(crate) fn read_to_load(file: &[u8], limits: &Limits) -> Result<Image> {
    Ok(open(file, false, limits)?.0.image)
}

/// Gives what [`read_to_load`] does with its account, and the reason for which [`import`] refuses it, if any.
pub(crate) fn survey(file: &[u8], limits: &Limits) -> Result<(Imported, Option<Error>)> {
    let (imported, lost_samples) = open(file, true, limits)?;
    Ok((imported, lost_samples.map(refusal)))
}

fn refusal(lost_samples: LostSamples) -> Error {
    would_lose(match lost_samples {
        LostSamples::FurtherImage => "a further image after the first",
        LostSamples::FurtherRows => "more rows of pixels than its header declares",
        LostSamples::Cmyk => "CMYK colour",
    })
}

/// The account is complete only with `is_thorough`, which takes longer.
fn open(
    file: &[u8],
    is_thorough: bool,
    limits: &Limits,
) -> Result<(Imported, Option<LostSamples>)> {
    let (format, inventory) = (Format::from_content(file)?, Inventory::new(file));
    let read = || match format {
        Format::Png => png::read(&inventory, is_thorough, limits),
        Format::Tiff => tiff::read(&inventory, limits),
        Format::Bmp => bmp::read(&inventory, limits),
        Format::Pbm | Format::Pgm | Format::Ppm | Format::Pam | Format::Pnm => {
            pnm::read(&inventory, limits)
        }
        Format::WebP => webp::read(&inventory, limits),
        Format::Qoi => qoi::read(&inventory, limits),
        Format::Jpeg => jpeg::read(&inventory, limits),
    };
    // The decoders are other crates', and some assert on layouts that they did not foresee.
    let image = std::panic::catch_unwind(std::panic::AssertUnwindSafe(read))
        .map_err(|_| Error::unsupported(format!("the {format} decoder cannot read this file")))??;
    // It is counted as an L3 file holds it, so that the file opens under the same limits.
    limits.check_metadata(image.metadata().to_sections().len() as u64)?;
    let imported =
        Imported { image, left_out: inventory.close(format), is_lossy: inventory.is_lossy.get() };
    Ok((imported, inventory.lost_samples.get()))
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

/// Writes an image. Fails if the format cannot hold its colours exactly.
pub fn write(image: &Image, format: Format) -> Result<Written> {
    match format {
        Format::Png => png::write(image),
        _ => export::write(image, format),
    }
}

fn would_lose(what: impl fmt::Display) -> Error {
    Error::unsupported(format!("the file has {what}, which an L3 image cannot hold"))
}
