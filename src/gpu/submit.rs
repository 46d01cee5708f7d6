//! Talking to the device so that its failures come back as errors, not panics.

use super::gpu_error;
use super::wgpu::{self, BufferUsages as Usage, ErrorFilter};
use crate::error::{Error, Result};
use futures::FutureExt;
use futures::channel::oneshot;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// It keeps byte offsets within 32 bits.
const LARGEST_BINDING: u64 = 1 << 30;

/// A driver resets a GPU that is busy with one pass for too long, on some systems after 500 ms. The slowest
/// kernel takes 4 ms for a GiB on an H100, which leaves a card a hundred times slower inside that.
const DISCRETE_PASS_BYTES: u64 = 1 << 30;
/// Any other GPU may be a thousand times slower than an H100, and then takes 125 ms for these.
const INTEGRATED_PASS_BYTES: u64 = 32 << 20;

/// A device and its queue. It displays as its adapter's name and API.
#[derive(Debug)]
pub(crate) struct Link {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub limits: wgpu::Limits,
    /// The most bytes that one compute pass decodes or encodes.
    pub pass_bytes: u64,
}

impl std::fmt::Display for Link {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let info = self.device.adapter_info();
        write!(formatter, "{} ({:?})", info.name, info.backend)
    }
}

impl Link {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let pass_bytes = match device.adapter_info().device_type {
            wgpu::DeviceType::DiscreteGpu => DISCRETE_PASS_BYTES,
            _ => INTEGRATED_PASS_BYTES,
        };
        Self { limits: device.limits(), pass_bytes, device, queue }
    }

    /// Fails on a device that cannot run the kernels at all, such as one on WebGL 2.
    pub fn check_compute(&self) -> Result<()> {
        let limits = &self.limits;
        if limits.max_compute_workgroups_per_dimension == 0
            || limits.max_compute_invocations_per_workgroup == 0
            || limits.max_storage_buffers_per_shader_stage == 0
            || self.binding_limit() == 0
        {
            return Err(gpu_error(format!(
                "{self} was opened without compute shaders; use the CPU"
            )));
        }
        Ok(())
    }

    /// The most bytes that a shader is given in one binding.
    pub fn binding_limit(&self) -> u64 {
        let wgpu::Limits { max_storage_buffer_binding_size, max_buffer_size, .. } = self.limits;
        max_storage_buffer_binding_size.min(max_buffer_size).min(LARGEST_BINDING)
    }

    pub fn row_too_large(&self) -> Error {
        Error::too_large(format!(
            "one row of the image exceeds the {} bytes that the GPU binds",
            self.binding_limit()
        ))
    }

    /// Binds the resources in order.
    pub fn bind_group<'a>(
        &self,
        layout: &wgpu::BindGroupLayout,
        resources: impl IntoIterator<Item = wgpu::BindingResource<'a>>,
    ) -> wgpu::BindGroup {
        let entries: Vec<_> = (resources.into_iter().zip(0..))
            .map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource })
            .collect();
        self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: Some("l3"),
            layout,
            entries: &entries,
        })
    }

    pub fn buffer(&self, label: &str, size: u64, usage: Usage) -> wgpu::Buffer {
        self.allocate(label, size, usage, false)
    }

    pub fn mapped_buffer(&self, label: &str, size: u64, usage: Usage) -> wgpu::Buffer {
        self.allocate(label, size, usage, true)
    }

    fn allocate(
        &self,
        label: &str,
        size: u64,
        usage: Usage,
        mapped_at_creation: bool,
    ) -> wgpu::Buffer {
        log::debug!("allocating {size} bytes for {label}");
        let descriptor =
            wgpu::BufferDescriptor { label: Some(label), size, usage, mapped_at_creation };
        self.device.create_buffer(&descriptor)
    }

    /// Runs `work` within error scopes. They belong to a thread, so all are closed on return.
    fn scoped<T, F: FnOnce() -> T>(
        &self,
        work: F,
    ) -> (T, impl Future<Output = Result<()>> + use<T, F>) {
        let scope = |filter| self.device.push_error_scope(filter);
        let invalid = scope(ErrorFilter::Validation);
        let internal = scope(ErrorFilter::Internal);
        let memory = scope(ErrorFilter::OutOfMemory);
        let result = work();
        let errors = [memory.pop(), internal.pop(), invalid.pop()];
        let verdict = async {
            for error in errors {
                if let Some(error) = error.await {
                    return Err(gpu_error(format!("the GPU failed: {error}")));
                }
            }
            Ok(())
        };
        (result, verdict)
    }

    /// Runs `work` and catches the wgpu errors that it raises.
    pub async fn checked<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (result, verdict) = self.scoped(work);
        verdict.await.and(result)
    }

    /// [`Self::checked`] without waiting. A browser reports later, so there what `work` made is
    /// invalid, and so are the commands that use it.
    pub fn guarded<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let (result, verdict) = self.scoped(work);
        verdict.now_or_never().unwrap_or(Ok(())).map(|()| result)
    }

    /// Submits what `record` encodes, and yields until the GPU has done it. Gives a host view of
    /// each buffer range that `record` returns.
    pub async fn run(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<Vec<Download>>,
    ) -> Result<Vec<wgpu::BufferView>> {
        let submit = || {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            let mut copies = Vec::new();
            for Download { buffer, bytes } in record(&mut encoder)? {
                let size = bytes.end - bytes.start;
                let copy = self.buffer("l3 download", size, Usage::MAP_READ | Usage::COPY_DST);
                encoder.copy_buffer_to_buffer(&buffer, bytes.start, &copy, 0, size);
                let (sender, mapped) = oneshot::channel();
                encoder.map_buffer_on_submit(&copy, wgpu::MapMode::Read, .., |result| {
                    // Nobody listens if the future was dropped.
                    sender.send(result).ok();
                });
                copies.push((copy, mapped));
            }
            Ok((self.queue.submit([encoder.finish()]), copies))
        };
        let (submission, copies) = self.checked(submit).await?;
        self.wait_for(submission).await?;
        let mut views = Vec::new();
        for (copy, mapped) in copies {
            mapped.await.map_err(device_lost)?.map_err(device_lost)?;
            views.push(copy.get_mapped_range(..).map_err(device_lost)?);
        }
        Ok(views)
    }

    /// A browser polls by itself. wgpu 30 always gives an index, and wgpu 31 may give none.
    async fn wait_for(
        &self,
        submission: impl Into<Option<wgpu::SubmissionIndex>> + Send,
    ) -> Result<()> {
        if cfg!(not(target_family = "wasm")) {
            let device = self.device.clone();
            let wait = wgpu::PollType::Wait { submission_index: submission.into(), timeout: None };
            on_thread(move || poll(&device, wait)).await??;
        }
        Ok(())
    }
}

