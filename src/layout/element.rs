//! The numbers that a layout holds, and what they mean.

/// The type of an output number. All are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Element {
    /// An 8-bit integer. It cannot take a 16-bit image.
    U8,
    /// A 16-bit integer.
    U16,
    /// An IEEE half: the `F32` value, rounded to the nearest.
    F16,
    /// A bfloat16: the `F32` value, rounded to the nearest.
    BF16,
    /// An IEEE single.
    F32,
}

impl Element {
    /// The bytes that one takes.
    pub const fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::F32 => 4,
        }
    }

    /// A float has none.
    pub(super) fn largest_integer(self) -> Option<u32> {
        match self {
            Self::U8 => Some(u8::MAX.into()),
            Self::U16 => Some(u16::MAX.into()),
            Self::F16 | Self::BF16 | Self::F32 => None,
        }
    }

    pub(super) fn bits_of(self, value: f32) -> u32 {
        match self {
            Self::U8 | Self::U16 => value as u32,
            Self::F16 => half::f16::from_f32(value).to_bits().into(),
            Self::BF16 => half::bf16::from_f32(value).to_bits().into(),
            Self::F32 => value.to_bits(),
        }
    }
}

/// What an output pixel holds.
///
/// All but `Stored` give colours, which span the element's range: 0 to 255, 0 to 65535, or 0 to 1 in
/// a float. Gamma, ICC profiles and a transparent colour are never applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Channels {
    /// The samples as the numbers that they are, from an image with this many channels. A palette
    /// image gives its indices. For labels, depth and other data.
    Stored(u8),
    /// The gray of a gray image, without its alpha.
    Gray,
    /// The colours of any image, without its alpha.
    Rgb,
    /// The colours of any image, which is opaque if it has no alpha.
    Rgba,
}

impl Channels {
    /// The numbers in an output pixel.
    pub const fn count(self) -> u8 {
        match self {
            Self::Stored(count) => count,
            Self::Gray => 1,
            Self::Rgb => 3,
            Self::Rgba => 4,
        }
    }
}
