//! What the vectorised codecs share. Each is written once, over `fearless_simd`'s portable vectors.

pub(crate) mod depth;
mod level;
pub(crate) mod pixels;

pub(crate) use level::{Level, on_level};
