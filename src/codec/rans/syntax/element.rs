//! How an element splits into a symbol and a mantissa.

use super::constants::BLOCK_ELEMENTS;
use crate::codec::array::DType;

impl DType {
    pub(crate) fn block_bytes(self) -> usize {
        BLOCK_ELEMENTS * self.bytes()
    }

    /// The bits of an element that are not its symbol.
    pub(crate) fn mantissa_bits(self) -> u32 {
        8 * (self.bytes() as u32 - 1)
    }
}

/// An element's *symbol* is the 8 bits that rANS codes, which for a float are mostly its exponent. All its other
/// bits, the sign included, are called its *mantissa*.
#[derive(Clone, Copy)]
pub(crate) struct Parts {
    pub symbol: u8,
    pub mantissa: u64,
}

/// Splits an element of `size` bytes. Both zeros have the symbol 0, and no bit in their mantissa but the sign.
#[inline(always)]
pub(crate) fn split(size: usize, element: u64) -> Parts {
    if size == 1 {
        return Parts { symbol: element as u8, mantissa: 0 };
    }
    let below = sign_place(size);
    let mantissa = element & ((1 << below) - 1) | element >> (8 * size - 1) << below;
    if size < 8 {
        return Parts { symbol: (element >> below) as u8, mantissa };
    }
    let exponent = swap_extremes(element >> 52 & 0x7ff).wrapping_sub(F32_LEAST) & 0x7ff;
    Parts { symbol: exponent as u8, mantissa: mantissa | exponent >> 8 << 53 }
}

/// The inverse of [`split`].
#[inline(always)]
pub(crate) fn join(size: usize, Parts { symbol, mantissa }: Parts) -> u64 {
    if size == 1 {
        return symbol.into();
    }
    let below = sign_place(size);
    let middle = match size {
        8 => swap_extremes(((u64::from(symbol) | mantissa >> 53 << 8) + F32_LEAST) & 0x7ff),
        _ => symbol.into(),
    };
    mantissa & ((1 << below) - 1) | middle << below | (mantissa >> below & 1) << (8 * size - 1)
}

/// The bit of the mantissa that holds the sign. It follows the bits that lie below the symbol in the element.
#[inline(always)]
pub(super) fn sign_place(size: usize) -> u32 {
    if size == 8 { 52 } else { 8 * size as u32 - 9 }
}

/// The exponent of an `f64` that corresponds to an `f32`'s 0.
const F32_LEAST: u64 = 0x380;

/// Trades the exponents of zero and of infinity for the two ends of `f32`'s range. So usual values of
/// an `f64`, zeros and NaNs among them, differ only in the 8 bits of the symbol.
#[inline(always)]
fn swap_extremes(exponent: u64) -> u64 {
    exponent ^ if matches!(exponent, 0 | 0x380 | 0x47f | 0x7ff) { 0x380 } else { 0 }
}
