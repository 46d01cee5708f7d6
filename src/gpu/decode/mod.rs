//! Decoding images: to the application's buffers and textures, to new buffers, and to host memory.

pub(crate) mod buffers;
pub(crate) mod host;
mod launch;
pub(crate) mod precompile;
pub(crate) mod record;
#[cfg(feature = "dataset")]
pub(crate) mod resample;
pub(crate) mod resident;
pub(crate) mod target;
pub(crate) mod upload;
