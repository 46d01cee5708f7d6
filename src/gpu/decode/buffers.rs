//! Decoding whole images to buffers that the decoder makes.

use super::super::device::buffers::bind_range;
use super::super::device::context::DeviceContext;
use super::super::device::work::{Outcome, Work};
use super::super::wgpu::{self, BufferUsages as Usage};
use super::launch::WorkBuilder;
use super::upload::{BatchUpload, stream};
use crate::container::{CodedImage, Header};
use crate::error::{Error, Result};
use crate::gpu_plan::device::{ALIGNMENT, BufferPacker};
use crate::gpu_plan::image::dispatch::{GpuSlot, SlotStart};
use crate::gpu_plan::image::upload::UploadRequest;
use crate::gpu_plan::results::borrowed;
use crate::info::Info;
use crate::layout::{Layout, VisibleArea};
use std::fmt;

/// Decoded pixels in GPU memory, laid out as in an [`Image`](crate::Image).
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
    mut batch: Vec<Result<CodedImage>>,
) -> Result<(Work, Vec<Result<GpuImage>>)> {
    // An image that fits no buffer is not uploaded.
    for coded in &mut batch {
        if let Ok(image) = coded
            && let Err(error) = stored_bytes(&image.header, context.limits.buffer_bytes)
        {
            *coded = Err(error);
        }
    }
    let upload = stream(context, &UploadRequest::whole_images(&context.limits, &batch))?;
    place_in_buffers(context, &batch, upload)
}

/// Does the part of [`prepare`] that follows the upload.
pub(crate) fn place_in_buffers(
    context: &DeviceContext,
    batch: &[Result<CodedImage>],
    upload: BatchUpload,
) -> Result<(Work, Vec<Result<GpuImage>>)> {
    let largest = context.limits.buffer_bytes;
    let mut packer = BufferPacker::new(largest, ALIGNMENT);
    let mut places = Vec::new();
    for uploaded in &upload.images {
        let bytes =
            borrowed(uploaded).and_then(|uploaded| stored_bytes(&uploaded.image.header, largest));
        places.push(bytes.map(|bytes| packer.place(bytes)));
    }
    let create = |&size| context.buffer("l3 pixels", size, Usage::STORAGE | Usage::COPY_SRC);
    let buffers: Vec<_> = context.catch_errors(|| packer.sizes.iter().map(create).collect())?;

    let mut builder = WorkBuilder::new(context, None);
    let add = |number: usize| {
        let (buffer, offset) = places[number].clone()?;
        let buffer = buffers[buffer].clone();
        let info = borrowed(&batch[number])?.info();
        let start = SlotStart::Buffer(builder.buffers.id(&buffer), offset);
        let slot = GpuSlot { shape: &Layout::of(&info).shape()?, is_bgr: false, start };
        let visible = VisibleArea::whole(info.width, info.height);
        builder.add(number, borrowed(&upload.images[number])?, &visible, None, slot)?;
        Ok(GpuImage { buffer, offset, info })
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
fn stored_bytes(header: &Header, largest_buffer: u64) -> Result<u64> {
    let bytes = (header.image_bytes() as u64).next_multiple_of(4);
    if bytes > largest_buffer {
        return Err(Error::too_large(format!(
            "the image takes {bytes} bytes, and this GPU's buffers hold {largest_buffer}; \
             decode it to host memory"
        )));
    }
    Ok(bytes)
}
