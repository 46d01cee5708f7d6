//! Decoding and verifying arrays that are on the GPU.

use super::super::device::buffers::{BufferTable, bind_range};
use super::super::device::context::DeviceContext;
use super::super::device::staging::StagingBuffer;
use super::super::device::work::Work;
use super::types::{ArrayRead, ResidentArray, traits_of};
use crate::error::Result;
use crate::gpu_plan::array::dispatch::PlanWords;
use crate::gpu_plan::array::read::{ElementSelection, ReadPlan};
use crate::gpu_plan::kernel::Kernel;
use std::borrow::Borrow;

pub(crate) fn prepare_checksums(
    context: &DeviceContext,
    arrays: &[impl Borrow<ResidentArray>],
) -> Result<Work> {
    context.check_compute()?;
    let mut buffers = BufferTable::default();
    let mut plan = ReadPlan::new(context.limits, arrays.len())?;
    for (number, coded) in arrays.iter().enumerate() {
        plan.add_checksums(number, &coded.borrow().span(&mut buffers));
    }
    work_for(context, plan, &buffers, Vec::new())
}

/// Gives the work that decodes the reads. It first sends `uploads`, which may hold their coded arrays.
pub(crate) fn prepare_reads(
    context: &DeviceContext,
    reads: &[ArrayRead],
    uploads: Vec<StagingBuffer>,
) -> Result<Work> {
    context.check_compute()?;
    let mut buffers = BufferTable::default();
    let mut plan = ReadPlan::new(context.limits, reads.len())?;
    for (number, read) in reads.iter().enumerate() {
        let selection = match read.selection {
            ElementSelection::Whole => ElementSelection::Whole,
            ElementSelection::From(first) => ElementSelection::From(first),
            ElementSelection::Rows { elements, numbers, offset } => {
                let numbers = (buffers.id(numbers), traits_of(numbers));
                ElementSelection::Rows { elements, numbers, offset }
            }
        };
        plan.add_read(
            number,
            &read.coded.span(&mut buffers),
            selection,
            &read.output.span(&mut buffers),
        );
    }
    work_for(context, plan, &buffers, uploads)
}

fn work_for(
    context: &DeviceContext,
    plan: ReadPlan,
    buffers: &BufferTable,
    uploads: Vec<StagingBuffer>,
) -> Result<Work> {
    let mut work = Work::new(context, uploads, plan.results)?;
    let PlanWords { words, factors, plans } = plan.jobs.words(work.batch.token);
    let staging = context.plans.take_with(&words)?;
    for (dispatch, plan) in plan.jobs.dispatches.iter().zip(plans) {
        let [head, coded, output, numbers] =
            dispatch.windows.each_ref().map(|window| Some(buffers.bind(window.as_ref()?)));
        let resources = [
            Some(bind_range(&staging.device, &plan)),
            // Verifying reads the CRC factors at the binding where decoding reads the rows' numbers.
            numbers.or(Some(bind_range(&staging.device, &factors))),
            head,
            coded,
            Some(work.status.device.as_entire_binding()),
            output,
        ];
        let kernel =
            context.bind(Kernel::Array(dispatch.kernel), resources.into_iter().flatten())?;
        work.passes
            .launch(&context.limits, kernel.launch(0, [dispatch.workgroups, 1], dispatch.bytes()));
    }
    work.uploads.push(staging);
    Ok(work)
}
