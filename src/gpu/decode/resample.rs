//! Decoding a batch in which some views are resized, mirrored or turned.

use super::super::device::context::DeviceContext;
use super::super::device::staging::StagingBuffer;
use super::super::device::work::Work;
use super::launch::WorkBuilder;
use super::record::add_views;
use super::target::Target;
use super::upload::ImageUpload;
use crate::error::Result;
use crate::gpu_plan::device::ALIGNMENT;
use crate::gpu_plan::image::dispatch::{GpuSlot, SlotStart};
use crate::gpu_plan::image::resample::{ResamplePlan, ScratchPlaces};
use crate::gpu_plan::results::borrowed;
use crate::layout::{Resampling, Selection};
use std::borrow::Borrow;

/// Gives the work that decodes each view to its slot, in a packed buffer. A view that has a recipe is that recipe's
/// region, in its scratch layout.
pub(crate) fn prepare(
    context: &DeviceContext,
    views: &[Result<Selection<impl Borrow<ImageUpload>>>],
    recipes: &[Option<&Resampling>],
    staging: Vec<StagingBuffer>,
    target: &Target,
) -> Result<Work> {
    let (mut builder, mut results) = (WorkBuilder::new(context), vec![Ok(()); views.len()]);
    let plain = views.iter().enumerate().filter(|&(number, _)| recipes[number].is_none());
    add_views(context, &mut builder, plain, target, &mut results)?;

    let (mut places, mut placed) = (ScratchPlaces::new(context.limits), Vec::new());
    for (number, (view, recipe)) in views.iter().zip(recipes).enumerate() {
        let Some(recipe) = *recipe else { continue };
        match borrowed(view).and_then(|view| Ok((view, places.place(recipe, &target.shape)?))) {
            Ok((view, place)) => placed.push((number, view, recipe, place)),
            Err(error) => results[number] = Err(error),
        }
    }
    if placed.is_empty() {
        return builder.finish(staging, results);
    }
    // The second scratch buffer is the digit buffer.
    let scratch = context.scratch_buffers(&[places.sizes[0], ALIGNMENT, places.sizes[1]])?;
    let [regions, rows] = [0, 2].map(|number| builder.buffers.id(&scratch[number]));
    for round in placed.chunk_by(|one, next| one.3.round == next.3.round) {
        let mut plan = ResamplePlan::new(context.limits, regions, rows);
        for &(number, view, recipe, place) in round {
            let (shape, start) =
                (&recipe.scratch.shape()?, SlotStart::Buffer(regions, place.region_at));
            let SlotStart::Buffer(buffer, at) =
                target.slot(number as u32, &mut builder.buffers).start
            else {
                unreachable!("the target is a buffer")
            };
            results[number] = builder
                .add(number, view, GpuSlot { shape, is_bgr: false, start })
                .and_then(|()| plan.add(recipe, place, (&target.shape, buffer, at), number));
        }
        builder.end_resampled_round(plan.finish());
    }
    builder.finish(staging, results)
}
