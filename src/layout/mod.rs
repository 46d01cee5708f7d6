//! Where decoded pixels go, and as what numbers. Every backend follows the same description.

mod channels;
mod description;
mod mapping;
mod shape;
mod tables;
mod view;

pub use channels::Channels;
pub use description::Layout;
pub(crate) use mapping::Mapping;
pub(crate) use shape::{Area, OutputPixel, Shape};
pub(crate) use tables::{Tables, source_channel};
pub use view::View;
pub(crate) use view::VisibleArea;
