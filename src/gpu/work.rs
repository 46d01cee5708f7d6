//! Plans on the device: their bind groups, and the commands that run them.

use super::GpuDecoder;
use super::plan::{Bound, Dispatch};
use super::ring::Slot;
use super::status::{Describe, Status};
use super::wgpu;
use crate::format::{Error, Result};
use std::sync::atomic::{AtomicU32, Ordering};

/// Rows that go from the scratch buffer to a texture.
pub(super) struct TextureCopy {
    pub from: wgpu::TexelCopyBufferInfoBase<wgpu::Buffer>,
    pub to: wgpu::TexelCopyTextureInfoBase<wgpu::Texture>,
    pub size: wgpu::Extent3d,
}

pub(super) struct Launch {
    pub pipeline: wgpu::ComputePipeline,
    pub bind_group: wgpu::BindGroup,
    pub grid: [u32; 2],
}

impl Launch {
    pub fn record(&self, compute: &mut wgpu::ComputePass) {
        compute.set_pipeline(&self.pipeline);
        compute.set_bind_group(0, &self.bind_group, &[]);
        compute.dispatch_workgroups(self.grid[0], self.grid[1], 1);
    }
}

/// A batch that is ready to be recorded: [`Self::begin`], [`Self::run`] and [`Self::finish`].
pub(crate) struct Work {
    device: wgpu::Device,
    /// Coded bytes, then a plan for each launch.
    uploads: Vec<Slot>,
    /// The launches of each compute pass, and the copies after it.
    passes: Vec<(Vec<Launch>, Vec<TextureCopy>)>,
    /// A word for each image or array, and one for the serial number.
    status: Slot,
    pub(super) serial: u32,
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
        // Odd, so never the 0 of a new buffer.
        static SERIAL: AtomicU32 = AtomicU32::new(1);
        Ok(Self {
            device: gpu.link.device.clone(),
            uploads,
            passes: Vec::new(),
            status: gpu.statuses.take(&gpu.link, 4 * (verdicts.len() as u64 + 1))?,
            serial: SERIAL.fetch_add(2, Ordering::Relaxed),
            verdicts,
            describe,
        })
    }

    pub(super) fn status_binding(&self) -> wgpu::BindingResource<'_> {
        self.status.device.as_entire_binding()
    }

    /// `plan` holds the serial number at [`Dispatch::SERIAL_AT`].
    pub(super) fn with_pass(mut self, plan: Slot, launches: Vec<Launch>) -> Self {
        self.uploads.push(plan);
        self.passes.push((launches, Vec::new()));
        self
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
            let launches = dispatches.iter().map(|dispatch| work.launch(gpu, dispatch));
            let launches = launches.collect::<Result<_>>()?;
            work.passes.push((launches, copies));
        }
        Ok(work)
    }

    fn launch(&mut self, gpu: &GpuDecoder, dispatch: &Dispatch) -> Result<Launch> {
        let (link, &Dispatch { kernel, workgroups, .. }) = (&gpu.link, dispatch);
        let plan = self.uploads.push_mut(gpu.plans.take_with(link, &dispatch.words(self.serial))?);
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
        Ok(Launch { pipeline, bind_group, grid: [workgroups.div_ceil(rows), rows] })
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
        let is_one_pass = matches!(&self.passes[..], [(_, copies)] if copies.is_empty());
        let mark = |encoder: &mut wgpu::CommandEncoder, is_start: bool| {
            if let Some(mut writes) = timestamps.clone().filter(|_| !is_one_pass) {
                writes.beginning_of_pass_write_index.take_if(|_| !is_start);
                writes.end_of_pass_write_index.take_if(|_| is_start);
                compute_pass(encoder, Some(writes));
            }
        };
        mark(encoder, true);
        for (launches, copies) in &self.passes {
            let mut compute = compute_pass(encoder, timestamps.clone().filter(|_| is_one_pass));
            launches.iter().for_each(|launch| launch.record(&mut compute));
            drop(compute);
            for TextureCopy { from, to, size } in copies {
                let from = wgpu::TexelCopyBufferInfo { buffer: &from.buffer, layout: from.layout };
                let wgpu::TexelCopyTextureInfoBase { ref texture, mip_level, origin, aspect } = *to;
                let to = wgpu::TexelCopyTextureInfo { texture, mip_level, origin, aspect };
                encoder.copy_buffer_to_texture(from, to, *size);
            }
        }
        mark(encoder, false);
    }

    pub fn finish(self, encoder: &mut wgpu::CommandEncoder) -> Status {
        let Self { device, uploads, status, .. } = self;
        let is_idle = self.passes.is_empty();
        if let Some(plan) = uploads.last().filter(|_| !is_idle) {
            // wgpu maps the status even if it refuses the commands. The serial shows that they ran.
            let serial_at = status.bytes - 4;
            encoder.copy_buffer_to_buffer(&status.device, 0, &status.host, 0, serial_at);
            encoder.copy_buffer_to_buffer(
                &plan.host,
                Dispatch::SERIAL_AT,
                &status.host,
                serial_at,
                4,
            );
        }
        uploads.into_iter().for_each(|slot| slot.free_after(encoder));
        if is_idle {
            status.free();
            return Status::ready(device, self.verdicts, self.describe);
        }
        Status::after(encoder, device, status, self.serial, self.verdicts, self.describe)
    }
}

pub(super) fn compute_pass<'a>(
    encoder: &'a mut wgpu::CommandEncoder,
    timestamp_writes: Option<wgpu::ComputePassTimestampWrites>,
) -> wgpu::ComputePass<'a> {
    encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: Some("l3"), timestamp_writes })
}
