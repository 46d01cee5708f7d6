//! Encoding images that are on the GPU.

pub(crate) mod frame;
pub(crate) mod paeth;
