//! Lossless compression of arrays of bytes and floats.
//!
//! ```
//! use l3_codec::tensor::{self, DType};
//!
//! let weights: Vec<f32> = (0..100_000).map(|index| (index as f32).sin()).collect();
//! let raw: &[u8] = bytemuck::cast_slice(&weights);
//! let coded = tensor::encode(raw, DType::F32)?;
//! assert!(coded.len() < raw.len());
//! assert_eq!(tensor::decode(&coded)?, raw);
//! # Ok::<(), l3_codec::Error>(())
//! ```
//!
//! [`Decoder`] decodes batches and ranges. The `gpu` module encodes and decodes the same bytes from
//! buffer to buffer, and the `archive` module makes files of many arrays.

pub use crate::codec::array::{ArrayInfo, DType};
use crate::codec::delta::syntax::CodedDelta;
pub use crate::codec::delta::syntax::max_delta_bytes;
use crate::codec::rans::syntax::CodedArray;
pub use crate::codec::rans::syntax::max_coded_bytes;
use crate::codec::simd::Level;
use crate::cpu;
use crate::decoder::Decoder;
use crate::error::Result;
use crate::limits::Limits;
use rayon::prelude::*;

/// Encodes the elements that `raw` holds. There may be none.
///
/// The work runs on the current [rayon](https://docs.rs/rayon) pool. The bytes are the same on every
/// machine, and the same as a GPU writes.
pub fn encode(raw: &[u8], dtype: DType) -> Result<Vec<u8>> {
    cpu::array::encode(Level::best(), dtype, raw)
}

/// [`encode`] for arrays of any mix of lengths and types, with a result for each in order.
pub fn encode_batch(arrays: &[(impl AsRef<[u8]> + Sync, DType)]) -> Vec<Result<Vec<u8>>> {
    arrays.par_iter().map(|(raw, dtype)| encode(raw.as_ref(), *dtype)).collect()
}

/// Verifies and decodes an array on the CPU's threads, under the default [`Limits`].
pub fn decode(coded: &[u8]) -> Result<Vec<u8>> {
    Decoder::on_cpu(Level::best(), None).decode_array(coded)
}

/// Reads what a coded array holds. Checks its header and length, but not its blocks.
pub fn info(coded: &[u8]) -> Result<ArrayInfo> {
    Ok(CodedArray::parse(coded, &Limits::NONE)?.info())
}

/// Encodes `new` as its differences from `base`, which has the same length. The result is called a delta.
///
/// It is small if few elements differ, or if they differ little, as the weights of two training steps do. The work runs on
/// the current [rayon](https://docs.rs/rayon) pool, and the bytes are the same as a GPU writes.
///
/// ```
/// use l3_codec::tensor::{self, DType};
///
/// let mut weights: Vec<u8> = (0..200_000).map(|index| (index % 251) as u8).collect();
/// let mut new = weights.clone();
/// new[1234] += 1;
/// let delta = tensor::encode_delta(&new, &weights, DType::BF16)?;
/// assert!(delta.len() < 400);
/// tensor::apply_delta(&delta, &mut weights)?;
/// assert_eq!(weights, new);
/// # Ok::<(), l3_codec::Error>(())
/// ```
pub fn encode_delta(new: &[u8], base: &[u8], dtype: DType) -> Result<Vec<u8>> {
    cpu::delta::encode(Level::best(), dtype, new, base)
}

/// Turns a delta's base into its new array, in place.
///
/// A delta holds checksums of itself and of its base, and all of them are verified first. So after a damaged delta, or
/// after [`ErrorKind::WrongBase`](crate::ErrorKind::WrongBase), `array` is unchanged. Only a malformed delta with valid
/// checksums can fail later, and leave it partly updated.
pub fn apply_delta(delta: &[u8], array: &mut [u8]) -> Result<()> {
    cpu::delta::apply(Level::best(), &CodedDelta::parse(delta)?, array)
}

/// WGSL functions with which your own shader reads a coded array of this type in place.
///
/// Put the text ahead of a shader that declares the array's buffer as
/// `var<storage, read> l3_coded: array<u32>`. Its first comment describes the functions. They take 8 KiB
/// of workgroup memory and no optional feature, and all of their names start with `l3_` or `L3`.
pub fn wgsl(dtype: DType) -> String {
    crate::codec::rans::wgsl::application_library(dtype.bytes()).assemble(&["streams.wgsl"])
}
