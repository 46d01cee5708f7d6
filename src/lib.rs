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
//! With no Cargo feature, the crate codes images and [tensors](tensor) on the CPU. Features add the GPU, other image
//! formats, datasets and archives; `docs/library.md` lists them.

#![cfg_attr(
    not(all(feature = "wgpu-31-bare", feature = "archive")),
    allow(
        dead_code,
        unused_imports,
        unused_macros,
        reason = "parts serve only the GPU, or only archives"
    )
)]

// The command names the library as any other program does.
#[cfg(feature = "cli")]
extern crate self as l3_codec;

#[cfg(feature = "archive")]
pub mod archive;
mod bytes;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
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
#[cfg(any(feature = "archive", feature = "dataset"))]
#[doc(hidden)]
pub mod files;
#[cfg(any(feature = "wgpu-31-bare", feature = "wgpu-30-bare"))]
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
mod read_at;
mod reader;
pub mod tensor;
#[doc(hidden)]
pub mod testing;

// The same source is compiled once for each version of wgpu, which it names as `super::wgpu`.
#[cfg(feature = "wgpu-31-bare")]
#[path = "."]
mod on_wgpu_31 {
    pub use ::wgpu;
    pub mod gpu;
    #[cfg(feature = "dataset")]
    #[path = "dataset/on_gpu.rs"]
    mod loader;
    #[cfg_attr(
        all(feature = "gpu", any(windows, target_os = "linux")),
        path = "gpu/device/recycler/vulkan.rs"
    )]
    #[cfg_attr(
        not(all(feature = "gpu", any(windows, target_os = "linux"))),
        path = "gpu/device/recycler/plain.rs"
    )]
    mod recycler;
}
#[cfg(all(feature = "wgpu-30-bare", not(doctest)))]
#[path = "."]
#[allow(clippy::duplicate_mod, dead_code, reason = "`Decoder` and the benchmark use only `gpu`")]
mod on_wgpu_30 {
    pub use ::wgpu_30 as wgpu;
    pub mod gpu;
    #[cfg(feature = "dataset")]
    #[path = "dataset/on_gpu.rs"]
    mod loader;
    #[path = "gpu/device/recycler/plain.rs"]
    mod recycler;
}

#[cfg(feature = "wgpu-31-bare")]
#[doc(no_inline)]
pub use gpu as gpu31;
#[cfg(all(feature = "wgpu-30-bare", not(doctest)))]
pub use on_wgpu_30::gpu as gpu30;
#[cfg(feature = "wgpu-31-bare")]
pub use on_wgpu_31::gpu;

pub use crate::image::{
    BorrowedRows, Element, ExrAttribute, Image, Metadata, PixelType, Raster, RasterSpec,
    RowPosition, RowSource, TiffTag,
};
pub use codec::learned::Fit;
pub use decoder::{Backend, DecodedRows, Decoder, decode, decode_raster, info, info_from_header};
pub use encoder::{encode, encode_raster, encode_rows};
pub use error::{Error, ErrorKind, Result};
pub use info::Info;
pub use layout::{Channels, Layout, View};
pub use limits::Limits;
#[doc(inline)]
pub use magic::is_l3;
pub use mode::Mode;
pub use options::{Downsampling, EncodeOptions};
pub use read_at::ReadAt;
pub use reader::{Reader, Source};
