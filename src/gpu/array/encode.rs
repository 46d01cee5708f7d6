//! Encoding arrays that are on the GPU.

use super::super::device::buffers::{BufferTable, bind_range};
use super::super::device::context::DeviceContext;
use super::super::device::passes::{Launch, Passes};
use super::super::device::staging::StagingBuffer;
use super::super::device::status::Status;
use super::super::wgpu;
use super::types::{GpuArray, ResidentArray, traits_of};
use crate::error::{Error, Result};
use crate::gpu_plan::array::dispatch::PlanWords;
use crate::gpu_plan::array::encode::{EncodePlan, step_grids};
use crate::gpu_plan::array::types::check_within;
use crate::gpu_plan::kernel::Kernel;
use crate::gpu_plan::results::{BatchResults, STATUS_BYTES};

/// Records the encoding of each array, and the copy of their sizes to byte `offset` of `sizes`.
pub(crate) fn record(
    context: &DeviceContext,
    encoder: &mut wgpu::CommandEncoder,
    arrays: &[(GpuArray, ResidentArray)],
    sizes: &wgpu::Buffer,
    offset: u64,
) -> Result<Status> {
    if !sizes.usage().contains(wgpu::BufferUsages::COPY_DST) {
        return Err(Error::invalid("the buffer for the sizes needs the usage COPY_DST"));
    }
    let size_bytes = 4 * arrays.len() as u64;
    check_within(traits_of(sizes), offset, size_bytes)?;
    if arrays.is_empty() {
        return Ok(Status::ready(new_batch(0)));
    }
    let prepared = prepare(context, arrays)?;
    let status = context.statuses.take(STATUS_BYTES * arrays.len() as u64)?;
    prepared.record(encoder, None);
    encoder.copy_buffer_to_buffer(&prepared.records, 0, sizes, offset, size_bytes);
    encoder.copy_buffer_to_buffer(&prepared.records, size_bytes, &status.host, 0, status.bytes);
    prepared.plans.free_after(encoder);
    Ok(Status::after(encoder, &context.device, status, prepared.batch))
}

/// The encoding kernels report no faults, so only their count of finished workgroups can fail an array.
fn new_batch(arrays: usize) -> BatchResults {
    BatchResults::new(vec![Ok(()); arrays], Error::damaged_block)
}

pub(crate) fn prepare(
    context: &DeviceContext,
    arrays: &[(GpuArray, ResidentArray)],
) -> Result<PreparedArrays> {
    context.check_compute()?;
    let mut buffers = BufferTable::default();
    let spans: Vec<_> = arrays
        .iter()
        .map(|(raw, coded)| (raw.span(&mut buffers), coded.span(&mut buffers)))
        .collect();
    let plan = EncodePlan::new(context.limits, &spans)?;
    let record_bytes = plan.scratch_sizes[0];
    let scratch = context.scratch_buffers(&plan.scratch_sizes)?;
    let records = scratch[0].clone();
    let (plan, workgroups) = plan.finish(&buffers.ids(&scratch));
    let mut batch = new_batch(arrays.len());
    batch.workgroups = workgroups;

    let PlanWords { words, factors, plans } = plan.words(batch.token);
    let staging = context.plans.take_with(&words)?;
    // Every dispatch of one step must run before any of the next.
    let mut steps: [Vec<Launch>; 5] = Default::default();
    for (dispatch, plan) in plan.dispatches.iter().zip(plans) {
        let [raw, streams, coded, _] =
            dispatch.windows.each_ref().map(|window| Some(buffers.bind(window.as_ref()?)));
        let plan = Some(bind_range(&staging.device, &plan));
        let factors = Some(bind_range(&staging.device, &factors));
        // An empty array has no elements, but something must be bound in their place.
        let resources = [
            plan.clone(),
            factors,
            raw.or(plan),
            streams,
            coded,
            Some(records.as_entire_binding()),
        ];
        let kernel =
            context.bind(Kernel::Array(dispatch.kernel), resources.into_iter().flatten())?;
        for (step, grid) in
            step_grids(dispatch.job_count, dispatch.workgroups).into_iter().enumerate()
        {
            // The second and fourth steps do not touch the elements.
            let bytes = if step % 2 == 0 { dispatch.bytes() } else { 0 };
            steps[step].push(kernel.launch(step, [grid, 1], bytes));
        }
    }
    let mut passes = Passes::default();
    for launch in steps.into_iter().flatten() {
        passes.launch(&context.limits, launch);
    }
    Ok(PreparedArrays { plans: staging, records, record_bytes, passes, batch })
}

/// A batch with its buffers. It can be recorded any number of times.
pub(crate) struct PreparedArrays {
    plans: StagingBuffer,
    /// This buffer starts with the coded arrays' sizes, which their status words follow.
    records: wgpu::Buffer,
    record_bytes: u64,
    passes: Passes,
    batch: BatchResults,
}

impl PreparedArrays {
    pub fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        timestamps: Option<wgpu::ComputePassTimestampWrites>,
    ) {
        self.plans.send(encoder);
        encoder.clear_buffer(&self.records, 0, Some(self.record_bytes));
        self.passes.record(encoder, timestamps);
    }
}
