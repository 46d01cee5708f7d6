//! Encodes images and rasters that are in host memory.

mod effort;
mod image;
mod learned;
mod overviews;
mod raster;
mod reuse;

pub use self::image::{encode, encode_raster, encode_rows};
pub(crate) use self::image::{encode_on, encode_rows_on};

/// An encoder holds about this many bytes of rows at once. In a version 2 file, they make a strip.
pub(crate) const STRIP_BYTES: u64 = 32 << 20;
