//! Turns plans for images into work on the device.

use super::super::device::buffers::BufferTable;
use super::super::device::context::DeviceContext;
use super::super::device::passes::TextureCopy;
use super::super::device::staging::StagingBuffer;
use super::super::device::work::Work;
use super::super::wgpu;
use super::upload::ImageUpload;
use crate::error::{Error, Result};
use crate::gpu_plan::device::{ALIGNMENT, BufferId};
use crate::gpu_plan::image::dispatch::{BoundOutput, GpuSlot};
use crate::gpu_plan::image::resample::ResampleDispatch;
use crate::gpu_plan::image::stages::{Stage, Stages};
use crate::gpu_plan::kernel::Kernel;
use crate::gpu_plan::results::BatchResults;
use crate::layout::Selection;
use std::borrow::Borrow;

const DIGIT_BUFFER: BufferId = BufferTable::LATE;

/// Collects the slots of a batch, and the buffers that they use.
pub(super) struct WorkBuilder<'a> {
    context: &'a DeviceContext,
    pub buffers: BufferTable,
    stages: Stages,
    /// Each of these runs to its end before the next.
    rounds: Vec<Round<'a>>,
}

struct Round<'a> {
    stages: Vec<Stage>,
    /// Its kernels write this texture, if any.
    texture: Option<&'a wgpu::TextureView>,
    /// These follow its stages.
    resamples: Vec<ResampleDispatch>,
    /// These follow its kernels.
    copies: Vec<TextureCopy>,
}

/// What a dispatch of any kernel has.
struct Dispatch<'a> {
    kernel: Kernel,
    plan: Vec<u32>,
    input: Option<BufferId>,
    output: &'a BoundOutput,
    workgroups: u32,
    bytes: u64,
}

impl<'a> WorkBuilder<'a> {
    pub fn new(context: &'a DeviceContext) -> Self {
        let stages = Stages::new(context.limits, DIGIT_BUFFER);
        Self { context, buffers: BufferTable::default(), stages, rounds: Vec::new() }
    }

    /// Adds a view whose result has this number in the batch.
    pub fn add(
        &mut self,
        number: usize,
        view: &Selection<impl Borrow<ImageUpload>>,
        slot: GpuSlot,
    ) -> Result<()> {
        let view = view.map(|part, _| {
            let ImageUpload { image, buffers } = part.borrow();
            Ok((image, self.buffers.ids(buffers)))
        })?;
        self.stages.add(&view, slot, number)
    }

    /// Names the texture that the kernels of the views so far write, if any, and the copies that follow them. All of
    /// that comes before any later view.
    pub fn end_round(&mut self, texture: Option<&'a wgpu::TextureView>, copies: Vec<TextureCopy>) {
        let Stages { stages, .. } =
            std::mem::replace(&mut self.stages, Stages::new(self.context.limits, DIGIT_BUFFER));
        if !stages.iter().all(Stage::is_empty) {
            self.rounds.push(Round { stages, texture, resamples: Vec::new(), copies });
        }
    }

    /// Ends a round whose views are regions, with the dispatches that resample them.
    pub fn end_resampled_round(&mut self, resamples: Vec<ResampleDispatch>) {
        let Stages { stages, .. } =
            std::mem::replace(&mut self.stages, Stages::new(self.context.limits, DIGIT_BUFFER));
        self.rounds.push(Round { stages, texture: None, resamples, copies: Vec::new() });
    }

    /// Takes the staging buffers of the coded bytes, and what the host has found out about each image.
    pub fn finish(mut self, staging: Vec<StagingBuffer>, results: Vec<Result<()>>) -> Result<Work> {
        self.end_round(None, Vec::new());
        let rounds = std::mem::take(&mut self.rounds);
        let stages = rounds.iter().flat_map(|round| &round.stages);
        let assembling =
            stages.filter(|stage| stage.digit_bytes > 0 || !stage.assemblies.dispatches.is_empty());
        if let Some(bytes) = assembling.map(|stage| stage.digit_bytes.max(ALIGNMENT)).max() {
            // The first scratch buffer may hold the assembled pixels.
            self.buffers.set_late(self.context.scratch_buffers(&[ALIGNMENT, bytes])?.remove(1));
        }
        let mut work =
            Work::new(self.context, staging, BatchResults::new(results, Error::damaged_patch))?;
        let token = work.batch.token;
        for Round { stages, texture, resamples, copies } in rounds {
            for Stage { decodes, assemblies, .. } in &stages {
                for dispatch in &decodes.dispatches {
                    let jobs = dispatch.jobs.iter().map(|job| (job.status_at, job.workgroups()));
                    let dispatch = Dispatch {
                        kernel: Kernel::DecodeImage(dispatch.kernel),
                        plan: dispatch.words(token),
                        input: dispatch.coded,
                        output: &dispatch.output,
                        workgroups: dispatch.workgroups,
                        bytes: dispatch.bytes,
                    };
                    self.launch(&mut work, texture, dispatch, jobs)?;
                }
                for dispatch in &assemblies.dispatches {
                    let jobs = dispatch.jobs.iter().map(|job| (job.status_at, job.workgroups()));
                    let dispatch = Dispatch {
                        kernel: Kernel::Assemble(dispatch.kernel),
                        plan: dispatch.words(token),
                        input: Some(DIGIT_BUFFER),
                        output: &dispatch.output,
                        workgroups: dispatch.workgroups,
                        bytes: dispatch.bytes,
                    };
                    self.launch(&mut work, texture, dispatch, jobs)?;
                }
            }
            for dispatch in &resamples {
                let jobs = dispatch.jobs.iter().map(|job| (job.status_at, job.workgroups()));
                let dispatch = Dispatch {
                    kernel: Kernel::Resample(dispatch.kernel),
                    plan: dispatch.words(token),
                    input: Some(dispatch.input),
                    output: &dispatch.output,
                    workgroups: dispatch.workgroups,
                    bytes: dispatch.bytes,
                };
                self.launch(&mut work, None, dispatch, jobs)?;
            }
            work.passes.copy(copies);
        }
        Ok(work)
    }

    /// Each of the `jobs` is the number of a result, and how many workgroups must report to it that they finished.
    fn launch(
        &self,
        work: &mut Work,
        texture: Option<&wgpu::TextureView>,
        dispatch: Dispatch,
        jobs: impl Iterator<Item = (u32, u32)>,
    ) -> Result<()> {
        for (result, workgroups) in jobs {
            work.batch.workgroups[result as usize] += workgroups;
        }
        let context = self.context;
        let plan = &work.uploads.push_mut(context.plans.take_with(&dispatch.plan)?).device;
        // The padding kernel reads no coded bytes, but something must be bound in their place.
        let input = dispatch.input.map_or(plan, |buffer| self.buffers.get(buffer));
        let output = match dispatch.output {
            BoundOutput::Buffer(range) => self.buffers.bind(range),
            BoundOutput::Texture => {
                wgpu::BindingResource::TextureView(texture.expect("a slot lies in it"))
            }
        };
        let buffers = [plan, input, &work.status.device].map(wgpu::Buffer::as_entire_binding);
        let kernel = context.bind(dispatch.kernel, buffers.into_iter().chain([output]))?;
        // The grid may have more workgroups than the jobs need. Those find no rows to write.
        let rows = dispatch.workgroups.div_ceil(context.limits.grid_side);
        let grid = [dispatch.workgroups.div_ceil(rows), rows];
        work.passes.launch(&context.limits, kernel.launch(0, grid, dispatch.bytes));
        Ok(())
    }
}
