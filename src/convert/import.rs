//! Reads a file of any format that is in memory.

use super::format::Format;
use super::input::Input;
use super::inventory::LostSamples;
use super::open::{Opened, refusal};
use super::tiff;
use crate::error::{Error, Result};
use crate::image::{Image, Raster, RasterSpec, RowSource};
use crate::limits::Limits;
use std::io::Cursor;

/// Reads an image as it is stored, telling its format by its content.
///
/// A palette image gives its indices and palette, and a 1, 2 or 4-bit image keeps its depth. Float
/// samples, several pages, CMYK and all else that an [`Image`] would misrepresent are refused; [`open`](super::open()) reads
/// those. It also tells what else a file holds, which you should know before you delete the file.
pub fn read(file: &[u8], limits: &Limits) -> Result<Image> {
    let opened = open_quickly(file, limits)?;
    match opened.lost_samples {
        Some(lost @ LostSamples::Cmyk) => Err(refusal(lost)),
        // The file may have been cut short, and this call has no way to give a note.
        _ if opened.lacks_pages => Err(Error::unsupported(
            "the file describes several pages and holds only one; `open` reads that one",
        )),
        _ => into_image(opened),
    }
}

/// Reads a raster as a loader takes it. Unlike [`open`](super::open()), it ignores further samples in the file, and a CMYK JPEG
/// gives RGB, as it does in Pillow.
pub(crate) fn raster_to_load(file: &[u8], limits: &Limits) -> Result<Raster> {
    open_quickly(file, limits)?.into_raster()
}

fn open_quickly<'a>(file: &'a [u8], limits: &Limits) -> Result<Opened<'a>> {
    Opened::new(Input::new(Cursor::new(file))?, false, limits)
}

fn into_image(opened: Opened) -> Result<Image> {
    let is_array = opened.format() == Format::Npy;
    match beyond_an_image(opened.spec()).or(is_array.then(|| "a NumPy array".into())) {
        Some(what) => Err(Error::unsupported(format!(
            "the file has {what}, so it must be read as a raster and not as an image"
        ))),
        None => opened.into_raster()?.into_image(),
    }
}

/// Names what a raster has that an [`Image`] cannot hold, or that would not be understood in one.
fn beyond_an_image(spec: &RasterSpec) -> Option<String> {
    let what = match spec.element {
        _ if spec.pages > 1 => "several pages",
        _ if !spec.overviews.is_empty() => "overviews",
        element if element.is_float() => "float samples",
        element if element.is_signed_integer() => "signed samples",
        element if element.bytes() > 2 => "samples of more than 16 bits",
        _ if spec.bands > 4 => "more than four bands",
        _ => {
            let maximum = spec.metadata.max_sample.filter(|_| spec.metadata.palette.is_none());
            let scaled = maximum.map(|maximum| format!("samples with a maximum of {maximum}"));
            return scaled.or_else(|| Some(unusual_colors(spec)?.into()));
        }
    };
    Some(what.into())
}

/// Names what keeps a raster's bands from being gray or RGB, with or without plain alpha. For the front ends, and not part
/// of the public API.
#[doc(hidden)]
pub fn unusual_colors(spec: &RasterSpec) -> Option<&'static str> {
    tiff::foreign_colors(spec).or(tiff::foreign_bands(spec))
}
