//! Decoding to the application's buffers and textures, from files or from resident images.

use super::super::device::context::DeviceContext;
use super::super::device::staging::StagingBuffer;
use super::super::device::work::Work;
use super::launch::WorkBuilder;
use super::target::Target;
use super::upload::{ImageUpload, stream, upload};
use crate::container::CodedImage;
use crate::error::Result;
use crate::gpu_plan::device::ALIGNMENT;
use crate::gpu_plan::image::open::OpenedView;
use crate::gpu_plan::image::scratch::{ScratchRounds, scratch_bytes};
use crate::gpu_plan::image::upload::UploadRequest;
use crate::gpu_plan::results::borrowed;
use crate::info::Info;
use crate::layout::{Mapping, View};
use rayon::prelude::*;
use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

/// A verified image that stays on the GPU in its coded form, to be decoded again and again.
///
/// Clones are cheap. Images that were uploaded together share buffers, which are freed with the last.
#[derive(Clone)]
pub struct ResidentImage(Arc<(ImageUpload, Info)>);

impl ResidentImage {
    /// Size, pixel type and metadata.
    pub fn info(&self) -> &Info {
        &self.0.1
    }
}

impl fmt::Debug for ResidentImage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ResidentImage")
            .field("width", &self.info().width)
            .field("height", &self.info().height)
            .field("pixel_type", &self.info().pixel_type)
            .field("mode", &self.info().mode)
            .finish_non_exhaustive()
    }
}

/// Verifies images and uploads them to buffers of their own.
pub(crate) fn upload_resident(
    context: &DeviceContext,
    batch: &[Result<CodedImage>],
) -> Result<Vec<Result<ResidentImage>>> {
    let requests = UploadRequest::whole_images(&context.limits, batch);
    let images =
        upload(context, &requests, |bytes| StagingBuffer::resident(&context.device, bytes))?.images;
    let images = images.into_iter().zip(batch);
    Ok(images
        .map(|(image, coded)| Ok(ResidentImage(Arc::new((image?, borrowed(coded)?.info())))))
        .collect())
}

/// Uploads the patches under each view, and gives the work that decodes them.
pub(crate) fn prepare_views(
    context: &DeviceContext,
    views: &[Result<OpenedView>],
    target: &Target,
) -> Result<Work> {
    let request = |view| {
        let OpenedView { coded, mapping } = borrowed(view)?;
        UploadRequest::new(&context.limits, coded, mapping.visible.window(&coded.header))
    };
    let upload = stream(context, &views.par_iter().map(request).collect::<Vec<_>>())?;
    let batch = upload.images.iter().zip(views);
    let batch = batch.map(|(image, view)| Ok((borrowed(image)?, &borrowed(view)?.mapping)));
    work_for(context, batch.collect(), upload.staging, target)
}

/// Gives the work that decodes views of images which are already on the device.
pub(crate) fn prepare_resident(
    context: &DeviceContext,
    views: &[View<impl Borrow<ResidentImage>>],
    target: &Target,
) -> Result<Work> {
    let map = |view: &View<_>| {
        let info = Borrow::<ResidentImage>::borrow(&view.source).info();
        target.layout.map(view, (info.width, info.height), info.pixel_type, &info.metadata)
    };
    let mappings: Vec<_> = views.iter().map(map).collect();
    let batch = views.iter().zip(&mappings);
    let batch = batch.map(|(view, mapping)| Ok((&view.source.borrow().0.0, borrowed(mapping)?)));
    work_for(context, batch.collect(), Vec::new(), target)
}

fn work_for(
    context: &DeviceContext,
    mut batch: Vec<Result<(&ImageUpload, &Mapping)>>,
    staging: Vec<StagingBuffer>,
    target: &Target,
) -> Result<Work> {
    let mut builder = WorkBuilder::new(context, target.storage_view());
    if let Some(texture) = target.copied() {
        let mut rounds = ScratchRounds::new(context.limits, ALIGNMENT);
        for (number, entry) in batch.iter().enumerate() {
            if entry.is_ok() {
                rounds.add(number, &target.shape)?;
            }
        }
        let scratch = context.scratch_buffer(scratch_bytes(rounds.rounds.iter().flatten()))?;
        let scratch_id = builder.buffers.id(&scratch);
        for round in rounds.rounds {
            let mut copies = Vec::new();
            for piece in round {
                let Ok((image, Mapping { visible, tables })) = batch[piece.image] else {
                    continue;
                };
                let visible = visible.in_rows(piece.rows.clone());
                let slot = piece.slot(scratch_id, texture.is_bgr());
                match builder.add(piece.image, image, &visible, tables.as_ref(), slot) {
                    Ok(()) => copies.push(texture.copy(&piece, &scratch)),
                    Err(error) => batch[piece.image] = Err(error),
                }
            }
            builder.end_round(copies);
        }
    } else {
        for (number, entry) in batch.iter_mut().enumerate() {
            let Ok((image, Mapping { visible, tables })) = *entry else { continue };
            let slot = target
                .slot(number, &mut builder.buffers)
                .expect("shaders write what is not copied");
            if let Err(error) = builder.add(number, image, visible, tables.as_ref(), slot) {
                *entry = Err(error);
            }
        }
    }
    builder.finish(staging, batch.into_iter().map(|entry| entry.map(drop)).collect())
}
