//! Decoding with WGSL compute shaders, to a GPU buffer or back to host memory; and encoding
//! frames that are already on the GPU.
//!
//! ```no_run
//! # let files: Vec<Vec<u8>> = vec![];
//! let gpu = l3_codec::gpu::GpuDecoder::new()?;
//! for image in gpu.decode_to_buffers(&files) {
//!     let image = image?;
//!     // `image.binding()` is ready for a bind group on `gpu.device()`.
//!     println!("{}x{}", image.info().width, image.info().height);
//! }
//! # Ok::<(), l3_codec::Error>(())
//! ```

mod adapter;
mod batch;
pub(crate) mod encoder;
mod frame;
mod job;
mod kernel;
mod pass;
mod plan;
#[cfg(test)]
mod shader_tests;
mod submit;
mod upload;

pub use adapter::adapters;
pub(crate) use adapter::open;
pub use encoder::GpuEncoder;
pub use frame::Frame;
/// The version of wgpu that this module's types come from.
pub use wgpu;
#[cfg(feature = "cli")]
pub(crate) use {batch::ResidentBatch, submit::Download};

use crate::format::{Error, ErrorKind, Image, Info, Limits, Result};
use std::fmt;

fn gpu_error(message: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Gpu, message)
}

/// Decodes on one wgpu device. Make one and reuse it, from any number of threads.
///
/// Every call takes files of any mix of sizes and types, verifies their checksums, and gives a
/// result for each in order. A bad file does not affect the others. The async calls work on any
/// executor: they yield while the GPU works, and do the checksums and copies while polled.
///
/// It displays as its adapter's name and API.
#[derive(Debug)]
pub struct GpuDecoder {
    pub(crate) link: submit::Link,
    pipelines: kernel::Pipelines<kernel::Kernel, wgpu::ComputePipeline>,
    limits: Limits,
}

impl GpuDecoder {
    /// Opens the first of [`adapters`] that works, which may be a software one.
    pub fn new() -> Result<Self> {
        pollster::block_on(Self::new_async())
    }

    /// [`Self::new`] for async code.
    pub async fn new_async() -> Result<Self> {
        open(true).await.map(Self::on)
    }

    /// As [`Self::new`], but fails where there is only a software adapter, which is slower than the
    /// CPU decoder.
    pub fn on_hardware() -> Result<Self> {
        pollster::block_on(open(false)).map(Self::on)
    }

    /// Uses the application's device, which needs no features and only the default limits.
    pub fn from_device(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        Self::on(submit::Link { device, queue })
    }

    pub(crate) fn on(link: submit::Link) -> Self {
        Self { link, pipelines: Default::default(), limits: Limits::default() }
    }

    /// Replaces the default limits on input.
    #[must_use]
    pub fn with_limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// The device that owns the decoded buffers.
    pub fn device(&self) -> &wgpu::Device {
        &self.link.device
    }

    /// The device's queue.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.link.queue
    }

    /// Decodes to host memory. An image may be larger than the GPU's buffers.
    pub fn decode_batch(&self, files: &[impl AsRef<[u8]> + Sync]) -> Vec<Result<Image>> {
        pollster::block_on(self.decode_batch_async(files))
    }

    /// [`Self::decode_batch`] for async code.
    pub async fn decode_batch_async(
        &self,
        files: &[impl AsRef<[u8]> + Sync],
    ) -> Vec<Result<Image>> {
        batch::decode_to_host(self, &batch::open_all(files, &self.limits)).await
    }

    /// Decodes to GPU memory, and returns when the pixels are there. The images share as few
    /// buffers as the device's `max_buffer_size` allows, and each must fit in one.
    pub fn decode_to_buffers(&self, files: &[impl AsRef<[u8]> + Sync]) -> Vec<Result<GpuImage>> {
        pollster::block_on(self.decode_to_buffers_async(files))
    }

    /// [`Self::decode_to_buffers`] for async code.
    pub async fn decode_to_buffers_async(
        &self,
        files: &[impl AsRef<[u8]> + Sync],
    ) -> Vec<Result<GpuImage>> {
        batch::ResidentBatch::upload(self, files).await.decode(self).await
    }
}

impl fmt::Display for GpuDecoder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.link.fmt(formatter)
    }
}

/// Decoded pixels in GPU memory, laid out as in an [`Image`].
#[derive(Clone, Debug)]
pub struct GpuImage {
    buffer: wgpu::Buffer,
    offset: u64,
    info: Info,
}

impl GpuImage {
    /// The buffer that holds the pixels, with the usages `STORAGE` and `COPY_SRC`.
    pub fn buffer(&self) -> &wgpu::Buffer {
        &self.buffer
    }

    /// Where the pixels start in the buffer, in bytes: a multiple of 256.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The pixels, rounded up to a whole word, as a resource for a bind group.
    pub fn binding(&self) -> wgpu::BindingResource<'_> {
        let size = wgpu::BufferSize::new(self.info.decoded_bytes().next_multiple_of(4));
        let binding = wgpu::BufferBinding { buffer: &self.buffer, offset: self.offset, size };
        wgpu::BindingResource::Buffer(binding)
    }

    /// Size, pixel type and metadata.
    pub fn info(&self) -> &Info {
        &self.info
    }
}
