//! The vectorised `dense` coder.

mod decode;
mod emit;
mod encode;
mod expand;
mod paint;
mod rebuild;

pub(super) use decode::decode_row;
pub(super) use encode::encode_row;
