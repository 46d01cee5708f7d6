//! The vectorised `learned` codec, which runs the network for 16 pixels at once.
//!
//! Nothing here that touches a vector is a closure, because the compiler may leave a closure out of line, where it
//! lacks the CPU's features.

mod decode;
mod encode;
mod layer;
mod mixture;
mod predict;

pub(super) use decode::decode_row;
pub(super) use encode::encode_row;
pub(super) use predict::Matrices;

const LANES: usize = 16;
