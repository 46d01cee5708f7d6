//! Codes one array of an archive on the CPU, and decodes it with any decoder.

use super::directory::{ArrayEntry, Coder};
use super::ledger::Cut;
use crate::codec::simd::Level;
use crate::cpu::array::encode_with;
use crate::decoder::Decoder;
use crate::error::{Error, Result};
use crate::tensor::{self, DType};
use blake3::Hash;

/// What an encoder made of an array, apart from the coded bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoded {
    /// The directory lists this.
    pub entry: ArrayEntry,
    /// This is the hash of the base's bytes under the array, if its coder needs them.
    pub base_hash: Option<Hash>,
    /// Two arrays that have the same value here have the same coded bytes. It is needed only if the cut may repeat another.
    pub identity: Option<Hash>,
}

/// A delta this small is taken without trying the array alone, which is then almost never smaller.
pub(crate) fn is_small_delta(delta_bytes: u64, decoded_bytes: u64) -> bool {
    delta_bytes < decoded_bytes / 2
}

/// `spare` and `threads` are as for [`encode_with`].
pub(super) fn encode(
    raw: &[u8],
    &Cut { dtype, may_repeat, .. }: &Cut,
    base: Option<&[u8]>,
    spare: Vec<u8>,
    threads: usize,
) -> Result<(Encoded, Vec<u8>)> {
    let encode_alone = || encode_with(Level::best(), dtype, raw, spare, threads);
    let (coder, coded) = match base {
        None => (Coder::Rans, encode_alone()?),
        Some(base) if base == raw => (Coder::Base, Vec::new()),
        Some(base) => {
            let delta = tensor::encode_delta(raw, base, dtype)?;
            let alone = (!is_small_delta(delta.len() as u64, raw.len() as u64)).then(encode_alone);
            match alone.transpose()? {
                Some(alone) if alone.len() <= delta.len() => (Coder::Rans, alone),
                _ => (Coder::Delta, delta),
            }
        }
    };
    let (decoded_bytes, coded_bytes) = (raw.len() as u64, coded.len() as u64);
    let entry = ArrayEntry {
        decoded_bytes,
        coded_bytes,
        checksum: crc32fast::hash(raw),
        coder,
        copy_of: None,
    };
    let base_hash = base.filter(|_| coder.needs_base()).map(blake3::hash);
    Ok((Encoded { entry, base_hash, identity: may_repeat.then(|| blake3::hash(&coded)) }, coded))
}

/// Returns a coded array's element type, after checking its size against the directory.
pub(super) fn listed_type(entry: &ArrayEntry, coded: &[u8]) -> Result<DType> {
    let info = tensor::info(coded)?;
    if info.decoded_bytes() != entry.decoded_bytes {
        return Err(mismatch(entry));
    }
    Ok(info.dtype)
}

/// The error for decoded bytes that lack the size or the checksum that the directory lists.
pub(crate) fn mismatch(entry: &ArrayEntry) -> Error {
    match entry.coder {
        Coder::Base => Error::wrong_base("its bytes differ"),
        _ => Error::corrupt("it is not what the directory lists"),
    }
}

/// Fills `raw` and verifies it. If the coder needs the base, `raw` holds the base's bytes, and this gives their hash. For a
/// learned array it holds the bytes from its block, and `coded` is not used.
pub(super) fn decode(
    decoder: &Decoder,
    entry: &ArrayEntry,
    coded: &[u8],
    raw: &mut [u8],
) -> Result<Option<Hash>> {
    let base_hash = entry.coder.needs_base().then(|| blake3::hash(raw));
    match entry.coder {
        Coder::Base | Coder::Learned => {}
        Coder::Delta => decoder.apply_delta(coded, raw)?,
        Coder::Rans => {
            listed_type(entry, coded)?;
            decoder.decode_array_into(coded, 0, raw)?;
        }
    }
    if crc32fast::hash(raw) != entry.checksum {
        return Err(mismatch(entry));
    }
    Ok(base_hash)
}
