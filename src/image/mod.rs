//! Pixels in host memory, their type, and their metadata.

mod buffer;
mod metadata;
mod pixel;

pub use buffer::Image;
pub(crate) use buffer::{MAX_SIDE, image_bytes};
pub use metadata::Metadata;
pub use pixel::PixelType;
