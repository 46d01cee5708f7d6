//! The range coder, which codes a stream's nibbles.

use super::syntax::{CodedBlock, Shape};

/// This has the start of each nibble's share of 65,536, and then the end of the last one's.
pub(crate) type Bounds = [u32; 17];

/// One stream's encoder or decoder. It passes over bytes that are padding, or that are stored as they are.
pub(crate) struct RangeCoder<'a> {
    /// It has yet to code this many nibbles.
    nibbles: usize,
    range: u32,
    /// For an encoder this is the start of the range. For a decoder it is the distance from there to the code.
    low: u32,
    code: Code<'a>,
}

enum Code<'a> {
    /// The code is of no use once it is as long as the stream, which has `most` bytes.
    Written {
        bytes: Vec<u8>,
        most: usize,
    },
    Unread(&'a [u8]),
}

impl Code<'_> {
    /// Moves a byte out of the top of `low`, and one in at its bottom.
    #[inline(always)]
    fn shift(&mut self, low: u32) -> u32 {
        match self {
            Self::Written { bytes, most } => {
                if bytes.len() < *most {
                    bytes.push((low >> 24) as u8);
                }
                low << 8
            }
            Self::Unread(rest) => low << 8 | u32::from(*rest.split_off_first().unwrap_or(&0)),
        }
    }
}

impl<'a> RangeCoder<'a> {
    pub fn encoders(shape: &Shape) -> Vec<Self> {
        let encoder = |stream| {
            let most = shape.span_of(stream).len();
            let code = Code::Written { bytes: Vec::new(), most };
            Self { nibbles: 2 * most, range: u32::MAX, low: 0, code }
        };
        (0..shape.streams()).map(encoder).collect()
    }

    pub fn decoders(block: &CodedBlock<'a>) -> Vec<Self> {
        let decoder = |stream| {
            let own = block.code_of(stream);
            let nibbles = own.map_or(0, |_| 2 * block.shape.span_of(stream).len());
            let mut code = Code::Unread(own.unwrap_or_default());
            let low = (0..4).fold(0, |low, _| code.shift(low));
            Self { nibbles, range: u32::MAX, low, code }
        };
        (0..block.shape.streams()).map(decoder).collect()
    }

    /// Codes a nibble, and gives it. `known` is what the padded block holds, which a decoder ignores if it has a code.
    #[inline(always)]
    pub fn code(&mut self, bounds: &Bounds, known: usize) -> usize {
        if self.nibbles == 0 {
            return known;
        }
        self.nibbles -= 1;
        let (unit, mut nibble) = (self.range >> 16, known);
        if let Code::Unread(_) = self.code {
            nibble = bounds[1..16].iter().filter(|&&start| start * unit <= self.low).count();
            self.low -= bounds[nibble] * unit;
        } else {
            self.raise_low(bounds[nibble] * unit);
        }
        self.range = (bounds[nibble + 1] - bounds[nibble]) * unit;
        while self.range < 1 << 24 {
            (self.low, self.range) = (self.code.shift(self.low), self.range << 8);
        }
        nibble
    }

    /// Adds to an encoder's `low`, and carries into the bytes that it has written.
    #[inline(always)]
    fn raise_low(&mut self, amount: u32) {
        let carries;
        (self.low, carries) = self.low.overflowing_add(amount);
        if carries && let Code::Written { bytes, .. } = &mut self.code {
            for byte in bytes.iter_mut().rev() {
                *byte = byte.wrapping_add(1);
                if *byte != 0 {
                    break;
                }
            }
        }
    }

    /// Gives an encoder's code. Its last byte names a number within the range, because a decoder reads zeros after it.
    pub fn finish(mut self) -> Vec<u8> {
        self.raise_low((1 << 24) - 1);
        self.code.shift(self.low);
        match self.code {
            Code::Written { bytes, .. } => bytes,
            Code::Unread(_) => unreachable!("a decoder writes no code"),
        }
    }
}
