//! The device context, through which decoders and encoders get their buffers and pipelines and submit commands.

use super::super::super::recycler::Recycler;
use super::super::wgpu::{self, BufferUsages as Usage};
use super::buffers::create_buffer;
use super::errors::{catch_errors, scoped};
use super::passes::BoundKernel;
use super::pipelines::{CompiledKernel, PipelineCache};
use super::staging::{Direction, Downloaded, StagingBuffer, StagingRing};
use super::submission::{Download, Submission};
use super::wait::check_can_block;
use crate::error::{Error, Result};
use crate::gpu_plan::device::DeviceLimits;
use crate::gpu_plan::kernel::Kernel;
use std::fmt;
use std::sync::{Mutex, PoisonError};

/// No binding has more bytes than this, so that offsets within one fit in 32 bits.
const LARGEST_BINDING: u64 = 1 << 30;

/// A pass on a discrete GPU handles at most this many bytes. A driver resets a GPU that is busy with one pass for
/// too long, on some systems after 500 ms. The slowest `dense` kernel takes 4 ms for a GiB on an H100, so a
/// card that is a hundred times slower still finishes in time. A slower mode states a `ShaderNeeds::slowdown`.
const DISCRETE_PASS_BYTES: u64 = 1 << 30;
/// Any other GPU may be a thousand times slower than an H100, and then takes 125 ms for this many bytes.
const INTEGRATED_PASS_BYTES: u64 = 32 << 20;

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
    /// This ring carries pixels and other results back. Making such a buffer takes far longer than filling it.
    pub downloads: StagingRing,
    /// This makes the buffers that are handed to the application.
    pub outputs: Recycler,
    has_compute: bool,
    pipelines: PipelineCache,
    scratch: Mutex<Vec<wgpu::Buffer>>,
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
            downloads: ring("l3 download", Direction::CopiedDownload),
            outputs: Recycler::default(),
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
            return Err(Error::gpu(format!(
                "{self} was opened without compute shaders; use the CPU"
            )));
        }
        Ok(())
    }

    /// Frees the staging and scratch buffers that are not in use.
    pub fn release_memory(&self) {
        for ring in [&self.coded, &self.plans, &self.statuses, &self.downloads] {
            ring.clear();
        }
        self.outputs.clear();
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

    /// Submits what `record` encodes, and blocks this thread until the GPU has done it. Gives the bytes of
    /// each download that `record` returns.
    pub fn run(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<Vec<Download>>,
    ) -> Result<Vec<Downloaded>> {
        check_can_block()?;
        self.submit(record)?.wait()
    }

    /// Does what [`Self::run`] does, but yields while the GPU works.
    pub async fn run_async(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<Vec<Download>>,
    ) -> Result<Vec<Downloaded>> {
        self.catch_errors_async(|| Submission::of(self, record)).await??.wait_async().await
    }

    /// Submits what `record` encodes, and the downloads that it returns.
    pub fn submit(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<Vec<Download>>,
    ) -> Result<Submission> {
        self.catch_errors(|| Submission::of(self, record))?
    }
}

impl fmt::Display for DeviceContext {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = self.device.adapter_info();
        write!(formatter, "{} ({:?})", info.name, info.backend)
    }
}
