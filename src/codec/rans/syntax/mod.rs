//! Coded arrays: parse, validate, write. See `docs/tensor-format.md`.
//!
//! An array is cut into blocks, and a block's 16-byte vectors are dealt in turn to its streams.

mod block;
mod coded;
mod dtype;
mod model;

pub(crate) use block::{Block, write_block};
pub use coded::{ArrayInfo, max_coded_bytes};
pub(crate) use coded::{CodedArray, HEADER_WORDS, assemble};
pub use dtype::DType;
pub(crate) use dtype::{Parts, join, split};
pub(crate) use model::{COUNT_BITS, Coding, Counts, Model, SPARSE_FROM, Span};

pub(crate) const VECTOR_BYTES: usize = 16;
pub(crate) const STREAMS: usize = 8;
pub(crate) const STREAM_ELEMENTS: usize = 1024;
pub(crate) const BLOCK_ELEMENTS: usize = STREAMS * STREAM_ELEMENTS;

/// A symbol's probability is its share of 2^11 slots.
pub(crate) const SLOT_BITS: u32 = 11;
pub(crate) const SLOTS: u32 = 1 << SLOT_BITS;
/// A stream's state is never less, and ends as exactly this.
pub(crate) const LEAST_STATE: u32 = 1 << 16;

/// The symbol of +0 in the sparse coding. That of -0 follows it.
pub(crate) const ZERO: usize = 256;
pub(crate) const SYMBOLS: usize = ZERO + 2;
