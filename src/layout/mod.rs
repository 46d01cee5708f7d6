//! Where decoded pixels go, and as what numbers. Every backend follows the same description.

mod assembly;
mod channels;
mod description;
mod resampling;
mod route;
mod selection;
mod shape;
mod tables;
mod view;

pub(crate) use assembly::{Assembly, Conversion};
pub use channels::Channels;
pub use description::Layout;
pub(crate) use resampling::{Axis, Filter, Resampling, Taps, Transform, WEIGHT_BITS};
pub(crate) use route::Route;
pub(crate) use selection::{Selection, Slice};
pub(crate) use shape::{Area, OutputPixel, Shape};
pub(crate) use tables::{Tables, source_channel};
pub use view::View;
pub(crate) use view::VisibleArea;
