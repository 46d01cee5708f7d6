//! The tests that name wgpu's types. They are compiled once for each version of it.

mod batches;
mod device;
mod encoding;
mod recording;
mod textures;

use super::{TEXTURE, api};
