//! Decoding whole images to buffers that the decoder makes.

use super::plan::{ALIGNMENT, Output, Place, Plan};
use super::ring::Slot;
use super::upload::Uploaded;
use super::wgpu::{self, BufferUsages as Usage};
use super::work::Work;
use super::{GpuDecoder, borrowed, per_image};
use crate::container::{CodedImage, Header};
use crate::error::{Error, Result};
use crate::info::Info;
use crate::layout::{Cut, Layout};

/// Decoded pixels in GPU memory, laid out as in an [`Image`](crate::Image).
#[derive(Clone, Debug)]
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
        let size = wgpu::BufferSize::new(self.info.decoded_bytes().next_multiple_of(4));
        let binding = wgpu::BufferBinding { buffer: &self.buffer, offset: self.offset, size };
        wgpu::BindingResource::Buffer(binding)
    }

    /// Size, pixel type and metadata.
    pub fn info(&self) -> &Info {
        &self.info
    }
}

impl GpuDecoder {
    /// Decodes to new buffers, and returns when the pixels are there. The images share as few
    /// buffers as the device's `max_buffer_size` allows, and each must fit in one.
    pub fn decode_to_buffers(&self, files: &[impl AsRef<[u8]> + Sync]) -> Vec<Result<GpuImage>> {
        per_image(files.len(), super::block_on(self.decode_to_buffers_async(files)))
    }

    /// [`Self::decode_to_buffers`] for async code.
    pub async fn decode_to_buffers_async(
        &self,
        files: &[impl AsRef<[u8]> + Sync],
    ) -> Vec<Result<GpuImage>> {
        let decode = async {
            let (work, images) = self.prepare_buffers(files)?;
            let (verdicts, _) = self.run(work, Vec::new()).await?;
            Ok(verdicts
                .into_iter()
                .zip(images)
                .map(|(verdict, image)| verdict.and(image))
                .collect())
        };
        per_image(files.len(), decode.await)
    }

    pub(crate) fn prepare_buffers(
        &self,
        files: &[impl AsRef<[u8]> + Sync],
    ) -> Result<(Work, Vec<Result<GpuImage>>)> {
        let batch = self.open_for_buffers(files);
        let (uploaded, slots) = self.stream(&self.whole(&batch))?;
        self.place_in_buffers(&batch, uploaded, slots)
    }

    pub(crate) fn open_for_buffers<'a>(
        &self,
        files: &'a [impl AsRef<[u8]> + Sync],
    ) -> Vec<Result<CodedImage<'a>>> {
        let (largest, mut batch) = (self.link.limits.max_buffer_size, self.open_files(files));
        for coded in &mut batch {
            if let Ok(Err(error)) = coded.as_ref().map(|coded| stored_bytes(&coded.header, largest))
            {
                *coded = Err(error);
            }
        }
        batch
    }

    pub(crate) fn place_in_buffers(
        &self,
        batch: &[Result<CodedImage>],
        uploaded: Vec<Result<Uploaded>>,
        slots: Vec<Slot>,
    ) -> Result<(Work, Vec<Result<GpuImage>>)> {
        let (largest, mut sizes) = (self.link.limits.max_buffer_size, Vec::<u64>::new());
        let mut place = |header: &Header| {
            let bytes = stored_bytes(header, largest)?;
            if sizes.last().is_none_or(|size| size.next_multiple_of(ALIGNMENT) + bytes > largest) {
                sizes.push(0);
            }
            let buffer = sizes.len() - 1;
            let offset = sizes[buffer].next_multiple_of(ALIGNMENT);
            sizes[buffer] = offset + bytes;
            Ok((buffer, offset))
        };
        let places: Vec<Result<_>> =
            uploaded.iter().map(|image| place(&borrowed(image)?.header)).collect();
        let create = |&size| self.link.buffer("l3 pixels", size, Usage::STORAGE | Usage::COPY_SRC);
        let buffers: Vec<_> = self.link.guarded(|| sizes.iter().map(create).collect())?;

        let mut plan = Plan::new(&self.link);
        let add = |number: usize| {
            let (buffer, offset) = places[number].clone()?;
            let (buffer, info) = (buffers[buffer].clone(), borrowed(&batch[number])?.info());
            let shape = &Layout::of(&info).shape()?;
            let place = Place { shape, is_bgr: false, output: Output::Buffer(&buffer, offset) };
            let cut = Cut::whole(info.width, info.height);
            plan.add(borrowed(&uploaded[number])?, &cut, None, place, number)?;
            Ok(GpuImage { buffer, offset, info })
        };
        let images: Vec<_> = (0..batch.len()).map(add).collect();
        let verdicts = images.iter().map(|image| borrowed(image).map(drop)).collect();
        Ok((Work::new(self, slots, vec![(plan.dispatches, Vec::new())], verdicts)?, images))
    }
}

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
