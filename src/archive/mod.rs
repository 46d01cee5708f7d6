//! Compressed files and folders of any size, with their tensors coded by type. See `docs/archive-format.md`.
//!
//! An archive gives back the identical original, or one of its tensors without reading the rest. It can hold only the
//! changes from a [`Base`]. Compressing and decompressing both stream, so their memory does not grow with the size of the tensors.
//!
//! ```
//! use l3_codec::archive::{self, Archive};
//! use l3_codec::{Backend, Decoder};
//!
//! let header = br#"{"bias":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}"#;
//! let file = [&(header.len() as u64).to_le_bytes()[..], header, &[7; 8]].concat();
//! let mut compressed = Vec::new();
//! archive::compress(&file[..], &mut compressed, &Default::default())?;
//!
//! let decoder = Decoder::new(Backend::Cpu)?;
//! let mut archive = Archive::open(std::io::Cursor::new(compressed), &decoder)?;
//! assert_eq!(archive.read_tensor("bias")?, [7; 8]);
//! assert_eq!(archive.read_original()?, file);
//! # Ok::<(), l3_codec::Error>(())
//! ```

mod base;
mod coder;
mod contents;
mod directory;
mod folder;
mod job;
mod json;
mod learner;
mod ledger;
mod names;
mod read;
mod recent_blocks;
mod stream;
mod survey;
mod tasks;
mod write;

pub use base::Base;
pub(crate) use coder::{is_small_delta, mismatch};
pub use directory::{Member, Source, Tensor};
pub use ledger::Summary;
pub use read::Archive;
#[cfg(feature = "cli")]
pub(crate) use survey::recognise;
pub use write::{CompressMode, CompressOptions, compress, compress_file, compress_folder};

/// What a front end needs to code an archive's arrays on a GPU. Not part of the public API.
#[doc(hidden)]
pub mod internals {
    pub use super::base::BaseRange;
    pub use super::coder::Encoded;
    pub use super::contents::StoredArray;
    pub use super::directory::{ArrayEntry, Coder};
    pub use super::ledger::{Cut, Ledger};
    pub use super::stream::Positioned;
    pub use blake3::{Hash, Hasher};
}
