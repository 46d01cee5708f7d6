//! Element types, and how an element splits into a symbol and a mantissa.

use super::constants::BLOCK_ELEMENTS;
use crate::error::{Error, Result};
use std::fmt;

/// The type of an array's elements, which are little-endian. It displays as, and parses from, its
/// name in lower case.
///
/// Any bytes can be coded as any type and come back the same. The right type makes them smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// Bytes; also for integers of any width, and booleans.
    U8,
    /// 8-bit floats with 4 bits of exponent.
    F8E4M3,
    /// 8-bit floats with 5 bits of exponent.
    F8E5M2,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
}

impl DType {
    /// They are in the order of their codes in the format.
    pub(crate) const ALL: [Self; 7] =
        [Self::U8, Self::F8E4M3, Self::F8E5M2, Self::F16, Self::BF16, Self::F32, Self::F64];

    /// The bytes of one element.
    pub fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    pub(crate) fn block_bytes(self) -> usize {
        BLOCK_ELEMENTS * self.bytes()
    }

    /// The bits of an element that are not its symbol.
    pub(crate) fn mantissa_bits(self) -> u32 {
        8 * (self.bytes() as u32 - 1)
    }

    /// Counts the elements in `bytes` bytes. It fails unless that is a whole number.
    pub(crate) fn elements_in(self, bytes: usize) -> Result<u64> {
        if !bytes.is_multiple_of(self.bytes()) {
            return Err(Error::invalid(format!(
                "{bytes} bytes are not a whole number of {self} elements"
            )));
        }
        Ok((bytes / self.bytes()) as u64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(["u8", "f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64"][*self as usize])
    }
}

impl std::str::FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found =
            Self::ALL.into_iter().find(|known| known.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            let known = Self::ALL.map(|known| known.to_string()).join(", ");
            Error::invalid(format!("the type {name:?} is none of {known}"))
        })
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
