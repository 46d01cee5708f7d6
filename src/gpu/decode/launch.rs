//! Turns plans for images into work on the device.

use super::super::device::buffers::BufferTable;
use super::super::device::context::DeviceContext;
use super::super::device::passes::TextureCopy;
use super::super::device::staging::StagingBuffer;
use super::super::device::work::Work;
use super::super::wgpu;
use super::upload::ImageUpload;
use crate::error::{Error, Result};
use crate::gpu_plan::image::dispatch::{BoundOutput, GpuSlot, ImageDispatch, ImagePlan};
use crate::gpu_plan::kernel::Kernel;
use crate::gpu_plan::results::BatchResults;
use crate::layout::{Tables, VisibleArea};

/// Collects the slots of a batch, and the buffers that they use.
pub(super) struct WorkBuilder<'a> {
    context: &'a DeviceContext,
    pub buffers: BufferTable,
    /// Kernels write this texture, if any.
    texture: Option<&'a wgpu::TextureView>,
    plan: ImagePlan,
    /// Each of these plans runs before its copies, and those before the next plan.
    rounds: Vec<(ImagePlan, Vec<TextureCopy>)>,
}

impl<'a> WorkBuilder<'a> {
    pub fn new(context: &'a DeviceContext, texture: Option<&'a wgpu::TextureView>) -> Self {
        let plan = ImagePlan::new(context.limits);
        Self { context, buffers: BufferTable::default(), texture, plan, rounds: Vec::new() }
    }

    /// Adds a slot whose result has this number in the batch. If it fails, nothing was added.
    pub fn add(
        &mut self,
        number: usize,
        upload: &ImageUpload,
        visible: &VisibleArea,
        tables: Option<&Tables>,
        slot: GpuSlot,
    ) -> Result<()> {
        self.plan.add(
            &upload.image,
            &self.buffers.ids(&upload.buffers),
            visible,
            tables,
            slot,
            number,
        )
    }

    /// Adds copies that follow the slots so far, and that come before any later slot.
    pub fn end_round(&mut self, copies: Vec<TextureCopy>) {
        let plan = std::mem::replace(&mut self.plan, ImagePlan::new(self.context.limits));
        if !plan.dispatches.is_empty() {
            self.rounds.push((plan, copies));
        }
    }

    /// Takes the staging buffers of the coded bytes, and what the host has found out about each image.
    pub fn finish(mut self, staging: Vec<StagingBuffer>, results: Vec<Result<()>>) -> Result<Work> {
        self.end_round(Vec::new());
        let mut work =
            Work::new(self.context, staging, BatchResults::new(results, Error::damaged_patch))?;
        for (plan, copies) in std::mem::take(&mut self.rounds) {
            for dispatch in &plan.dispatches {
                self.launch(&mut work, dispatch)?;
            }
            work.passes.copy(copies);
        }
        Ok(work)
    }

    fn launch(&self, work: &mut Work, dispatch: &ImageDispatch) -> Result<()> {
        let context = self.context;
        for job in &dispatch.jobs {
            work.batch.workgroups[job.status_at as usize] += job.workgroups();
        }
        let plan = &work
            .uploads
            .push_mut(context.plans.take_with(&dispatch.words(work.batch.token))?)
            .device;
        // The padding kernel reads no coded bytes, but something must be bound in their place.
        let coded = dispatch.coded.map_or(plan, |buffer| self.buffers.get(buffer));
        let output = match &dispatch.output {
            BoundOutput::Buffer(range) => self.buffers.bind(range),
            BoundOutput::Texture => {
                wgpu::BindingResource::TextureView(self.texture.expect("a slot lies in it"))
            }
        };
        let buffers = [plan, coded, &work.status.device].map(wgpu::Buffer::as_entire_binding);
        let kernel = context
            .bind(Kernel::DecodeImage(dispatch.kernel), buffers.into_iter().chain([output]))?;
        // The grid may have more workgroups than the jobs need. Those find no rows to decode.
        let rows = dispatch.workgroups.div_ceil(context.limits.grid_side);
        let grid = [dispatch.workgroups.div_ceil(rows), rows];
        work.passes.launch(&context.limits, kernel.launch(0, grid, dispatch.bytes));
        Ok(())
    }
}
