//! The public decoder. Its methods parse the input, and hand the rest to `decode` and `array`.

use super::array::types::{ArrayRead, GpuArray, ResidentArray};
use super::decode::buffers::{self, GpuImage};
use super::decode::host;
use super::decode::resident::{self, ResidentImage};
use super::decode::target::Target;
use super::decode::{precompile, record};
use super::device::adapter;
use super::device::context::DeviceContext;
use super::device::status::Status;
use super::device::wait::{block_on, check_can_block};
use super::device::work::Work;
use super::{array, wgpu};
use crate::error::Result;
use crate::gpu_plan::array::host::HostRead;
use crate::gpu_plan::image::host::{HostSlot, PendingImage, PendingImages};
use crate::gpu_plan::image::open::{self, OpenedView, WholeFile};
use crate::gpu_plan::results::per_item;
use crate::image::{Image, RasterSpec};
use crate::layout::{Layout, View};
use crate::limits::Limits;
use crate::mode::Mode;
use crate::reader::{Reader, Source};
use rayon::prelude::*;
use std::borrow::Borrow;
use std::fmt;

/// Decodes on one wgpu device. Make one and reuse it, from any number of threads.
///
/// Every call takes files of any mix of sizes and types, verifies their checksums, and gives a
/// result for each in order. A bad file does not affect the others. The async calls work on any
/// executor: they yield while the GPU works, and do the checksums and copies while polled.
///
/// A shader is compiled the first time that a mode and pixel type meet a kind of output, unless
/// [`Self::precompile`] has done that already.
///
/// It displays as its adapter's name and API.
pub struct GpuDecoder {
    pub(crate) context: DeviceContext,
    pub(crate) limits: Limits,
}

impl GpuDecoder {
    /// Opens the first of [`adapters`](adapter::adapters) that works, which may be a software one.
    pub fn new() -> Result<Self> {
        block_on(Self::new_async())?
    }

    /// [`Self::new`] for async code.
    pub async fn new_async() -> Result<Self> {
        Self::open_best(true).await
    }

    /// As [`Self::new`], but fails where there is only a software adapter, which is slower than the
    /// CPU decoder.
    pub fn on_hardware() -> Result<Self> {
        block_on(Self::open_best(false))?
    }

    pub(crate) async fn open_best(allow_software: bool) -> Result<Self> {
        let (device, queue) = adapter::open(allow_software).await?;
        Ok(Self::from_device(device, queue))
    }

    /// Uses the application's device, which needs no features and only `Limits::downlevel_defaults`. Its
    /// error and device-lost handlers stay as they are.
    ///
    /// If it has `MAPPABLE_PRIMARY_BUFFERS`, shaders read coded bytes where the host wrote them, which
    /// saves a copy on a GPU that shares the host's memory.
    pub fn from_device(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        Self { context: DeviceContext::new(device, queue), limits: Limits::default() }
    }

    /// Replaces the default limits on input.
    #[must_use]
    pub fn with_limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// The device that it decodes on.
    pub fn device(&self) -> &wgpu::Device {
        &self.context.device
    }

