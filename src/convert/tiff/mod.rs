//! TIFF, through the `tiff` crate.

mod directory;
mod pixels;
mod read;
mod tags;
mod write;

pub(super) use read::read;
pub(super) use write::write;
