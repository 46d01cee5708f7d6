//! Decoding with WGSL compute shaders, to the application's buffers and textures or back to host
//! memory; and encoding frames and arrays that are already on the GPU.
//!
//! ```no_run
//! # fn show(device: wgpu::Device, queue: wgpu::Queue, texture: &wgpu::Texture, file: &[u8]) -> l3_codec::Result<()> {
//! use l3_codec::View;
//! use l3_codec::gpu::{GpuDecoder, Target};
//!
//! let gpu = GpuDecoder::from_device(device.clone(), queue.clone());
//! let target = Target::texture(texture)?;
//!
//! let mut encoder = device.create_command_encoder(&Default::default());
//! let status = gpu.record(&mut encoder, &[View::new(file)], &target)?;
//! // Passes that are recorded here see the pixels.
//! queue.submit([encoder.finish()]);
//! status.wait().remove(0)?;
//! # Ok(()) }
//! ```
//!
//! Whole programs are in `examples/`: `embed` for textures, `batch` for tensors of pixels, `capture` for
//! encoding, and `matvec` for arrays.

pub(crate) mod array;
pub(crate) mod decode;
mod decoder;
pub(crate) mod device;
pub(crate) mod encode;
mod encoder;
pub(crate) mod pac;
#[cfg(test)]
mod proof_tests;

/// The version of wgpu that this module's types come from.
pub use super::wgpu;
#[cfg(all(feature = "archive", not(target_family = "wasm")))]
#[doc(hidden)]
pub use array::round;
pub use array::types::{ArrayRead, GpuArray, ResidentArray};
pub use decode::buffers::GpuImage;
pub use decode::resident::ResidentImage;
pub use decode::target::Target;
pub use decoder::GpuDecoder;
pub use device::adapter::adapters;
pub use device::status::Status;
#[allow(unused_imports, reason = "`Decoder` uses only `gpu`")]
pub(crate) use device::wait::block_on;
pub use encode::frame::Frame;
pub use encode::pending::PendingFile;
pub use encoder::GpuEncoder;
