//! Tells this crate's kinds of file apart by their first four bytes, and reads their versions.

use crate::error::{Error, Result};

/// A kind of file that this crate writes. For the front ends, and not part of the public API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// An `.l3` image.
    Image,
    /// An image of the L3 paper's prototype.
    Lll,
    /// One coded array.
    Array,
    /// A compressed file, `.l3z`.
    Archive,
    /// The differences of one array from another.
    Delta,
}

impl FileKind {
    /// The bytes that every such file starts with.
    pub const fn magic(self) -> [u8; 4] {
        match self {
            Self::Image => *b"\x89L3\n",
            Self::Lll => *b"LLL.",
            Self::Array => *b"\x89L3A",
            Self::Archive => *b"\x89L3Z",
            Self::Delta => *b"\x89L3D",
        }
    }

    /// Tells the kind of a file from its first four bytes or more.
    pub fn of(file: &[u8]) -> Option<Self> {
        let all = [Self::Image, Self::Lll, Self::Array, Self::Archive, Self::Delta];
        all.into_iter().find(|kind| file.starts_with(&kind.magic()))
    }

    /// Checks that a file is of this kind, and gives the version that its fifth byte states. A file that
    /// ends sooner gives nothing, and its parser then reports how many bytes are missing.
    ///
    /// The version comes before all else, because a later one may move every other field.
    pub(crate) fn version_of(self, file: &[u8]) -> Result<Option<u8>> {
        if file.is_empty() {
            return Err(Error::corrupt("the file is empty"));
        }
        if Self::of(file) == Some(self) || self.magic().starts_with(file) {
            return Ok(file.get(4).copied());
        }
        let expected = match self {
            Self::Image => "an L3 image",
            Self::Lll => "an LLL. file",
            Self::Array => "a coded L3 array",
            Self::Archive => "an L3 archive",
            Self::Delta => "an L3 delta",
        };
        let found = match Self::of(file) {
            Some(Self::Image) => ", but an L3 image",
            Some(Self::Array) => ", but a coded array",
            Some(Self::Archive) => ", but an archive of compressed tensors or bytes",
            Some(Self::Delta) => ", but a delta between two arrays",
            Some(Self::Lll) | None => "",
        };
        Err(Error::corrupt(format!("not {expected}{found}")))
    }
}

/// Whether these bytes, a file or its first four, start as an L3 image or an `LLL.` file does.
pub fn is_l3(file: &[u8]) -> bool {
    matches!(FileKind::of(file), Some(FileKind::Image | FileKind::Lll))
}

/// Every `.npy` file starts with these bytes.
#[cfg(any(feature = "archive", feature = "image"))]
pub(crate) const NPY_MAGIC: &[u8] = b"\x93NUMPY";

/// Gives the bytes of a `.npy` file that hold its header's text, from the file's first 12 bytes.
#[cfg(any(feature = "archive", feature = "image"))]
pub(crate) fn npy_text(head: &[u8]) -> Option<std::ops::Range<u64>> {
    let start = if head.get(6) == Some(&1) { 10 } else { 12 };
    let length = head.get(8..start)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
    Some(start as u64..start as u64 + length)
}
