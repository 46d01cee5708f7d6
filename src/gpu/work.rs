//! Plans on the device: their bind groups, and the commands that run them.

use super::GpuDecoder;
use super::launch::{Launch, Passes, TextureCopy};
use super::plan::{Bound, Dispatch};
use super::ring::Slot;
use super::status::{Describe, STATUS_BYTES, Status, new_token};
use super::wgpu;
use crate::error::{Error, Result};
use std::sync::atomic::{AtomicU32, Ordering};

/// A batch that is ready to be recorded: [`Self::begin`], [`Self::run`] and [`Self::finish`].
pub(crate) struct Work {
    device: wgpu::Device,
    /// Coded bytes, then a plan for each launch.
    uploads: Vec<Slot>,
    pub(super) passes: Passes,
    status: Slot,
    pub(super) token: u32,
    /// The workgroups of each image or array, in all launches.
    pub(super) workgroups: Vec<u32>,
    /// How often the passes have been recorded. Only a benchmark repeats them.
    runs: AtomicU32,
    /// What the host has found.
    verdicts: Vec<Result<()>>,
    describe: Describe,
}

impl Work {
    /// Work with no pass yet.
    pub(super) fn idle(
        gpu: &GpuDecoder,
        uploads: Vec<Slot>,
        verdicts: Vec<Result<()>>,
        describe: Describe,
    ) -> Result<Self> {
        gpu.link.check_compute()?;
        Ok(Self {
            device: gpu.link.device.clone(),
            uploads,
            passes: Passes::default(),
            status: gpu.statuses.take(&gpu.link, STATUS_BYTES * verdicts.len().max(1) as u64)?,
            token: new_token(),
            workgroups: vec![0; verdicts.len()],
            runs: AtomicU32::new(0),
            verdicts,
            describe,
        })
    }

    pub(super) fn status_binding(&self) -> wgpu::BindingResource<'_> {
        self.status.device.as_entire_binding()
    }

    pub(super) fn add_upload(&mut self, slot: Slot) {
        self.uploads.push(slot);
    }

    /// Work on images.
    pub(super) fn new(
        gpu: &GpuDecoder,
        uploads: Vec<Slot>,
        passes: Vec<(Vec<Dispatch>, Vec<TextureCopy>)>,
        verdicts: Vec<Result<()>>,
    ) -> Result<Self> {
        let mut work = Self::idle(gpu, uploads, verdicts, Error::damaged_patch)?;
        for (dispatches, copies) in passes.into_iter().filter(|pass| !pass.0.is_empty()) {
            for dispatch in &dispatches {
                let launch = work.launch(gpu, dispatch)?;
                work.passes.launch(&gpu.link, launch);
            }
            work.passes.copy(copies);
        }
        Ok(work)
    }

    fn launch(&mut self, gpu: &GpuDecoder, dispatch: &Dispatch) -> Result<Launch> {
        let (link, &Dispatch { kernel, workgroups, bytes, .. }) = (&gpu.link, dispatch);
        for job in &dispatch.jobs {
            self.workgroups[job.status_at as usize] += job.workgroups();
        }
        let plan = self.uploads.push_mut(gpu.plans.take_with(link, &dispatch.words(self.token))?);
        let output = match &dispatch.output {
            Bound::Texture(view) => wgpu::BindingResource::TextureView(view),
            Bound::Buffer(buffer, window) => wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer,
                offset: window.start,
                size: wgpu::BufferSize::new(window.end - window.start),
            }),
        };
        let resources = [
            plan.device.as_entire_binding(),
            dispatch.coded.as_ref().unwrap_or(&plan.device).as_entire_binding(),
            self.status.device.as_entire_binding(),
            output,
        ];
        let (layout, pipeline) =
            gpu.pipelines.get(kernel, || link.guarded(|| kernel.compile(&link.device)))?;
        let bind_group = link.guarded(|| link.bind_group(&layout, resources))?;
        // Workgroups past the count find no rows to decode.
        let rows = workgroups.div_ceil(link.limits.max_compute_workgroups_per_dimension);
        Ok(Launch { pipeline, bind_group, grid: [workgroups.div_ceil(rows), rows], bytes })
    }

    #[cfg(feature = "cli")]
    pub fn uploaded_bytes(&self) -> u64 {
        self.uploads.iter().map(|slot| slot.bytes).sum()
    }

    /// Of the buffers that it holds, less its output.
    #[cfg(feature = "cli")]
    pub fn buffer_bytes(&self) -> u64 {
        let bytes = |slot: &Slot| slot.host.size() * if slot.host == slot.device { 1 } else { 2 };
        self.uploads.iter().chain([&self.status]).map(bytes).sum()
    }

    pub fn record(self, encoder: &mut wgpu::CommandEncoder) -> Status {
        self.begin(encoder);
        self.run(encoder, None);
        self.finish(encoder)
    }

    pub fn begin(&self, encoder: &mut wgpu::CommandEncoder) {
        self.uploads.iter().for_each(|slot| slot.send(encoder));
        encoder.clear_buffer(&self.status.device, 0, Some(self.status.bytes));
    }

    /// It can be recorded any number of times. The timestamps go around all of it.
    pub fn run(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        timestamps: Option<wgpu::ComputePassTimestampWrites>,
    ) {
        self.runs.fetch_add(1, Ordering::Relaxed);
        self.passes.record(encoder, timestamps);
    }

    pub fn finish(self, encoder: &mut wgpu::CommandEncoder) -> Status {
        let Self { device, uploads, status, .. } = self;
        uploads.into_iter().for_each(|slot| slot.free_after(encoder));
        if self.passes.is_empty() {
            status.free();
            return Status::ready(device, self.verdicts, self.describe);
        }
        encoder.copy_buffer_to_buffer(&status.device, 0, &status.host, 0, status.bytes);
        let per_workgroup = self.token.wrapping_mul(self.runs.into_inner());
        let sums = self.workgroups.iter().map(|count| count.wrapping_mul(per_workgroup)).collect();
        Status::after(encoder, device, status, sums, self.verdicts, self.describe)
    }
}
