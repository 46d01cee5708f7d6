//! Verifies the requested patches and writes them to staging buffers, on many threads.

use super::super::device::context::DeviceContext;
use super::super::device::staging::StagingBuffer;
use super::super::wgpu::{self, WriteOnly};
use crate::error::{Error, Result};
use crate::gpu_plan::image::upload::{
    PlacedBand, UploadRequest, UploadTask, UploadedImage, place_bands,
};
use crate::gpu_plan::results::borrowed;
use rayon::prelude::*;

/// A window of an image on the GPU.
pub(crate) struct ImageUpload {
    pub image: UploadedImage,
    /// Each of the image's bands lies in the buffer at its position here.
    pub buffers: Vec<wgpu::Buffer>,
}

/// A batch of images on their way to the GPU.
pub(crate) struct BatchUpload {
    pub images: Vec<Result<ImageUpload>>,
    /// These hold the images, and are unmapped.
    pub staging: Vec<StagingBuffer>,
}

/// Uploads through the context's ring, for one use.
pub(crate) fn stream(
    context: &DeviceContext,
    requests: &[Result<UploadRequest>],
) -> Result<BatchUpload> {
    upload(context, requests, |bytes| context.coded.take(bytes))
}

/// Uploads to the buffers that `take` gives.
pub(super) fn upload(
    context: &DeviceContext,
    requests: &[Result<UploadRequest>],
    take: impl Fn(u64) -> Result<StagingBuffer>,
) -> Result<BatchUpload> {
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
    Ok(BatchUpload { images, staging })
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
