//! Tells which of a dataset's files are images, and decodes them, for both packing and loading.

use crate::convert::{self, Format};
use crate::decoder::{Backend, Decoder};
use crate::error::{Error, Result};
use crate::files;
use crate::image::Raster;
use crate::layout::View;
use crate::limits::Limits;
use crate::magic::{NPY_MAGIC, is_l3};
use std::path::Path;

/// The name of the only field, if no patterns are given.
pub(super) const DEFAULT_FIELD: &str = "image";

/// Whether a field's file with these first bytes is surely an image. A NumPy array is one only in the default field.
/// Elsewhere it is a label or an embedding, which programs expect to get as its bytes.
pub(super) fn starts_as_image(field: &str, head: &[u8]) -> bool {
    is_l3(head)
        || (files::is_other_image(head) && (field == DEFAULT_FIELD || !head.starts_with(NPY_MAGIC)))
}

/// Whether a field's file is named as an image that can be read, or else starts as one.
pub(super) fn is_image(field: &str, path: &Path) -> bool {
    files::is_named_as_image(path) || starts_as_image(field, &files::head(path))
}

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
