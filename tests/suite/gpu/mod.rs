//! The tests that name wgpu's types. They are compiled once for each version of it.

mod arrays;
mod batches;
mod debug;
mod deltas;
mod device;
mod encoding;
mod failures;
#[cfg(feature = "dataset")]
mod loading;
mod rasters;
mod recording;
#[cfg(feature = "archive")]
mod rounds;
mod textures;

use super::{TEXTURE, api};
