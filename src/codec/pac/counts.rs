//! The table of counts. A *slot* has the counts of the 16 nibbles that have followed one context.

use super::contexts::{index_of, mix};
use super::matches::{MATCHES, Match};
use super::syntax::Shape;

/// The table is cut into this many regions, which threads can write side by side.
pub(crate) const REGIONS: usize = 4;
/// A slot's counts are halved before one would pass this.
pub(crate) const MAX_COUNT: u8 = 127;

/// A nibble is not counted if the first match has guessed it, and is at least this long. Counting a copy again would
/// only drown what its contexts have seen elsewhere.
pub(crate) const COPY_LENGTH: u32 = 16;

#[inline(always)]
pub(crate) fn is_copied(
    matches: &[Match; MATCHES],
    guesses: [Option<usize>; MATCHES],
    nibble: usize,
) -> bool {
    matches[0].length >= COPY_LENGTH && guesses[0] == Some(nibble)
}

/// Gives the slot that a context tries first, and its tag. The other slot that it may have differs in the lowest bit.
///
/// `high` is the high nibble, if the slot is for the low one.
#[inline(always)]
pub(crate) fn locate(shape: &Shape, context: usize, hash: u32, high: Option<usize>) -> (u32, u16) {
    let (hash, bits) = (mix(hash, high.map_or(0, |high| high as u32 + 1)), shape.table_bits - 2);
    ((context as u32 / 2) << bits | index_of(hash, bits), hash as u16)
}

/// Gives the stream that writes its slots first after a step. Those after it follow, and then those before it.
///
/// Where several streams write one slot, only the last write stays. Turning the order lets all parts of the block win.
pub(crate) fn first_writer(shape: &Shape, step: usize) -> usize {
    index_of(mix(step as u32, 0), shape.stream_bits) as usize
}

/// Gives the factor that turns a slot's counts into shares of 127, in units of 1/256.
pub(crate) const fn share_factor(total: u32) -> u32 {
    65_024 / (2 * total + 1)
}
