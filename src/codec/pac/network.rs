//! The network's parameters: their layout, their first values, and the pace at which they learn.
//!
//! They form one matrix of 16 columns. A column stands for a hidden unit, a nibble, a source or a position in the window.
//! Each parameter is kept with 16 bits of fraction, and a weight is rounded to a whole number before it is used.

use super::contexts::{CONTEXTS, mix};
use super::matches::MATCHES;
use super::syntax::Shape;

/// The *window* has the embeddings of this many recent bytes, with four numbers each.
pub(crate) const WINDOW: usize = 16;
/// A *source* is a context or a match. It gives the network four features, and has two kinds of evidence for each nibble.
pub(crate) const SOURCES: usize = CONTEXTS + MATCHES;
/// The hidden units see the masked window, and then the features.
pub(crate) const INPUTS: usize = 4 * (WINDOW + SOURCES);
/// The *state* picks the biases. For a low nibble it is the high one, and otherwise 16 plus the step modulo 4.
const STATES: usize = 20;

// These are the first rows of the matrix's parts.

/// Byte `b` has column `b % 16` of the four rows from `4 * (b / 16)` on.
pub(crate) const EMBEDDINGS: usize = 0;
/// Each input has a row.
pub(crate) const HIDDEN_WEIGHTS: usize = EMBEDDINGS + 64;
/// There are three *heads*, with a row for each hidden unit. The first gives each nibble a score, and the others give each
/// source a weight for one kind of its evidence.
pub(crate) const HEAD_WEIGHTS: usize = HIDDEN_WEIGHTS + INPUTS;
/// Each state has a row.
pub(crate) const HIDDEN_BIASES: usize = HEAD_WEIGHTS + 3 * 16;
/// Each state has a row for each head.
pub(crate) const HEAD_BIASES: usize = HIDDEN_BIASES + STATES;
/// This one row is PAC's *ordered mask*, which scales each position of the window.
pub(crate) const MASK: usize = HEAD_BIASES + 3 * STATES;
/// The last three rows are unused. They let a shader share the rows out evenly.
pub(crate) const ROWS: usize = (MASK + 1).next_multiple_of(16);

pub(crate) type Row = [i32; 16];

/// A parameter stays within plus or minus this, so that its weight fits in 8 bits.
pub(crate) const MAX_PARAMETER: i32 = 127 << 16;
/// At most this many streams teach the network in a step. With the bounds below, that keeps each gradient within 32 bits.
pub(crate) const LEARNERS: usize = 256;
pub(crate) const MAX_HIDDEN_ERROR: i32 = 16_383;
pub(crate) const MAX_INPUT_ERROR: i32 = 2047;

pub(crate) fn first_parameters() -> Vec<Row> {
    let first = |row: usize, column: usize| {
        let noise = |most: u32| {
            (mix(mix((16 * row + column) as u32, 0), 0) % (2 * most + 1)) as i32 - most as i32
        };
        match row {
            EMBEDDINGS..HIDDEN_WEIGHTS => noise(24),
            HIDDEN_WEIGHTS..HEAD_WEIGHTS => noise(10),
            HIDDEN_BIASES..HEAD_BIASES => 4,
            // Each source starts with some trust, so that even a short block is compressed.
            HEAD_BIASES..MASK if (row - HEAD_BIASES) % 3 == 1 => 20,
            MASK => 64 - 2 * column as i32,
            _ => 0,
        }
    };
    (0..ROWS).map(|row| std::array::from_fn(|column| first(row, column) << 16)).collect()
}

#[inline(always)]
pub(crate) fn weight_of(parameter: i32) -> i32 {
    (parameter + (1 << 15)) >> 16
}

#[inline(always)]
pub(crate) fn state_of(step: usize, high: Option<usize>) -> usize {
    high.unwrap_or(16 + step % 4)
}

/// Whether a stream teaches the network in this step. The streams take turns, so that all parts of the block are seen.
#[inline(always)]
pub(crate) fn is_learner(shape: &Shape, stream: usize, step: usize) -> bool {
    (stream + step) & ((shape.streams() - 1) / LEARNERS) == 0
}

/// Gives how far a parameter moves in this step, for each sixteenth of its gradient's usual size.
pub(crate) fn rate_at(step: usize) -> i32 {
    75 + 500_000 / (step as i32 + 750)
}

/// The running mean of a gradient's size covers about 2 to the power of this many steps.
pub(crate) fn memory_bits_at(step: usize) -> u32 {
    (step + 1).ilog2().min(8)
}

/// Gives about 12 times the binary logarithm of `count + 1`, and at most 120.
pub(crate) const fn log_of(count: u32) -> i32 {
    let count = if count < 1023 { count } else { 1023 };
    let bits = (count + 1).ilog2();
    (12 * bits + ((12 * (count + 1)) >> bits) - 12) as i32
}
