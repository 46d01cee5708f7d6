//! Matches: pointers to earlier bytes that had the same history, and so guess a stream's next byte.
//!
//! A pointer is a step times the number of streams, plus a stream. So a later byte has a greater one. Zero points nowhere.

use super::contexts::{HISTORY, History, four_of, index_of, mix};
use super::syntax::Shape;

pub(crate) const MATCHES: usize = 3;
/// Each match is found by this many bytes of history. The last one looks only in its own stream.
pub(crate) const ORDERS: [u32; MATCHES] = [8, 20, 4];
pub(crate) const MAX_LENGTH: u32 = 1023;

#[derive(Clone, Copy, Default)]
pub(crate) struct Match {
    pub pointer: u32,
    /// This many bytes before the pointer are known to equal the stream's.
    pub length: u32,
    /// This has a bit for each of the last 16 guesses, which is set if the guess was wrong.
    pub misses: u16,
}

/// Gives the entry of the table that each match looks in, and that then gets a pointer to the stream's next byte.
#[inline(always)]
pub(crate) fn entries_of(shape: &Shape, stream: usize, history: &History) -> [u32; MATCHES] {
    let hash = |seed, number: usize| {
        let fours = (0..ORDERS[number] as usize / 4).map(|age| four_of(history, age));
        index_of(fours.fold(seed, mix), shape.table_bits + 2)
    };
    [hash(0, 0), hash(0, 1), hash(mix(stream as u32, 0), 2)]
}

/// Gives the byte of the padded block that a pointer names, and its step.
#[inline(always)]
pub(crate) fn target_of(shape: &Shape, pointer: u32) -> (usize, usize) {
    let step = pointer as usize >> shape.stream_bits;
    ((pointer as usize & (shape.streams() - 1)) * shape.steps() + step, step)
}

impl Match {
    /// Whether the table's candidate could replace it.
    #[inline(always)]
    pub fn is_open_to(&self, candidate: u32) -> bool {
        candidate != 0 && candidate != self.pointer && self.length < HISTORY as u32
    }

    /// Takes the candidate if its history, which ends in this many equal bytes, is the better one.
    #[inline(always)]
    pub fn consider(&mut self, order: u32, candidate: u32, length: u32) {
        if length >= order && length > self.length {
            *self = Self { pointer: candidate, length, misses: 0 };
        }
    }

    /// A match goes on after a wrong guess, because a copy with a small change is common.
    #[inline(always)]
    pub fn advance(&mut self, shape: &Shape, is_right: bool) {
        if self.pointer != 0 {
            self.pointer += shape.streams() as u32;
            self.length = if is_right { MAX_LENGTH.min(self.length + 1) } else { 0 };
            self.misses = self.misses << 1 | u16::from(!is_right);
        }
    }
}

/// Gives the nibble that a guessed byte has next. It has no low nibble if its `high` one was wrong.
#[inline(always)]
pub(crate) fn guessed_nibble(guess: Option<u8>, high: Option<usize>) -> Option<usize> {
    let guess = usize::from(guess?);
    high.map_or(Some(guess >> 4), |high| (guess >> 4 == high).then_some(guess & 15))
}

/// Gives the guess of the longest match that has one. Among equals, the last counts.
#[inline(always)]
pub(crate) fn best_guess(
    matches: &[Match; MATCHES],
    nibbles: [Option<usize>; MATCHES],
) -> Option<usize> {
    let (mut best, mut longest) = (None, 0);
    for (own, nibble) in matches.iter().zip(nibbles) {
        let is_better = nibble.is_some() & (own.length >= longest);
        (best, longest) =
            std::hint::select_unpredictable(is_better, (nibble, own.length), (best, longest));
    }
    best
}
