//! Decoding whole images to buffers that the decoder makes.

use super::super::device::buffers::bind_range;
use super::super::device::context::DeviceContext;
use super::super::device::work::{Outcome, Work};
use super::super::wgpu::{self, BufferUsages as Usage};
use super::launch::WorkBuilder;
use super::upload::{BatchUpload, ImageUpload, stream};
use crate::error::{Error, Result};
use crate::gpu_plan::device::{ALIGNMENT, BufferPacker};
use crate::gpu_plan::image::dispatch::{GpuSlot, SlotStart};
use crate::gpu_plan::image::open::WholeFile;
use crate::gpu_plan::results::borrowed;
use crate::image::RasterSpec;
use crate::info::Info;
use crate::layout::Selection;
use std::fmt;

/// Decoded pixels in GPU memory, laid out as in an [`Image`](crate::Image), or as the full size of a
/// [`Raster`](crate::Raster).
#[derive(Clone)]
pub struct GpuImage {
    buffer: wgpu::Buffer,
    offset: u64,
    info: Info,
}

impl GpuImage {
    /// The buffer that holds the pixels, with the usages `STORAGE` and `COPY_SRC`.
    pub fn buffer(&self) -> &wgpu::Buffer {
        &self.buffer
    }

    /// Where the pixels start in the buffer, in bytes: a multiple of 256.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The pixels, rounded up to a whole word, as a resource for a bind group.
    pub fn binding(&self) -> wgpu::BindingResource<'_> {
        bind_range(
            &self.buffer,
            &(self.offset..self.offset + self.info.decoded_bytes().next_multiple_of(4)),
        )
    }

    /// Size, pixel type and metadata.
    pub fn info(&self) -> &Info {
        &self.info
    }
}

impl fmt::Debug for GpuImage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("GpuImage")
            .field("width", &self.info.width)
            .field("height", &self.info.height)
            .field("pixel_type", &self.info.pixel_type)
            .field("offset", &self.offset)
            .finish_non_exhaustive()
    }
}

/// Uploads a batch, and makes its buffers. The images hold their pixels once the work has run.
pub(crate) fn prepare(
    context: &DeviceContext,
    batch: &[Result<WholeFile>],
) -> Result<(Work, Vec<Result<GpuImage>>)> {
    place_in_buffers(context, batch, upload(context, batch)?)
}

/// Uploads the files of a batch that fit a buffer.
pub(crate) fn upload(
    context: &DeviceContext,
    batch: &[Result<WholeFile>],
) -> Result<BatchUpload<Selection<ImageUpload>>> {
    let views = batch.iter().map(|file| {
        let file = borrowed(file)?;
        stored_bytes(&file.head.spec, context.limits.buffer_bytes).map(|_| &file.view)
    });
    stream(context, &views.collect::<Vec<_>>())
}

/// Does the part of [`prepare`] that follows the upload.
pub(crate) fn place_in_buffers(
    context: &DeviceContext,
    batch: &[Result<WholeFile>],
    upload: BatchUpload<Selection<ImageUpload>>,
) -> Result<(Work, Vec<Result<GpuImage>>)> {
    let largest = context.limits.buffer_bytes;
    let mut packer = BufferPacker::new(largest, ALIGNMENT);
    let mut places = Vec::new();
    for (uploaded, file) in upload.items.iter().zip(batch) {
        let bytes =
            borrowed(uploaded).and_then(|_| stored_bytes(&borrowed(file)?.head.spec, largest));
        places.push(bytes.map(|bytes| packer.place(bytes)));
    }
    let usage = Usage::STORAGE | Usage::COPY_SRC;
    let buffers =
        context.catch_errors(|| context.outputs.buffers(context, &packer.sizes, usage))?;

    let mut builder = WorkBuilder::new(context);
    let add = |number: usize| {
        let (buffer, offset) = places[number].clone()?;
        let buffer = buffers[buffer].clone();
        let file = borrowed(&batch[number])?;
        let start = SlotStart::Buffer(builder.buffers.id(&buffer), offset);
        let slot = GpuSlot { shape: &file.layout.shape()?, is_bgr: false, start };
        builder.add(number, borrowed(&upload.items[number])?, slot)?;
        Ok(GpuImage { buffer, offset, info: file.head.info() })
    };
    let images: Vec<_> = (0..batch.len()).map(add).collect();
    let results = images.iter().map(|image| borrowed(image).map(drop)).collect();
    Ok((builder.finish(upload.staging, results)?, images))
}

/// Gives the images that the GPU decoded, and an error in place of each of the others.
pub(crate) fn finish(
    (results, _): Outcome,
    images: Vec<Result<GpuImage>>,
) -> Vec<Result<GpuImage>> {
    results.into_iter().zip(images).map(|(result, image)| result.and(image)).collect()
}

/// Gives the bytes that an image takes in a buffer, and fails if no buffer can be that large.
fn stored_bytes(spec: &RasterSpec, largest_buffer: u64) -> Result<u64> {
    let bytes = spec.bytes_in(1).checked_next_multiple_of(4).unwrap_or(u64::MAX);
    if bytes > largest_buffer {
        return Err(Error::too_large(format!(
            "the image takes {bytes} bytes, and this GPU's buffers hold {largest_buffer}; \
             decode it to host memory"
        )));
    }
    Ok(bytes)
}
