//! A lossless codec for images and tensors that decodes on any GPU.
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
//! | none | [`encode`], [`decode`], [`info`], [`tensor`] and [`Decoder`] on the CPU |
//! | `gpu` or `wgpu-31` | The `gpu` module, also named `gpu31`: to and from wgpu 31's buffers and textures |
//! | `wgpu-30` | The `gpu30` module: the same on wgpu 30 |
//! | `image` | The `convert` module, for PNG and other formats, and `image_rs`, for the `image` crate |
//! | `dataset` | The `dataset` module: shards and a loader for training; implies `image` |
//! | `archive` | The `archive` module: compressed `.safetensors`, `.npy` and raw files |
//! | `cli` | The `l3` program; implies `gpu`, `archive` and `dataset`, and is on by default |

#![cfg_attr(
    not(all(feature = "gpu", feature = "archive")),
    allow(dead_code, unused_imports, reason = "parts serve only the GPU, or only archives")
)]

#[cfg(feature = "archive")]
pub mod archive;
mod bytes;
mod codec;
mod container;
#[cfg(feature = "image")]
pub mod convert;
mod cpu;
#[cfg(feature = "dataset")]
pub mod dataset;
mod decoder;
mod encoder;
mod error;
#[cfg(feature = "dataset")]
#[doc(hidden)]
pub mod files;
#[cfg(any(feature = "gpu", feature = "wgpu-30"))]
mod gpu_plan;
mod image;
#[cfg(feature = "image")]
pub mod image_rs;
mod info;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod instrument;
mod layout;
mod limits;
#[doc(hidden)]
pub mod magic;
#[doc(hidden)]
pub mod memory;
mod mode;
mod options;
pub mod tensor;
#[doc(hidden)]
pub mod testing;

// The same source is compiled once for each version of wgpu, which it names as `super::wgpu`.
#[cfg(feature = "gpu")]
#[path = "."]
mod on_wgpu_31 {
    pub use ::wgpu;
    pub mod gpu;
    #[cfg(feature = "dataset")]
    #[path = "dataset/on_gpu.rs"]
    mod loader;
}
#[cfg(all(feature = "wgpu-30", not(doctest)))]
#[path = "."]
#[allow(clippy::duplicate_mod, dead_code, reason = "`Decoder` and the benchmark use only `gpu`")]
mod on_wgpu_30 {
    pub use ::wgpu_30 as wgpu;
    pub mod gpu;
    #[cfg(feature = "dataset")]
    #[path = "dataset/on_gpu.rs"]
    mod loader;
}

#[cfg(feature = "gpu")]
#[doc(no_inline)]
pub use gpu as gpu31;
#[cfg(all(feature = "wgpu-30", not(doctest)))]
pub use on_wgpu_30::gpu as gpu30;
#[cfg(feature = "gpu")]
pub use on_wgpu_31::gpu;

pub use crate::image::{Image, Metadata, PixelType};
pub use decoder::{Backend, Decoder, decode, info};
pub use encoder::encode;
pub use error::{Error, ErrorKind, Result};
pub use info::Info;
pub use layout::{Channels, Element, Layout, View};
pub use limits::Limits;
pub use magic::is_l3;
pub use mode::Mode;
pub use options::EncodeOptions;
