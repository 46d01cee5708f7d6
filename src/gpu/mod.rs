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
//! Whole programs are in `examples/`: `embed` for textures, `batch` for tensors of pixels, and `matvec`
//! for arrays.

pub(crate) mod adapter;
pub(crate) mod array;
mod buffers;
pub(crate) mod encoder;
mod frame;
mod host;
mod job;
mod kernel;
mod launch;
mod pieces;
mod plan;
#[cfg(test)]
mod proof_tests;
mod record;
mod ring;
#[cfg(test)]
mod shader_tests;
mod status;
pub(crate) mod submit;
mod target;
mod texel;
mod upload;
pub(crate) mod work;

/// The version of wgpu that this module's types come from.
pub use super::wgpu;
pub use adapter::adapters;
pub use array::{ArrayRead, GpuArray, ResidentArray};
pub use buffers::GpuImage;
pub use encoder::GpuEncoder;
pub use frame::Frame;
pub use record::ResidentImage;
pub use status::Status;
pub use target::Target;

use crate::error::{Error, ErrorKind, Result};
use crate::limits::Limits;
use ring::{Ring, Route};
use std::fmt;
use std::sync::{Mutex, PoisonError};
use submit::{Download, Link};

type ArrayPipelines = kernel::Pipelines<array::kernel::ArrayKernel, array::kernel::Steps>;

fn gpu_error(message: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Gpu, message)
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    if cfg!(target_family = "wasm") {
        return Err(gpu_error("a browser cannot wait for the GPU; use the async call"));
    }
    Ok(pollster::block_on(future))
}

fn borrowed<T>(result: &Result<T>) -> Result<&T> {
    result.as_ref().map_err(Error::clone)
}

/// Makes a batch's failure that of each of its images.
pub(crate) fn per_image<T>(images: usize, batch: Result<Vec<Result<T>>>) -> Vec<Result<T>> {
    batch.unwrap_or_else(|error| (0..images).map(|_| Err(error.clone())).collect())
}

/// Decodes on one wgpu device. Make one and reuse it, from any number of threads.
///
/// Every call takes files of any mix of sizes and types, verifies their checksums, and gives a
/// result for each in order. A bad file does not affect the others. The async calls work on any
/// executor: they yield while the GPU works, and do the checksums and copies while polled.
///
/// A shader is compiled the first time that a mode and pixel type meet a kind of output.
///
/// It displays as its adapter's name and API.
#[derive(Debug)]
pub struct GpuDecoder {
    pub(crate) link: Link,
    pipelines: kernel::Pipelines<kernel::Kernel, (wgpu::BindGroupLayout, wgpu::ComputePipeline)>,
    array_pipelines: ArrayPipelines,
    limits: Limits,
    coded: Ring,
    plans: Ring,
    statuses: Ring,
    scratch: Mutex<Option<wgpu::Buffer>>,
}

impl GpuDecoder {
    /// Opens the first of [`adapters`] that works, which may be a software one.
    pub fn new() -> Result<Self> {
        block_on(Self::new_async())?
    }

    /// [`Self::new`] for async code.
    pub async fn new_async() -> Result<Self> {
        Self::open_best(true).await
    }

    /// As [`Self::new`], but fails where there is only a software adapter, which is slower than the
    /// CPU decoder.
    pub fn on_hardware() -> Result<Self> {
        block_on(Self::open_best(false))?
    }

    pub(crate) async fn open_best(allow_software: bool) -> Result<Self> {
        let Link { device, queue, .. } = adapter::open(allow_software).await?;
        Ok(Self::from_device(device, queue))
    }

    /// Uses the application's device, which needs no features and only `Limits::downlevel_defaults`. Its
    /// error and device-lost handlers stay as they are.
    ///
    /// If it has `MAPPABLE_PRIMARY_BUFFERS`, shaders read coded bytes where the host wrote them, which
    /// saves a copy on a GPU that shares the host's memory.
    pub fn from_device(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let is_direct = device.features().contains(wgpu::Features::MAPPABLE_PRIMARY_BUFFERS);
        Self {
            link: Link::new(device, queue),
            pipelines: Default::default(),
            array_pipelines: Default::default(),
            limits: Limits::default(),
            coded: Ring::new("l3 coded", if is_direct { Route::UpDirectly } else { Route::Up }),
            plans: Ring::new("l3 plan", Route::Up),
            statuses: Ring::new("l3 status", Route::Down),
            scratch: Mutex::default(),
        }
    }

    /// Replaces the default limits on input.
    #[must_use]
    pub fn with_limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// The device that it decodes on.
    pub fn device(&self) -> &wgpu::Device {
        &self.link.device
    }

    /// The device's queue.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.link.queue
    }

    /// Frees the buffers that are kept for later calls. They are as large as the largest batch needed.
    pub fn release_memory(&self) {
        [&self.coded, &self.plans, &self.statuses].into_iter().for_each(Ring::clear);
        self.scratch.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    /// Submits work, and gives its verdicts and the downloads.
    async fn run(
        &self,
        work: work::Work,
        downloads: Vec<Download>,
    ) -> Result<(Vec<Result<()>>, Vec<wgpu::BufferView>)> {
        let mut status = None;
        let record = |encoder: &mut wgpu::CommandEncoder| {
            status = Some(work.record(encoder));
            Ok(downloads)
        };
        let views = self.link.run(record).await?;
        Ok((status.expect("it was recorded").wait_async().await, views))
    }
}

impl fmt::Display for GpuDecoder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.link.fmt(formatter)
    }
}