/// Polls the device, which also runs the application's callbacks. wgpu reports a failed driver by a panic,
/// which becomes an error here. Any other panic is a callback's, and goes on to the caller.
pub(super) fn poll(device: &wgpu::Device, kind: wgpu::PollType) -> Result<wgpu::PollStatus> {
    const WGPU_PANICS: [&str; 2] = ["Error in Device::poll", "Could not lock adapter context"];
    match catch_unwind(AssertUnwindSafe(|| device.poll(kind))) {
        Ok(polled) => polled.map_err(device_lost),
        Err(panic) => match panic.downcast_ref::<String>() {
            Some(message) if WGPU_PANICS.iter().any(|start| message.starts_with(start)) => {
                Err(device_lost(message))
            }
            _ => resume_unwind(panic),
        },
    }
}

/// Runs `wait`, which blocks, on a thread of its own. If it panics, so does the task that awaits it.
pub(super) async fn on_thread<T: Send + 'static>(
    wait: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (sender, finished) = oneshot::channel();
    std::thread::Builder::new()
        .name("l3 poll".into())
        .spawn(move || sender.send(catch_unwind(AssertUnwindSafe(wait))).is_ok())
        .map_err(|error| gpu_error(format!("no thread to wait for the GPU: {error}")))?;
    Ok(finished.await.map_err(device_lost)?.unwrap_or_else(|panic| resume_unwind(panic)))
}

pub(super) fn device_lost(cause: impl std::fmt::Display) -> Error {
    gpu_error(format!("the GPU stopped answering: {cause}"))
}

/// Bytes to bring back to the host; both ends are multiples of 4.
pub(crate) struct Download {
    pub buffer: wgpu::Buffer,
    pub bytes: std::ops::Range<u64>,
}
