//! The scalar `dense` coder, which every faster one must equal.

mod predicted;
mod row;

pub(super) use row::{decode_row, encode_row};
