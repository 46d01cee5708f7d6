//! What the numbers of an output pixel mean.

/// What an output pixel holds.
///
/// `Gray`, `Rgb` and `Rgba` give colours. Unsigned samples of up to 16 bits are scaled to span the element's
/// range: 0 to 255, 0 to 65535, or 0 to 1 in a float. Other samples have no such range, so they keep their values,
/// and need a float element. Gamma, ICC profiles and a transparent colour are never applied. A TIFF's other
/// colour models, such as CMYK, are refused.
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
    /// The same as `Stored`, for up to 65,535 bands.
    Bands(u16),
}

impl Channels {
    /// The numbers in an output pixel, but at most 255. [`Self::bands`] has no such bound.
    pub const fn count(self) -> u8 {
        if self.bands() > 255 { 255 } else { self.bands() as u8 }
    }

    /// The numbers in an output pixel.
    pub const fn bands(self) -> u16 {
        match self {
            Self::Stored(count) => count as u16,
            Self::Bands(count) => count,
            Self::Gray => 1,
            Self::Rgb => 3,
            Self::Rgba => 4,
        }
    }

    pub(crate) const fn is_stored(self) -> bool {
        matches!(self, Self::Stored(_) | Self::Bands(_))
    }
}
