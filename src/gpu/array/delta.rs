//! Encoding and applying deltas that are on the GPU.

use super::super::device::buffers::BufferTable;
use super::super::device::context::DeviceContext;
use super::super::device::work::Work;
use super::encode::PreparedArrays;
use super::launch::{launch, launch_with_status};
use super::types::{GpuArray, ResidentArray};
use crate::error::Result;
use crate::gpu_plan::array::delta::DeltaPlan;

pub(crate) fn prepare_encoding(
    context: &DeviceContext,
    deltas: &[(GpuArray, GpuArray, ResidentArray)],
) -> Result<PreparedArrays> {
    context.check_compute()?;
    let mut buffers = BufferTable::default();
    let spans: Vec<_> = deltas
        .iter()
        .map(|(new, base, coded)| {
            (new.span(&mut buffers), base.span(&mut buffers), coded.span(&mut buffers))
        })
        .collect();
    let (DeltaPlan { jobs, results: batch }, record_bytes) =
        DeltaPlan::encoding(context.limits, &spans)?;
    let records = context.scratch_buffer(record_bytes)?;
    let (plans, passes) = launch(context, &jobs, batch.token, &buffers, 3, &[&records])?;
    Ok(PreparedArrays { plans, records, record_bytes, passes, batch })
}

pub(crate) fn prepare_applying(
    context: &DeviceContext,
    deltas: &[(ResidentArray, GpuArray)],
) -> Result<Work> {
    context.check_compute()?;
    let mut buffers = BufferTable::default();
    let spans: Vec<_> = deltas
        .iter()
        .map(|(coded, base)| (coded.span(&mut buffers), base.span(&mut buffers)))
        .collect();
    let DeltaPlan { jobs, results } = DeltaPlan::applying(context.limits, &spans)?;
    launch_with_status(context, (&jobs, results), &buffers, 2, &[])
}
