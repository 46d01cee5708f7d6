//! Compressed files of any size: raw bytes, `.npy` and `.safetensors`. See `docs/tensor-format.md`.
//!
//! An archive gives back the identical file, or one of its tensors without reading the rest. Compressing
//! and decompressing both stream, so their memory does not grow with the size of the tensors.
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

mod directory;
mod read;
mod source;
mod stream;
mod write;

pub use directory::{Source, Tensor};
pub use read::Archive;
#[cfg(feature = "cli")]
pub(crate) use source::recognise;
pub use write::{CompressOptions, Summary, compress};
