//! Limits on untrusted input.

use pyo3::prelude::*;

/// The attributes of an `l3codec.Limits`.
#[derive(Clone, Copy, FromPyObject)]
pub struct Limits {
    max_pixels: Option<u64>,
    max_image_bytes: Option<u64>,
    max_array_bytes: Option<u64>,
    max_metadata_bytes: Option<u64>,
}

/// Gives the library's default limits, overridden by those that are set.
pub fn limits_of(given: Option<Limits>) -> l3_codec::Limits {
    use l3_codec::Limits as Native;
    let Some(given) = given else { return Native::default() };
    let limits = given.max_pixels.into_iter().fold(Native::default(), Native::max_pixels);
    let limits = given.max_image_bytes.into_iter().fold(limits, Native::max_image_bytes);
    let limits = given.max_array_bytes.into_iter().fold(limits, Native::max_array_bytes);
    given.max_metadata_bytes.into_iter().fold(limits, Native::max_metadata_bytes)
}
