//! Turns a plan of several steps into passes.

use super::super::device::buffers::{BufferTable, bind_range};
use super::super::device::context::DeviceContext;
use super::super::device::passes::Passes;
use super::super::device::staging::StagingBuffer;
use super::super::device::work::Work;
use super::super::wgpu;
use crate::error::Result;
use crate::gpu_plan::array::dispatch::{ArrayPlan, PlanWords};
use crate::gpu_plan::kernel::Kernel;
use crate::gpu_plan::results::BatchResults;

/// Gives the buffer that holds the plan, and the passes. The kernels bind the plan, the CRC factors, this many of
/// their `windows`, and then the `others` whole.
pub(super) fn launch(
    context: &DeviceContext,
    plan: &ArrayPlan,
    token: u32,
    buffers: &BufferTable,
    windows: usize,
    others: &[&wgpu::Buffer],
) -> Result<(StagingBuffer, Passes)> {
    let PlanWords { words, factors, plans } = plan.words(token);
    let staging = context.plans.take_with(&words)?;
    let mut launches = Vec::new();
    for (dispatch, plan) in plan.dispatches.iter().zip(plans) {
        // An empty array has no window, but something must be bound in its place.
        let lacks_one = dispatch.windows[..windows].iter().any(Option::is_none);
        let spare = || context.buffer("l3 spare", 16, wgpu::BufferUsages::STORAGE);
        let spare = lacks_one.then(|| context.catch_errors(spare)).transpose()?;
        let windows = dispatch.windows[..windows].iter().filter_map(|window| match window {
            Some(window) => Some(buffers.bind(window)),
            None => spare.as_ref().map(wgpu::Buffer::as_entire_binding),
        });
        let resources =
            [&plan, &factors].map(|bytes| bind_range(&staging.device, bytes)).into_iter();
        let resources =
            resources.chain(windows).chain(others.iter().map(|buffer| buffer.as_entire_binding()));
        let kernel = context.bind(Kernel::Array(dispatch.kernel), resources)?;
        for (step, grid) in
            dispatch.kernel.grids(dispatch.job_count, dispatch.workgroups).into_iter().enumerate()
        {
            let bytes = if dispatch.kernel.touches_elements(step) { dispatch.bytes() } else { 0 };
            launches.push((step, kernel.launch(step, grid, bytes)));
        }
    }
    // Every dispatch of one step must run before any of the next.
    launches.sort_by_key(|&(step, _)| step);
    let mut passes = Passes::default();
    for (_, launch) in launches {
        passes.launch(&context.limits, launch);
    }
    Ok((staging, passes))
}

/// Does what [`launch`] does, for kernels that bind the status of these results after all `others`.
pub(super) fn launch_with_status(
    context: &DeviceContext,
    (plan, results): (&ArrayPlan, BatchResults),
    buffers: &BufferTable,
    windows: usize,
    others: &[&wgpu::Buffer],
) -> Result<Work> {
    let mut work = Work::new(context, Vec::new(), results)?;
    let others = [others, &[&work.status.device]].concat();
    let (plans, passes) = launch(context, plan, work.batch.token, buffers, windows, &others)?;
    (work.uploads, work.passes) = (vec![plans], passes);
    Ok(work)
}
