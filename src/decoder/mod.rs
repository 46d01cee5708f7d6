//! Decodes to host memory, on any backend.

mod arrays;
mod backend;
mod blocks;
#[cfg(feature = "wgpu-31-bare")]
mod fallback;
mod images;
mod rasters;
mod views;

pub use backend::{Backend, Decoder};
pub use images::{decode, info, info_from_header};
pub use rasters::{DecodedRows, decode_raster};
