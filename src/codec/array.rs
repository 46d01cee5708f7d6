//! What coded arrays and deltas share: the types of their elements, and the checksums of their pieces.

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

    /// Takes the number that stands for a type in a header.
    pub(crate) fn from_code(code: u8) -> Result<Self> {
        let known = Self::ALL.get(usize::from(code)).copied();
        known.ok_or_else(|| Error::unknown(format_args!("element type {code}")))
    }

    /// The bytes of one element.
    pub fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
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

/// What a coded array holds, read without decoding it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArrayInfo {
    /// The version of the format that it is written in.
    pub version: u8,
    /// The type of its elements.
    pub dtype: DType,
    /// Their number.
    pub elements: u64,
}

impl ArrayInfo {
    /// The bytes that the decoded elements take.
    pub fn decoded_bytes(&self) -> u64 {
        self.elements * self.dtype.bytes() as u64
    }
}

/// The checksum is seeded with the piece's number, so that a valid block in the wrong place fails it.
pub(crate) fn checksum(piece: usize, bytes: &[u8]) -> [u8; 4] {
    let mut checksum = crc32fast::Hasher::new_with_initial(piece as u32);
    checksum.update(bytes);
    checksum.finalize().to_le_bytes()
}

/// Gives a piece without its last word, if that word is its checksum.
pub(crate) fn verified(piece: usize, bytes: &[u8]) -> Option<&[u8]> {
    let (content, stated) = bytes.split_last_chunk()?;
    (checksum(piece, content) == *stated).then_some(content)
}
