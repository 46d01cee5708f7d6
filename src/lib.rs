//! A lossless image codec that decodes on any GPU.
//!
//! An image is cut into independent patches, so thousands of shader invocations, or a CPU's
//! threads, decode it at once. Every backend gives exactly the samples that were encoded.
//!
//! ```
//! use l3_codec::{Backend, Decoder, EncodeOptions, Image, PixelType};
//!
//! let image = Image::new(640, 480, PixelType::RGB8, vec![7; 640 * 480 * 3])?;
//! let file = l3_codec::encode(&image, &EncodeOptions::default())?;
//!
//! let decoder = Decoder::new(Backend::Auto)?;
//! assert_eq!(decoder.decode(&file)?, image);
//! # Ok::<(), l3_codec::Error>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | none | [`encode`], [`decode`], [`info`] and [`Decoder`] on the CPU |
//! | `gpu` | The `gpu` module, which decodes to a `wgpu::Buffer` and encodes from a buffer or texture |
//! | `image` | The `convert` module, for PNG and other formats, and `image_rs`, for the `image` crate |
//! | `cli` | The `l3` program; implies the other two, and is on by default |

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod bench;
#[cfg(feature = "image")]
pub mod convert;
mod cpu;
mod decoder;
mod encoder;
mod format;
#[cfg(feature = "gpu")]
pub mod gpu;
#[cfg(feature = "image")]
pub mod image_rs;
mod lll;
mod reference;
#[doc(hidden)]
pub mod testing;

pub use decoder::{Backend, Decoder, decode, info, is_l3};
pub use encoder::{EncodeOptions, encode};
pub use format::{Error, ErrorKind, Image, Info, Limits, Metadata, Mode, PixelType, Result};
