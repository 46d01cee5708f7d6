//! Reads an image of any format.

use super::format::{Format, would_lose};
use super::inventory::{Inventory, LostSamples};
use super::{bmp, jpeg, png, pnm, qoi, tiff, webp};
use crate::error::{Error, Result};
use crate::image::Image;
use crate::limits::Limits;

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
