//! The types of number that samples and outputs have.

use std::fmt;

/// The type of a number: of a raster's sample, or of a [`Layout`](crate::Layout)'s output. All are little-endian.
///
/// It displays as NumPy names it, such as `uint8` or `float32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Element {
    /// An unsigned 8-bit integer. As an output, it cannot take a 16-bit image.
    U8,
    /// An unsigned 16-bit integer.
    U16,
    /// An IEEE half. A sample of another type becomes an `F32` first, and is then rounded to the nearest.
    F16,
    /// A bfloat16. A sample of another type becomes an `F32` first, and is then rounded to the nearest.
    BF16,
    /// An IEEE single.
    F32,
    /// An IEEE double.
    F64,
    /// An unsigned 32-bit integer.
    U32,
    /// An unsigned 64-bit integer.
    U64,
    /// A signed 8-bit integer.
    I8,
    /// A signed 16-bit integer.
    I16,
    /// A signed 32-bit integer.
    I32,
    /// A signed 64-bit integer.
    I64,
}

impl Element {
    /// Every element. A raster's header names one by its position here. Not part of the public API.
    #[doc(hidden)]
    pub const ALL: [Self; 12] = {
        use Element::*;
        [U8, U16, U32, U64, I8, I16, I32, I64, F16, F32, F64, BF16]
    };

    /// The bytes that one takes.
    pub const fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether it is a floating-point number.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether it is an integer that can be negative.
    pub const fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub(crate) const fn bits(self) -> u32 {
        8 * self.bytes() as u32
    }

    /// Gives the bits of a float that follow its exponent. An integer has none.
    pub(crate) const fn fraction_bits(self) -> u32 {
        match self {
            Self::BF16 => 7,
            Self::F16 => 10,
            Self::F32 => 23,
            Self::F64 => 52,
            _ => 0,
        }
    }

    /// Gives a word in which all of an element's bits are set.
    pub(crate) const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// Gives the bits of a float's positive quiet NaN that has no other bit set.
    pub(crate) const fn quiet_nan(self) -> u64 {
        self.mask() >> 1 & u64::MAX << (self.fraction_bits() - 1)
    }

    /// Gives the least and the greatest value of an integer. A float has neither.
    pub(crate) fn range(self) -> Option<(i128, i128)> {
        let least = if self.is_signed_integer() { -(1 << (self.bits() - 1)) } else { 0 };
        if self.is_float() { None } else { Some((least, least + i128::from(self.mask()))) }
    }

    /// Gives the value of an integer that has these bits.
    pub(crate) fn integer_of(self, bits: u64) -> i128 {
        let unused = 64 - self.bits();
        if self.is_signed_integer() {
            ((bits << unused) as i64 >> unused).into()
        } else {
            bits.into()
        }
    }

    /// Gives the bits of the float that is nearest to a value, or of the integer that is its whole part.
    pub(crate) fn bits_of(self, value: f32) -> u64 {
        match self {
            Self::F16 => half::f16::from_f32(value).to_bits().into(),
            Self::BF16 => half::bf16::from_f32(value).to_bits().into(),
            Self::F32 => value.to_bits().into(),
            Self::F64 => f64::from(value).to_bits(),
            Self::U64 => value as u64,
            _ => value as i64 as u64 & self.mask(),
        }
    }

    /// Gives the `f32` that is nearest to the number with these bits.
    pub(crate) fn value_of(self, bits: u64) -> f32 {
        match self {
            Self::F16 => half::f16::from_bits(bits as u16).to_f32(),
            Self::BF16 => half::bf16::from_bits(bits as u16).to_f32(),
            Self::F32 => f32::from_bits(bits as u32),
            Self::F64 => f64::from_bits(bits) as f32,
            Self::U64 => bits as f32,
            _ => self.integer_of(bits) as i64 as f32,
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::BF16 => "bfloat",
            _ if self.is_float() => "float",
            _ if self.is_signed_integer() => "int",
            _ => "uint",
        };
        formatter.pad(&format!("{kind}{}", self.bits()))
    }
}
