//! The device context, through which decoders and encoders get their buffers and pipelines and submit commands.

use super::super::wgpu::{self, BufferUsages as Usage};
use super::buffers::create_buffer;
use super::errors::{catch_errors, device_lost, scoped};
use super::passes::BoundKernel;
use super::pipelines::{CompiledKernel, PipelineCache};
use super::staging::{Direction, StagingBuffer, StagingRing};
use super::wait::{check_can_block, poll};
use crate::error::Result;
use crate::gpu_plan::device::DeviceLimits;
use crate::gpu_plan::kernel::Kernel;
use crate::gpu_plan::results::gpu_error;
use futures::channel::oneshot;
use std::fmt;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// No binding has more bytes than this, so that offsets within one fit in 32 bits.
const LARGEST_BINDING: u64 = 1 << 30;

/// A pass on a discrete GPU handles at most this many bytes. A driver resets a GPU that is busy with one pass for
/// too long, on some systems after 500 ms. The slowest kernel takes 4 ms for a GiB on an H100, so a card that is
/// a hundred times slower still finishes in time.
const DISCRETE_PASS_BYTES: u64 = 1 << 30;
/// Any other GPU may be a thousand times slower than an H100, and then takes 125 ms for this many bytes.
const INTEGRATED_PASS_BYTES: u64 = 32 << 20;

/// Bytes to bring back to the host. Both ends are multiples of 4.
pub(crate) struct Download {
    pub buffer: wgpu::Buffer,
    pub bytes: Range<u64>,
}

/// A device and its queue, with all that is kept from call to call. It displays as its adapter's name and API.
pub(crate) struct DeviceContext {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub limits: DeviceLimits,
    /// This ring carries coded bytes to the GPU.
    pub coded: StagingRing,
    /// This ring carries jobs and tables to the GPU.
    pub plans: StagingRing,
    /// This ring carries status words back.
    pub statuses: StagingRing,
    has_compute: bool,
    pipelines: PipelineCache,
    scratch: Mutex<Vec<wgpu::Buffer>>,
}

/// Commands that have been submitted, and the buffers that will be mapped when the GPU has run them.
struct Submission {
    wait: wgpu::PollType,
    downloads: Vec<(wgpu::Buffer, oneshot::Receiver<Result<(), wgpu::BufferAsyncError>>)>,
}

