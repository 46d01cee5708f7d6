//! Verifies the requested patches and writes them to staging buffers, on many threads.

use super::super::device::context::DeviceContext;
use super::super::device::staging::StagingBuffer;
use super::super::wgpu::{self, WriteOnly};
use crate::container::CodedImage;
use crate::error::{Error, Result};
use crate::gpu_plan::image::upload::{
    PlacedBand, UploadRequest, UploadTask, UploadedImage, place_bands,
};
use crate::gpu_plan::results::borrowed;
use crate::layout::Selection;
use rayon::prelude::*;
use std::borrow::Borrow;

/// A window of an image on the GPU.
pub(crate) struct ImageUpload {
    pub image: UploadedImage,
    /// Each of the image's bands lies in the buffer at its position here.
    pub buffers: Vec<wgpu::Buffer>,
}

/// A batch on its way to the GPU.
pub(crate) struct BatchUpload<T> {
    pub items: Vec<Result<T>>,
    /// These hold the coded bytes, and are unmapped.
    pub staging: Vec<StagingBuffer>,
}

/// Uploads the patches that each view shows through the context's ring, for one use.
pub(crate) fn stream<'a>(
    context: &DeviceContext,
    views: &[Result<&Selection<impl Borrow<CodedImage<'a>> + Sync>>],
) -> Result<BatchUpload<Selection<ImageUpload>>> {
    let parts: Vec<_> = views.iter().flatten().flat_map(|view| view.parts()).collect();
    let requests = parts.into_par_iter().map(|(coded, visible)| {
        let coded: &CodedImage = coded.borrow();
        UploadRequest::new(&context.limits, coded, visible.window(&coded.header))
    });
    let BatchUpload { items, staging } =
        upload(context, &requests.collect::<Vec<_>>(), |bytes| context.coded.take(bytes))?;
    let mut uploaded = items.into_iter();
    let regroup = |view: &Result<&Selection<_>>| {
        let view = view.clone()?;
        // All of the view's parts are taken, even if one has failed, so that the next view gets its own.
        let mut own = uploaded.by_ref().take(view.parts().count()).collect::<Vec<_>>().into_iter();
        view.map(|_, _| own.next().expect("each part was requested"))
    };
    Ok(BatchUpload { items: views.iter().map(regroup).collect(), staging })
}

/// Uploads to the buffers that `take` gives.
pub(super) fn upload(
    context: &DeviceContext,
    requests: &[Result<UploadRequest>],
    take: impl Fn(u64) -> Result<StagingBuffer>,
) -> Result<BatchUpload<ImageUpload>> {
    let (bands, sizes) = place_bands(&context.limits, requests);
    let staging = sizes.into_iter().map(take).collect::<Result<Vec<_>>>()?;
    let failures = write_bands(&bands, &staging)?;
    context.unmap(&staging)?;

    let start = |request| {
        let request: &UploadRequest = borrowed(request)?;
        Ok(ImageUpload { image: request.image(), buffers: Vec::new() })
    };
    let mut images: Vec<_> = requests.iter().map(start).collect();
    // The failures are applied backwards, so that an image keeps its first.
    for (image, error) in failures.into_iter().rev() {
        images[image] = Err(error);
    }
    for band in bands {
        if let Ok(upload) = &mut images[band.image] {
            upload.image.bands.push(band.uploaded());
            upload.buffers.push(staging[band.buffer].device.clone());
        }
    }
    Ok(BatchUpload { items: images, staging })
}

/// Gives the image's number and the error of each task that failed, in order.
fn write_bands(bands: &[PlacedBand], staging: &[StagingBuffer]) -> Result<Vec<(usize, Error)>> {
    let mut views =
        staging.iter().map(|buffer| buffer.mapped(0..buffer.bytes)).collect::<Result<Vec<_>>>()?;
    let mut unwritten: Vec<_> = views.iter_mut().map(|view| MappedBytes(view.slice(..))).collect();
    let mut tasks = Vec::new();
    for band in bands {
        let buffer = &mut unwritten[band.buffer];
        let mut index = buffer.take(band.index_bytes());
        for task in band.tasks() {
            tasks.push((
                band.image,
                index.take(task.index_bytes),
                buffer.take(task.stream_bytes),
                task,
            ));
        }
    }
    let run =
        |(image, mut index, mut streams, task): (usize, MappedBytes, MappedBytes, UploadTask)| {
            let written = task.run(&mut |entries, bytes| {
                index.take(entries.len()).0.copy_from_slice(entries);
                streams.take(bytes.len()).0.copy_from_slice(bytes);
            });
            written.err().map(|error| (image, error))
        };
    Ok(tasks.into_par_iter().filter_map(run).collect())
}

/// Mapped bytes that one task writes.
struct MappedBytes<'a>(WriteOnly<'a, [u8]>);

// SAFETY: a `WriteOnly` is an exclusive borrow of its bytes, as `&mut [u8]` is. wgpu 31 declares it
// `Send`; wgpu 30 does so only for sized types.
#[allow(unsafe_code)]
unsafe impl Send for MappedBytes<'_> {}

impl MappedBytes<'_> {
    /// Splits off the first bytes.
    fn take(&mut self, bytes: usize) -> Self {
        Self(self.0.split_off(..bytes).expect("the buffer was sized for it"))
    }
}
