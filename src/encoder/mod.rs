//! Encodes images and rasters on the CPU.

mod effort;
mod image;
mod learned;
mod overviews;
mod raster;
mod reuse;

pub use self::image::{encode, encode_raster, encode_rows};
pub(crate) use self::image::{encode_on, encode_rows_on};
pub(crate) use effort::{DEFAULT_EFFORT, EFFORTS};
pub use reuse::Fit;

/// An encoder holds about this many bytes of rows at once. In a version 2 file, they make a strip.
pub(crate) const STRIP_BYTES: u64 = 32 << 20;
