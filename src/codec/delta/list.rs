//! Reads a block's lists of codes, for both the reference and the fast decoder.

use super::code;
use crate::codec::bits::Damaged;

/// Reads one of a block's lists. Past the end it reads zeros, which [`Self::finish`] then reports.
pub(super) struct ListReader<'a> {
    bytes: &'a [u8],
    /// The bytes before `next` have been fetched. Their last `count` bits are not yet taken, and are the lowest of `window`.
    next: usize,
    window: u64,
    count: u32,
}

impl<'a> ListReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, next: 0, window: 0, count: 0 }
    }

    /// Gives at least the next 56 bits. The place that it loads from does not wait for the last code's length.
    #[inline(always)]
    fn peek(&mut self) -> u64 {
        let eight = match self.next < self.bytes.len().saturating_sub(8) {
            true => {
                u64::from_le_bytes(*self.bytes[self.next..].first_chunk().expect("eight bytes"))
            }
            false => last_bytes(self.bytes, self.next),
        };
        self.window |= eight << self.count;
        self.next += (self.count as usize ^ 63) / 8;
        self.count |= 56;
        self.window
    }

    #[inline(always)]
    fn skip(&mut self, bits: u32) {
        self.window >>= bits;
        self.count -= bits;
    }

    #[inline(always)]
    pub fn take_code(&mut self, order: u32) -> u32 {
        code::decode(self.take_undecoded(order), order).0
    }

    /// Takes a code, and gives the bits from its start on.
    #[inline(always)]
    pub fn take_undecoded(&mut self, order: u32) -> u64 {
        let bits = self.peek();
        self.skip(code::length(bits, order));
        bits
    }

    /// Takes the change of a quiet unit, which follows its gap.
    #[inline(always)]
    pub fn take_move(&mut self, jump: u32) -> u32 {
        let low = self.peek() as u32 & 1;
        self.skip(1);
        let high = if jump == 0 { 0 } else { self.take_code(jump - 1) };
        (high << 1 | low).wrapping_add(1)
    }

    /// Checks that reading ended in the list's last word.
    #[inline(always)]
    pub fn finish(self) -> Result<(), Damaged> {
        let taken = 8 * self.next - self.count as usize;
        if 4 * taken.div_ceil(32) == self.bytes.len() { Ok(()) } else { Err(Damaged) }
    }
}

#[cold]
fn last_bytes(bytes: &[u8], start: usize) -> u64 {
    bytes.iter().skip(start).rfold(0, |window, &byte| window << 8 | u64::from(byte))
}
