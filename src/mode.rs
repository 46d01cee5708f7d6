//! The names of the image codecs.

use std::fmt;

/// How an image's patches are coded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Smaller than PNG on most images, with coding tools chosen for each patch.
    #[default]
    Dense,
    /// The L3 method: a custom Paeth filter, then base-delta packing of each row. It is larger, and
    /// the fastest to decode.
    Paeth,
    /// The `LLL.` files of the L3 paper's CUDA prototype, on the CPU only. They hold RGB8 images
    /// whose sides are multiples of 64, with no checksum, and writing one leaves out all metadata.
    Lll,
    /// The smallest, and the slowest to encode and decode. Each file carries a small neural network that was fitted to
    /// it. Where [`Mode::Dense`] is smaller, as it is for tiny images and simple masks, the encoder writes that instead.
    Learned,
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Dense => "dense",
            Self::Paeth => "paeth",
            Self::Lll => "lll",
            Self::Learned => "learned",
        })
    }
}
