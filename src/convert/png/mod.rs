//! PNG, through the `png` crate, since `image` would expand palettes and low depths.

mod chunks;
mod read;
mod write;

pub(super) use read::open;
#[cfg(feature = "cli")]
pub(crate) use write::encoder_for;
pub(crate) use write::pack_row;
pub(super) use write::write;
