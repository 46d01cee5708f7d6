//! Vulkan memory that CUDA maps too, for the loader's batches and for the arrays of archives.
//!
//! The loader hands out a batch only when Vulkan has finished it. Its memory is written again only
//! when every tensor over it is gone, and CUDA has finished all that was queued by then on any stream.
//! The host waits on both sides, so there is no shared semaphore. wgpu cannot record a release to
//! `VK_QUEUE_FAMILY_EXTERNAL`; this relies on NVIDIA's driver needing none for a buffer.
//!
//! A CUDA graph may be captured while the loader works ahead. A call that concerns all streams would break the
//! capture from any thread, so such calls are made only when the user asks for a batch. The loader's own threads
//! make the other calls in CUDA's relaxed capture mode.

mod archive;
mod buffers;
mod coder;
mod copies;
mod driver;
mod vulkan;

pub use buffers::{Gpu, Lease, Recycler};
pub use coder::Cuda;
