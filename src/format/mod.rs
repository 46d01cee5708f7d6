//! The container and the types that it describes: parse, validate, write. See `docs/format.md`.

pub(crate) mod array;
mod container;
pub(crate) mod dense;
mod error;
mod header;
mod image;
mod index;
mod limits;
mod metadata;
mod mode;
mod options;
mod pixel;
mod window;
mod writer;

pub use container::Info;
pub(crate) use container::{CodedImage, check_start};
pub use error::{Error, ErrorKind, Result};
pub(crate) use header::{Header, MAGIC, Rect};
pub use image::Image;
pub use limits::Limits;
pub(crate) use limits::MAX_SIDE;
pub use metadata::Metadata;
pub(crate) use mode::Method;
pub use mode::Mode;
pub use options::EncodeOptions;
pub use pixel::PixelType;
pub(crate) use window::{RowBytes, Verifier, Window};
pub(crate) use writer::{FileWriter, Pieces};

/// What a file of the paper's prototype starts with.
pub(crate) const LLL_MAGIC: [u8; 4] = *b"LLL.";

/// The little-endian word that starts at byte `at`.
pub(crate) fn word_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].try_into().expect("four bytes"))
}
