//! A patch's piece. Each of its four *strips* of 16 columns has an rANS stream of 16-bit *halves*.

use crate::codec::bits::Damaged;
use std::ops::Range;

pub(super) const STRIPS: usize = 4;
pub(super) const STRIP_COLUMNS: usize = 16;
/// A reader takes another half whenever its state is below this, for as long as there is one.
pub(super) const LEAST_STATE: u32 = 1 << 16;

/// The slots of one coded byte. Neither number reaches 65536, because every byte has a slot.
#[derive(Clone, Copy)]
pub(super) struct Slots {
    pub first: u16,
    pub count: u16,
}

impl From<Range<u32>> for Slots {
    fn from(slots: Range<u32>) -> Self {
        Self { first: slots.start as u16, count: (slots.end - slots.start) as u16 }
    }
}

/// Codes the bytes of a strip. Like every function here, it gives the halves in the reverse of their order in a file.
pub(super) fn encode_strip(bytes: &[Slots]) -> Vec<u16> {
    // Starting from 0 spares the two bytes that a least state would waste.
    let (mut state, mut halves) = (0u32, Vec::with_capacity(bytes.len() / 2));
    for slots in bytes.iter().rev() {
        let count = u32::from(slots.count);
        if state >> 16 >= count {
            halves.push(state as u16);
            state >>= 16;
        }
        state = ((state / count) << 16) + state % count + u32::from(slots.first);
    }
    while state > 0 {
        halves.push(state as u16);
        state >>= 16;
    }
    halves
}

/// Appends a patch's piece, given each strip's halves in reverse.
pub(super) fn write_patch(strips: [&[u16]; STRIPS], piece: &mut Vec<u8>) {
    let total: usize = strips.iter().map(|strip| strip.len()).sum();
    piece.extend(strips[..STRIPS - 1].iter().flat_map(|strip| (strip.len() as u16).to_le_bytes()));
    for (number, strip) in strips.into_iter().enumerate() {
        if number == STRIPS - 1 && (STRIPS - 1 + total) % 2 == 1 {
            // A leading zero fills the last word, and leaves the reader's state at 0.
            piece.extend([0, 0]);
        }
        piece.extend(strip.iter().rev().flat_map(|half| half.to_le_bytes()));
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct StripReader<'a> {
    pub state: u32,
    rest: &'a [[u8; 2]],
}

impl<'a> StripReader<'a> {
    /// Opens each strip of a patch.
    pub fn of_patch(piece: &'a [u8]) -> Result<[Self; STRIPS], Damaged> {
        let mut rest = piece.as_chunks().0;
        let lengths = rest.split_off(..STRIPS - 1).ok_or(Damaged)?;
        let mut strips = [Self::default(); STRIPS];
        for (strip, length) in strips.iter_mut().zip(lengths) {
            strip.rest = rest.split_off(..u16::from_le_bytes(*length).into()).ok_or(Damaged)?;
        }
        strips[STRIPS - 1].rest = rest;
        for strip in &mut strips {
            (0..3).for_each(|_| strip.refill());
        }
        Ok(strips)
    }

    #[inline]
    pub fn refill(&mut self) {
        if self.state < LEAST_STATE
            && let Some(half) = self.rest.split_off_first()
        {
            self.state = self.state << 16 | u32::from(u16::from_le_bytes(*half));
        }
    }

    /// Decodes a byte, given the first slot of each value from 0 to 256.
    pub fn take(&mut self, first_slot: impl Fn(u32) -> u32) -> u32 {
        let (slot, mut byte) = (self.state % 65536, 0);
        for step in [128, 64, 32, 16, 8, 4, 2, 1] {
            if first_slot(byte + step) <= slot {
                byte += step;
            }
        }
        let first = first_slot(byte);
        self.state = (first_slot(byte + 1) - first) * (self.state >> 16) + (slot - first);
        self.refill();
        byte
    }

    pub fn has_ended(&self) -> bool {
        self.state == 0 && self.rest.is_empty()
    }
}
