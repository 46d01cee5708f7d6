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

use crate::codec::rans::syntax::CodedArray;
pub use crate::codec::rans::syntax::{ArrayInfo, DType, max_coded_bytes};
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

/// WGSL functions with which your own shader reads a coded array of this type in place.
///
/// Put the text ahead of a shader that declares the array's buffer as
/// `var<storage, read> l3_coded: array<u32>`. Its first comment describes the functions. They take 8 KiB
/// of workgroup memory and no optional feature, and all of their names start with `l3_` or `L3`.
pub fn wgsl(dtype: DType) -> String {
    crate::codec::rans::wgsl::application_library(dtype.bytes()).assemble(&["streams.wgsl"])
}
