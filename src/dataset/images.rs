//! Decodes a dataset's images, whatever their format, for both packing and loading.

use crate::convert::{self, Format};
use crate::decoder::{Backend, Decoder};
use crate::error::{Error, Result};
use crate::image::Raster;
use crate::layout::View;
use crate::limits::Limits;
use crate::magic::is_l3;

/// Tells the format of a file that should be an image. A file in no known format counts as damaged.
pub(super) fn format_of(file: &[u8]) -> Result<Format> {
    Format::from_content(file).map_err(|error| match convert::foreign_format(file) {
        Some(_) => error,
        None => Error::corrupt(error),
    })
}

/// Decodes all pages and overviews of a file that should be an image, in any format, as a loader would give them.
pub(super) fn load_raster(file: &[u8], limits: &Limits) -> Result<Raster> {
    if is_l3(file) {
        return cpu_decoder(limits)?.decode_raster(View::new(file));
    }
    format_of(file).and_then(|_| convert::raster_to_load(file, limits))
}

pub(super) fn cpu_decoder(limits: &Limits) -> Result<Decoder> {
    Ok(Decoder::new(Backend::Cpu)?.with_limits(*limits))
}
