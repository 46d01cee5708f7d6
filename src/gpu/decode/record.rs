//! Decoding to the application's buffers and textures, from files or from resident images.

use super::super::device::context::DeviceContext;
use super::super::device::work::Work;
use super::super::wgpu;
use super::launch::WorkBuilder;
use super::resident::ResidentImage;
use super::target::Target;
use super::upload::{ImageUpload, stream};
use crate::error::{Error, Result};
use crate::gpu_plan::device::ALIGNMENT;
use crate::gpu_plan::image::open::OpenedView;
use crate::gpu_plan::image::scratch::{ScratchRounds, scratch_bytes};
use crate::gpu_plan::results::borrowed;
use crate::layout::{Selection, View};
use crate::limits::Limits;
use crate::reader::Reader;
use rayon::prelude::*;
use std::borrow::Borrow;

/// Uploads the patches under each view, and gives the work that decodes them.
pub(crate) fn prepare_views(
    context: &DeviceContext,
    views: &[Result<OpenedView>],
    target: &Target,
) -> Result<Work> {
    let upload = stream(context, &views.iter().map(borrowed).collect::<Vec<_>>())?;
    let (mut builder, mut results) = (WorkBuilder::new(context), vec![Ok(()); views.len()]);
    add_views(context, &mut builder, upload.items.iter().enumerate(), target, &mut results)?;
    builder.finish(upload.staging, results)
}

/// Gives the work that decodes views of images which are already on the device.
pub(crate) fn prepare_resident(
    context: &DeviceContext,
    views: &[View<impl Borrow<ResidentImage>>],
    target: &Target,
) -> Result<Work> {
    let selections: Vec<_> =
        views.iter().map(|view| view.source.borrow().select(view, &target.layout)).collect();
    let (mut builder, mut results) = (WorkBuilder::new(context), vec![Ok(()); views.len()]);
    add_views(context, &mut builder, selections.iter().enumerate(), target, &mut results)?;
    builder.finish(Vec::new(), results)
}

/// Gives the work that fills a texture's layers from the files' pages, and its mip levels from their levels.
pub(crate) fn prepare_texture(
    context: &DeviceContext,
    files: &[Reader],
    texture: &wgpu::Texture,
    limits: &Limits,
) -> Result<Work> {
    let targets = Target::mip_levels(texture)?;
    let pages = files
        .iter()
        .enumerate()
        .flat_map(|(number, file)| (0..file.spec().pages).map(move |page| (number, page)));
    targets[0].check_room_for(files.iter().map(|file| file.spec().pages as usize).sum())?;
    let layers: Vec<_> = pages.collect();

    let open = |target: &Target, layer: usize| {
        let ((number, page), size) = (layers[layer], target.layout.size());
        let spec = files[number].spec();
        let Some(level) = spec.levels().position(|level| level == size) else {
            return Err(Error::invalid(format!(
                "the texture has a mip level of {}x{}, and the file ({spec}) has no level of that size; encode it with overviews",
                size.0, size.1
            )));
        };
        let view = View::new(()).page(page).level(level as u32).place(0, 0, layer as u32);
        files[number].open_view(&view, &target.layout, limits)
    };
    let views = (0..targets.len() * layers.len()).into_par_iter();
    let views: Vec<_> =
        views.map(|view| open(&targets[view / layers.len()], view % layers.len())).collect();
    let upload = stream(context, &views.iter().map(borrowed).collect::<Vec<_>>())?;

    // A file with a fault in any of its views is left out of every mip level.
    let numbers = || layers.iter().map(|&(number, _)| number);
    let mut results = vec![Ok(()); files.len()];
    for (number, view) in numbers().cycle().zip(&upload.items) {
        results[number] = results[number].clone().and(borrowed(view).map(drop));
    }
    let mut builder = WorkBuilder::new(context);
    for (target, views) in targets.iter().zip(upload.items.chunks(layers.len().max(1))) {
        add_views(context, &mut builder, numbers().zip(views), target, &mut results)?;
    }
    builder.finish(upload.staging, results)
}

/// Adds views, each with the number of its result, unless that result is a failure already. A view that has no
/// place of its own goes to the slot with that number.
pub(super) fn add_views<'a, 'v, P: Borrow<ImageUpload> + 'v>(
    context: &DeviceContext,
    builder: &mut WorkBuilder<'a>,
    views: impl Iterator<Item = (usize, &'v Result<Selection<P>>)>,
    target: &'a Target,
    results: &mut [Result<()>],
) -> Result<()> {
    let (mut copied, mut rounds) = (Vec::new(), ScratchRounds::new(context.limits, ALIGNMENT));
    for (number, view) in views {
        let add = |()| {
            let view = borrowed(view)?;
            let (shape, place) =
                (view.shape_in(&target.shape), view.place.unwrap_or([0, 0, number as u32]));
            if shape.width == 0 || shape.height == 0 {
                return Ok(());
            }
            match target.copied(&view.route)? {
                None => {
                    let slot = target.slot(place[2], &mut builder.buffers);
                    builder.add(number, view, slot.within(&shape, place[0], place[1]))
                }
                Some(texture) => {
                    rounds.add(copied.len(), &shape)?;
                    copied.push((number, view, texture, place));
                    Ok(())
                }
            }
        };
        results[number] = results[number].clone().and_then(add);
    }
    builder.end_round(target.storage_view(), Vec::new());
    if copied.is_empty() {
        return Ok(());
    }
    let scratch = context.scratch_buffer(scratch_bytes(rounds.rounds.iter().flatten()))?;
    let scratch_id = builder.buffers.id(&scratch);
    for round in rounds.rounds {
        let mut copies = Vec::new();
        for piece in round {
            let (number, view, texture, place) = &copied[piece.image];
            let rows = view.in_rows(piece.rows.clone()).map(|&part, _| Ok(part.borrow()))?;
            match builder.add(*number, &rows, piece.slot(scratch_id, texture.is_bgr())) {
                Ok(()) => copies.push(texture.copy(&piece, *place, &scratch)),
                Err(error) => results[*number] = Err(error),
            }
        }
        builder.end_round(None, copies);
    }
    Ok(())
}
