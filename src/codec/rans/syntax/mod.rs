//! What every rANS coder must agree on. docs/tensor-format.md has the specification.
//!
//! An array is cut into blocks, and a block's 16-byte vectors are dealt in turn to its streams.

mod block;
mod coded;
mod constants;
mod element;
mod model;
mod writer;

pub(crate) use block::{Block, write_block};
pub use coded::max_coded_bytes;
pub(crate) use coded::{CodedArray, HEADER_WORDS};
pub(crate) use constants::*;
pub(crate) use element::{Parts, join, split};
pub(crate) use model::{COUNT_BITS, Coding, Counts, Model, SPARSE_FROM, Span};
pub(crate) use writer::ArrayWriter;
