//! Encoding images that are on the GPU.

pub(crate) mod bands;
pub(crate) mod frame;
pub(crate) mod pending;
