//! Hashes what a stream has seen, to find its places in the two tables.

use super::syntax::Shape;
use crate::bytes::word_at;

pub(crate) const CONTEXTS: usize = 8;
/// A stream looks back over this many bytes, apart from its stride.
pub(crate) const HISTORY: usize = 32;

#[inline(always)]
pub(crate) fn mix(hash: u32, value: u32) -> u32 {
    let product = (hash ^ value).wrapping_mul(0x2c92_77b5).wrapping_add(0x9e37_79b9);
    product ^ product >> 15
}

/// Turns a hash into a number of this many bits.
#[inline(always)]
pub(crate) fn index_of(hash: u32, bits: u32) -> u32 {
    hash.wrapping_mul(0x85eb_ca6b) >> (32 - bits)
}

/// The bytes of a stream before some step, with the newest last. Those before its start are zeros.
pub(crate) type History = [u8; HISTORY];

/// Gives the history of the byte `at` of the padded block, which its stream codes in this step.
#[inline(always)]
pub(crate) fn history_of(plain: &[u8], at: usize, step: usize) -> History {
    if step >= HISTORY {
        return *plain[..at].last_chunk().expect("the stream has that many");
    }
    let mut history = [0; HISTORY];
    history[HISTORY - step..].copy_from_slice(&plain[at - step..at]);
    history
}

/// Gives four bytes of a history as a little-endian number. The newest four have the age 0.
#[inline(always)]
pub(crate) fn four_of(history: &History, age: usize) -> u32 {
    word_at(history, HISTORY - 4 - 4 * age)
}

/// The hashes of the word of text that a stream is in, and of the word before it. The first is 0 between words.
#[derive(Clone, Copy, Default)]
pub(crate) struct Words {
    current: u32,
    previous: u32,
}

impl Words {
    /// Letters count in either case, and so does any byte that UTF-8 uses beyond ASCII.
    #[inline(always)]
    pub fn advance(&mut self, byte: u8) {
        let is_letter = byte.is_ascii_alphabetic() | (byte > 127);
        let has_ended = !is_letter & (self.current != 0);
        self.previous = if has_ended { self.current } else { self.previous };
        self.current = if is_letter { mix(self.current, u32::from(byte | 32)) } else { 0 };
    }
}

/// Gives the hash of each context of a stream's next byte. Those that include the stream's number learn from it alone, and so
/// follow what is common just there.
#[inline(always)]
pub(crate) fn context_hashes(
    shape: &Shape,
    plain: &[u8],
    (stream, step): (usize, usize),
    history: &History,
    words: Words,
) -> [u32; CONTEXTS] {
    let (four, older) = (four_of(history, 0), four_of(history, 1));
    let (last, own) = (four >> 24, stream as u32);
    // Rows and records have three contexts of their own, in place of those for words.
    let [first, second, eighth] = if shape.stride == 0 {
        [[words.current ^ last, own], [words.current ^ last, words.previous], [words.current, last]]
    } else {
        let at = stream * shape.steps() + step;
        let before = |distance: u32| match distance as usize {
            distance if distance <= step => u32::from(plain[at - distance]),
            _ => 0,
        };
        let (stride, sample) = (u32::from(shape.stride), u32::from(shape.sample_bytes));
        let (left, above, column) = (before(sample), before(stride), at as u32 % stride);
        [
            [((left + above) / 4) | last << 8, column % sample],
            [above, column],
            [(left + above).wrapping_sub(before(stride + sample)), last],
        ]
    };
    let keys = [
        first,
        second,
        [four >> 16, 0],
        [four, older >> 16],
        [four >> 8, 0],
        [four >> 16, own],
        [four, 0],
        eighth,
    ];
    let mut hashes = [0; CONTEXTS];
    for (number, (hash, [first, second])) in (0..).zip(hashes.iter_mut().zip(keys)) {
        *hash = mix(mix(mix(number, 0), first), second);
    }
    hashes
}