    /// The device's queue.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.context.queue
    }

    /// Compiles the shaders that [`Self::record`] and [`Self::record_resident`] need to decode files of this kind and
    /// mode to this target, with any crop or flip. That can take seconds, so call it on another thread ahead of time.
    /// It submits nothing, and holds up no call that has its shaders already.
    ///
    /// Only the bands, the sample type and the metadata of `like` matter: make it with [`RasterSpec::new`], or take
    /// a file's from [`Info::spec`](crate::Info::spec). It fails if such files do not suit the target.
    pub fn precompile(&self, like: &RasterSpec, mode: Mode, target: &Target) -> Result<()> {
        self.context.check_compute()?;
        target.check_slots_of(&[View::new(())])?;
        precompile::precompile(&self.context, like, mode, target)
    }

    /// Frees the buffers that are kept for later calls. They are as large as the largest batch needed.
    pub fn release_memory(&self) {
        self.context.release_memory();
    }

    /// Decodes one file to host memory.
    pub(crate) fn decode(&self, file: &[u8]) -> Result<Image> {
        check_can_block()?;
        self.context.check_compute()?;
        let mut image = PendingImage::new(open::open_source(&file, &self.limits)?, &self.limits)?;
        host::decode(&self.context, vec![image.slot()]).remove(0)?;
        image.finish()
    }

    /// Decodes to host memory. An image may be larger than the GPU's buffers.
    pub fn decode_batch(&self, files: &[impl AsRef<[u8]> + Sync]) -> Vec<Result<Image>> {
        if let Err(error) = check_can_block() {
            return vec![Err(error); files.len()];
        }
        let mut images = PendingImages(self.open_files(files, PendingImage::new));
        let results = host::decode(&self.context, images.slots());
        images.finish(results)
    }

    /// [`Self::decode_batch`] for async code.
    pub async fn decode_batch_async(
        &self,
        files: &[impl AsRef<[u8]> + Sync],
    ) -> Vec<Result<Image>> {
        let mut images = PendingImages(self.open_files(files, PendingImage::new));
        let results = host::decode_async(&self.context, images.slots()).await;
        images.finish(results)
    }

    /// Does what [`Decoder::decode_batch_into`](crate::Decoder::decode_batch_into) does, on this GPU.
    pub(crate) fn decode_batch_into(
        &self,
        views: &[View<impl Source + Sync>],
        layout: &Layout,
        output: &mut [u8],
    ) -> Result<Vec<Result<()>>> {
        check_can_block()?;
        let views = self.open_views(views, layout);
        Ok(host::decode(&self.context, HostSlot::for_views(&views, layout, output)?))
    }

    pub(crate) async fn decode_batch_into_async(
        &self,
        views: &[View<impl Source + Sync>],
        layout: &Layout,
        output: &mut [u8],
    ) -> Result<Vec<Result<()>>> {
        let views = self.open_views(views, layout);
        Ok(host::decode_async(&self.context, HostSlot::for_views(&views, layout, output)?).await)
    }

    /// Decodes to new buffers, and returns when the pixels are there. The images share as few
    /// buffers as the device's `max_buffer_size` allows, and each must fit in one. A raster gives all its pages,
    /// without overviews.
    ///
    /// Allocating a large buffer can take longer than decoding into it. So once you have dropped a buffer of 64 MiB or
    /// more, the decoder keeps its memory for the next call, or until [`Self::release_memory`]. It does that on Vulkan
    /// under Linux and Windows, with the feature `gpu`.
    pub fn decode_to_buffers(&self, files: &[impl AsRef<[u8]> + Sync]) -> Vec<Result<GpuImage>> {
        let decode = || {
            check_can_block()?;
            let (work, images) = self.prepare_buffers(files)?;
            Ok(buffers::finish(work.submit(&self.context, Vec::new())?, images))
        };
        per_item(files.len(), decode())
    }

    /// [`Self::decode_to_buffers`] for async code.
    pub async fn decode_to_buffers_async(
        &self,
        files: &[impl AsRef<[u8]> + Sync],
    ) -> Vec<Result<GpuImage>> {
        let decode = async {
            let (work, images) = self.prepare_buffers(files)?;
            Ok(buffers::finish(work.submit_async(&self.context, Vec::new()).await?, images))
        };
        per_item(files.len(), decode.await)
    }

    /// Does all of [`Self::decode_to_buffers`] that comes before recording.
    pub(crate) fn prepare_buffers(
        &self,
        files: &[impl AsRef<[u8]> + Sync],
    ) -> Result<(Work, Vec<Result<GpuImage>>)> {
        buffers::prepare(&self.context, &self.open_files(files, WholeFile::open))
    }

    /// Verifies the views' files, and adds commands that upload and decode each view into its slot.
    /// Commands that follow in the encoder see the pixels. Nothing is submitted or waited for.
    ///
    /// The files are copied before it returns, on the current rayon pool, into mapped buffers that
    /// are used again when the GPU is done with them. To bound their number, wait for an earlier
    /// [`Status`] before recording another batch.
    ///
    /// It fails, with nothing recorded, if the target is too small, or the device refuses a buffer or has no
    /// compute shaders.
    /// What is wrong with one image goes to the status, and does not affect the others.
    pub fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        views: &[View<impl Source + Sync>],
        target: &Target,
    ) -> Result<Status> {
        Ok(self.prepare(views, target)?.record(encoder))
    }

    /// Does all of [`Self::record`] that comes before recording.
    pub(crate) fn prepare(
        &self,
        views: &[View<impl Source + Sync>],
        target: &Target,
    ) -> Result<Work> {
        self.context.check_compute()?;
        target.check_slots_of(views)?;
        record::prepare_views(&self.context, &self.open_views(views, &target.layout), target)
    }

    /// Does what [`Self::record`] does, for all layers and mip levels of a texture at once.
    ///
    /// The pages of the files fill the layers in order, or the slices of a 3D texture. Each mip level is filled from
    /// the level of the same size, which [`EncodeOptions::overviews`](crate::EncodeOptions::overviews) stores.
    /// [`Target::texture`] says which formats and usages suit. The status has a result for each file.
    ///
    /// It also fails, with nothing recorded, if a file's header cannot be read, as that decides the layers.
    pub fn record_texture(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        files: &[impl Source + Sync],
        texture: &wgpu::Texture,
    ) -> Result<Status> {
        self.context.check_compute()?;
        let files = self
            .open_files(files, |reader, _| Ok(reader))
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        Ok(record::prepare_texture(&self.context, &files, texture, &self.limits)?.record(encoder))
    }

    /// Verifies files and keeps them on the GPU. They cross with the queue's next submission.
    pub fn upload(&self, files: &[impl AsRef<[u8]> + Sync]) -> Vec<Result<ResidentImage>> {
        let batch = self.open_files(files, |reader, limits| {
            limits.check_raster(reader.spec())?;
            Ok((reader.head.clone(), reader.all_parts()?))
        });
        per_item(files.len(), resident::upload_resident(&self.context, &batch))
    }

    /// [`Self::record`] for images that are already on this device: no coded byte crosses again.
    pub fn record_resident(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        views: &[View<impl Borrow<ResidentImage>>],
        target: &Target,
    ) -> Result<Status> {
        self.context.check_compute()?;
        target.check_slots_of(views)?;
        Ok(record::prepare_resident(&self.context, views, target)?.record(encoder))
    }

    /// Verifies coded arrays and keeps them on the GPU. They cross with the queue's next submission.
    ///
    /// Each starts at a multiple of 256 bytes, in a buffer that it may share with the others, and must
    /// fit the device's `max_buffer_size`.
    pub fn upload_arrays(&self, arrays: &[impl AsRef<[u8]> + Sync]) -> Vec<Result<ResidentArray>> {
        per_item(arrays.len(), array::host::upload_resident(&self.context, &self.limits, arrays))
    }

    /// Adds commands that decode each read from buffer to buffer, touching only the blocks under it.
    /// Nothing crosses to the host but the status, and nothing is submitted or waited for.
    ///
    /// Reads whose arrays share a buffer, and whose outputs do, share a dispatch. Outputs must not
    /// overlap. No checksum is verified here: [`Self::upload_arrays`] and
    /// [`Self::record_array_checksums`] do that.
    ///
    /// It fails, with nothing recorded, if the device lacks wgpu's default limits or refuses a buffer.
    /// What is wrong with one read goes to the status, and does not affect the others.
    pub fn record_arrays(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        reads: &[ArrayRead],
    ) -> Result<Status> {
        Ok(array::read::prepare_reads(&self.context, reads, Vec::new())?.record(encoder))
    }

    /// Adds commands that verify the checksums of each array, for those that reached the GPU in
    /// another way than [`Self::upload_arrays`].
    pub fn record_array_checksums(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        arrays: &[impl Borrow<ResidentArray>],
    ) -> Result<Status> {
        Ok(array::read::prepare_checksums(&self.context, arrays)?.record(encoder))
    }

    /// Adds commands that apply each delta to its base, in place. Nothing is submitted or waited for. To keep a base,
    /// record a copy of it first.
    ///
    /// A delta must fit one binding of the device, and the bases must not overlap. The GPU verifies the checksums of a
    /// delta and of its base before it changes that base, as [`tensor::apply_delta`](crate::tensor::apply_delta) does.
    /// What is wrong with one delta goes to the status, and does not stop the others.
    pub fn record_deltas(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        deltas: &[(ResidentArray, GpuArray)],
    ) -> Result<Status> {
        Ok(array::delta::prepare_applying(&self.context, deltas)?.record(encoder))
    }

    /// Does what [`Decoder::decode_array_into`](crate::Decoder::decode_array_into) does, for each read.
    pub(crate) fn read_arrays(&self, reads: Vec<HostRead>) -> Vec<Result<()>> {
        array::host::read(&self.context, &self.limits, reads)
    }

    /// Parses the head of each file, and hands it to `open`, on many threads.
    pub(crate) fn open_files<'a, T: Send>(
        &self,
        files: &'a [impl Source + Sync],
        open: impl Fn(Reader<'a>, &Limits) -> Result<T> + Sync,
    ) -> Vec<Result<T>> {
        let limits = &self.limits;
        let open_all = |()| {
            files.par_iter().map(|file| open(open::open_source(file, limits)?, limits)).collect()
        };
        per_item(files.len(), self.context.check_compute().map(open_all))
    }

    fn open_views<'a>(
        &self,
        views: &'a [View<impl Source + Sync>],
        layout: &Layout,
    ) -> Vec<Result<OpenedView<'a>>> {
        let opened =
            self.context.check_compute().map(|()| open::open_views(views, layout, &self.limits));
        per_item(views.len(), opened)
    }
}

impl fmt::Debug for GpuDecoder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("GpuDecoder")
            .field("device", &format_args!("{}", self.context))
            .finish_non_exhaustive()
    }
}

impl fmt::Display for GpuDecoder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.context.fmt(formatter)
    }
}
