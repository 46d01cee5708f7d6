//! Encoding arrays that are on the GPU.

use super::super::device::buffers::BufferTable;
use super::super::device::context::DeviceContext;
use super::super::device::passes::Passes;
use super::super::device::staging::StagingBuffer;
use super::super::device::status::Status;
use super::super::wgpu;
use super::launch::launch;
use super::types::{GpuArray, ResidentArray, traits_of};
use crate::error::{Error, Result};
use crate::gpu_plan::array::encode::EncodePlan;
use crate::gpu_plan::array::types::check_within;
use crate::gpu_plan::results::{BatchResults, STATUS_BYTES};

/// Records the encoding of the `arrays` that `prepare` plans, and the copy of their sizes to byte `offset` of `sizes`.
pub(crate) fn record<T>(
    context: &DeviceContext,
    encoder: &mut wgpu::CommandEncoder,
    arrays: &[T],
    prepare: fn(&DeviceContext, &[T]) -> Result<PreparedArrays>,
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

    let (plans, passes) = launch(context, &plan, batch.token, &buffers, 3, &[&records])?;
    Ok(PreparedArrays { plans, records, record_bytes, passes, batch })
}

/// A batch with its buffers. It can be recorded any number of times.
pub(crate) struct PreparedArrays {
    pub(super) plans: StagingBuffer,
    /// This buffer starts with the coded arrays' sizes, which their status words follow.
    pub(super) records: wgpu::Buffer,
    pub(super) record_bytes: u64,
    pub(super) passes: Passes,
    pub(super) batch: BatchResults,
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
