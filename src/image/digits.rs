//! How a sample of any type becomes what the codecs can code, and back.
//!
//! A sample is first mapped to an unsigned integer of its own size, in a way that keeps the order of values, so
//! that near values stay near. That integer is then cut into *digits* of 16 bits. A byte is a digit by itself.

use super::element::Element;

impl Element {
    /// Gives the number of digits in a sample.
    pub(crate) const fn digits(self) -> usize {
        self.bytes().div_ceil(2)
    }

    /// Gives the bits that [`Self::ordered`] flips in a sample whose sign bit is clear, and in one where it is set.
    pub(crate) const fn flipped_bits(self) -> [u64; 2] {
        let sign = 1 << (self.bits() - 1);
        match self {
            _ if self.is_float() => [sign, self.mask()],
            _ if self.is_signed_integer() => [sign, sign],
            _ => [0, 0],
        }
    }

    /// Gives the function that maps a sample's bits to an unsigned integer.
    pub(crate) fn ordered(self) -> impl Fn(u64) -> u64 + Copy {
        let ([positive, negative], sign) = (self.flipped_bits(), 1 << (self.bits() - 1));
        move |bits| bits ^ if bits & sign == 0 { positive } else { negative }
    }

    /// Gives the inverse of [`Self::ordered`].
    pub(crate) fn unordered(self) -> impl Fn(u64) -> u64 + Copy {
        let ([positive, negative], sign) = (self.flipped_bits(), 1 << (self.bits() - 1));
        move |ordered| ordered ^ if ordered & sign == 0 { negative } else { positive }
    }
}

/// Reads a little-endian number of up to 8 bytes.
#[inline(always)]
pub(crate) fn load<const N: usize>(bytes: &[u8; N]) -> u64 {
    let mut wide = [0; 8];
    wide[..N].copy_from_slice(bytes);
    u64::from_le_bytes(wide)
}

/// Gives the low bytes of a number, in little-endian order.
#[inline(always)]
pub(crate) fn low_bytes<const N: usize>(number: u64) -> [u8; N] {
    *number.to_le_bytes().first_chunk().expect("N is at most 8")
}

/// Picks the instance of a function, generic over a constant, for numbers of this many bytes.
macro_rules! for_size {
    ($bytes:expr, $function:ident) => {
        match $bytes {
            1 => $function::<1>,
            2 => $function::<2>,
            4 => $function::<4>,
            _ => $function::<8>,
        }
    };
}
pub(crate) use for_size;
