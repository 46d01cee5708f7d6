//! What the numbers of an output pixel mean.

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