impl DeviceContext {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let stated = device.limits();
        let binding_bytes =
            stated.max_storage_buffer_binding_size.min(stated.max_buffer_size).min(LARGEST_BINDING);
        let is_discrete = device.adapter_info().device_type == wgpu::DeviceType::DiscreteGpu;
        let limits = DeviceLimits {
            binding_bytes,
            buffer_bytes: stated.max_buffer_size,
            pass_bytes: if is_discrete { DISCRETE_PASS_BYTES } else { INTEGRATED_PASS_BYTES },
            grid_side: stated.max_compute_workgroups_per_dimension,
            storage_buffers: stated.max_storage_buffers_per_shader_stage,
        };
        let is_direct = device.features().contains(wgpu::Features::MAPPABLE_PRIMARY_BUFFERS);
        let ring = |label, direction| StagingRing::new(&device, label, direction, binding_bytes);
        Self {
            coded: ring(
                "l3 coded",
                if is_direct { Direction::DirectUpload } else { Direction::Upload },
            ),
            plans: ring("l3 plan", Direction::Upload),
            statuses: ring("l3 status", Direction::Download),
            has_compute: limits.grid_side > 0
                && limits.storage_buffers > 0
                && binding_bytes > 0
                && stated.max_compute_invocations_per_workgroup > 0,
            pipelines: PipelineCache::default(),
            scratch: Mutex::default(),
            device,
            queue,
            limits,
        }
    }

    /// Fails on a device that cannot run the kernels at all, such as one on WebGL 2.
    pub fn check_compute(&self) -> Result<()> {
        if !self.has_compute {
            return Err(gpu_error(format!(
                "{self} was opened without compute shaders; use the CPU"
            )));
        }
        Ok(())
    }

    /// Frees the staging and scratch buffers that are not in use.
    pub fn release_memory(&self) {
        for ring in [&self.coded, &self.plans, &self.statuses] {
            ring.clear();
        }
        self.scratch.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// Runs `work`, and fails if it raised a wgpu error. In a browser it cannot tell, and succeeds.
    pub fn catch_errors<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        catch_errors(&self.device, work)
    }

    /// Does what [`Self::catch_errors`] does, but waits for a browser's report.
    pub async fn catch_errors_async<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let (value, caught) = scoped(&self.device, work);
        caught.await?;
        Ok(value)
    }

    /// Makes a buffer. Call it within [`Self::catch_errors`], as the device may refuse.
    pub fn buffer(&self, label: &str, size: u64, usage: Usage) -> wgpu::Buffer {
        create_buffer(&self.device, label, size, usage, false)
    }

    /// Gives buffers of at least these sizes. All calls share them, which is safe because each call writes and
    /// reads them within one command buffer, and a queue runs those in turn.
    pub fn scratch_buffers(&self, sizes: &[u64]) -> Result<Vec<wgpu::Buffer>> {
        let mut kept = self.scratch.lock().unwrap_or_else(PoisonError::into_inner);
        for (number, &size) in sizes.iter().enumerate() {
            if kept.get(number).is_none_or(|buffer| buffer.size() < size) {
                let usage = Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST;
                let buffer = self.catch_errors(|| self.buffer("l3 scratch", size, usage))?;
                match kept.get_mut(number) {
                    Some(outgrown) => *outgrown = buffer,
                    None => kept.push(buffer),
                }
            }
        }
        Ok(kept[..sizes.len()].to_vec())
    }

    pub fn scratch_buffer(&self, size: u64) -> Result<wgpu::Buffer> {
        Ok(self.scratch_buffers(&[size])?.remove(0))
    }

    /// Hands staging buffers that the host has filled over to the GPU.
    pub fn unmap(&self, buffers: &[StagingBuffer]) -> Result<()> {
        self.catch_errors(|| buffers.iter().for_each(|buffer| buffer.host.unmap()))
    }

    /// Binds the resources to a kernel, in order. The kernel is compiled if this is its first use.
    pub fn bind<'a>(
        &self,
        kernel: Kernel,
        resources: impl IntoIterator<Item = wgpu::BindingResource<'a>>,
    ) -> Result<BoundKernel> {
        let CompiledKernel { layout, steps } = self.pipelines.get(&self.device, kernel)?;
        let entries: Vec<_> = (0..)
            .zip(resources)
            .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
            .collect();
        let descriptor =
            wgpu::BindGroupDescriptor { label: Some("l3"), layout: &layout, entries: &entries };
        let bind_group = self.catch_errors(|| self.device.create_bind_group(&descriptor))?;
        Ok(BoundKernel { steps, bind_group })
    }

    /// Submits what `record` encodes, and blocks this thread until the GPU has done it. Gives a host view of
    /// each download that `record` returns.
    pub fn run(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<Vec<Download>>,
    ) -> Result<Vec<wgpu::BufferView>> {
        check_can_block()?;
        let Submission { wait, downloads } = self.catch_errors(|| self.submit(record))??;
        poll(&self.device, wait)?;
        let mut views = Vec::new();
        for (buffer, mut mapped) in downloads {
            loop {
                match mapped.try_recv().map_err(device_lost)? {
                    Some(result) => break result.map_err(device_lost)?,
                    // Another thread's poll has taken the callback, and is about to run it.
                    None => std::thread::sleep(Duration::from_micros(20)),
                }
            }
            views.push(buffer.get_mapped_range(..).map_err(device_lost)?);
        }
        Ok(views)
    }

    /// Does what [`Self::run`] does, but yields while the GPU works.
    pub async fn run_async(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<Vec<Download>>,
    ) -> Result<Vec<wgpu::BufferView>> {
        let submission = self.catch_errors_async(|| self.submit(record)).await??;
        // A browser polls the device by itself.
        #[cfg(not(target_family = "wasm"))]
        {
            let device = self.device.clone();
            blocking::unblock(move || poll(&device, submission.wait)).await?;
        }
        let mut views = Vec::new();
        for (buffer, mapped) in submission.downloads {
            mapped.await.map_err(device_lost)?.map_err(device_lost)?;
            views.push(buffer.get_mapped_range(..).map_err(device_lost)?);
        }
        Ok(views)
    }

    fn submit(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<Vec<Download>>,
    ) -> Result<Submission> {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut downloads = Vec::new();
        for Download { buffer, bytes } in record(&mut encoder)? {
            let size = bytes.end - bytes.start;
            let copy = self.buffer("l3 download", size, Usage::MAP_READ | Usage::COPY_DST);
            encoder.copy_buffer_to_buffer(&buffer, bytes.start, &copy, 0, size);
            let (sender, mapped) = oneshot::channel();
            encoder.map_buffer_on_submit(&copy, wgpu::MapMode::Read, .., |result| {
                // Nobody listens if the caller's future was dropped.
                sender.send(result).ok();
            });
            downloads.push((copy, mapped));
        }
        #[allow(
            clippy::useless_conversion,
            reason = "wgpu 30 gives an index, and wgpu 31 an `Option`"
        )]
        let submission_index = self.queue.submit([encoder.finish()]).into();
        Ok(Submission { wait: wgpu::PollType::Wait { submission_index, timeout: None }, downloads })
    }
}

impl fmt::Display for DeviceContext {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = self.device.adapter_info();
        write!(formatter, "{} ({:?})", info.name, info.backend)
    }
}
