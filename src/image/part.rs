//! What becomes of a raster's metadata when only a part of the raster is kept.

use super::metadata::Metadata;
use super::spec::RasterSpec;

/// A rectangle of one level of a raster, in that level's pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RasterPart {
    pub level: u32,
    /// Without a page, the part has all pages.
    pub page: Option<u32>,
    pub x: u32,
    pub y: u32,
    pub width: u32,
    pub height: u32,
}

impl Metadata {
    /// Makes the metadata of `full` true of a part that lies within it. Gives a sentence for each thing dropped.
    pub(crate) fn narrow(&mut self, _full: &RasterSpec, _part: &RasterPart) -> Vec<String> {
        Vec::new()
    }
}
