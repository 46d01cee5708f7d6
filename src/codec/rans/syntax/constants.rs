//! The numbers that the format fixes.

pub(crate) const VECTOR_BYTES: usize = 16;
pub(crate) const STREAMS: usize = 8;
pub(crate) const STREAM_ELEMENTS: usize = 1024;
pub(crate) const BLOCK_ELEMENTS: usize = STREAMS * STREAM_ELEMENTS;

/// A symbol's probability is its share of the 2^11 table slots.
pub(crate) const SLOT_BITS: u32 = 11;
pub(crate) const SLOTS: u32 = 1 << SLOT_BITS;
/// A stream's state is never less than this, and it is exactly this when the stream is used up.
pub(crate) const LEAST_STATE: u32 = 1 << 16;

/// The symbol of +0 in the sparse coding. That of -0 follows it.
pub(crate) const ZERO: usize = 256;
pub(crate) const SYMBOLS: usize = ZERO + 2;
