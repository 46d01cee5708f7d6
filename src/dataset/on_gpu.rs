//! The part of the loader that needs wgpu's types. Like `src/gpu/`, it is compiled once for each version of wgpu.

use super::gpu::decode::{resample, upload};
use super::gpu::device::work::Work;
use super::gpu::{GpuDecoder, ResidentImage, Status, Target};
use super::wgpu::{self, BufferUsages as Usage};
use crate::container::Head;
use crate::dataset::loader::dataset::Dataset;
use crate::dataset::loader::engine::{DecodedField, Engine, FieldRequest, SlotRequest};
use crate::dataset::loader::epochs::Loader;
use crate::dataset::loader::options::LoaderOptions;
use crate::dataset::loader::resident;
use crate::dataset::loader::selection::Selection;
use crate::dataset::pipeline;
use crate::error::{Error, Result};
use crate::gpu_plan::results::borrowed;
use rayon::ThreadPool;
use rayon::prelude::*;
use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

type Allocated<B> = std::result::Result<B, Box<dyn std::error::Error>>;

impl GpuDecoder {
    /// A loader whose batches lie in new buffers with the usages `STORAGE` and `COPY_SRC`.
    pub fn loader(
        self: Arc<Self>,
        dataset: Dataset,
        options: LoaderOptions,
    ) -> Result<Loader<wgpu::Buffer>> {
        let (gpu, pool) = (self.clone(), Arc::new(pipeline::pool(options.threads)?));
        self.loader_on(pool.clone(), Selection::new(dataset, options)?, move |bytes| {
            let create = || gpu.context.buffer("l3 batch", bytes, Usage::STORAGE | Usage::COPY_SRC);
            Ok(pool.install(|| gpu.context.catch_errors(create))?)
        })
    }

    /// A loader that gets each field's buffer from `allocate`, on one of its threads. The buffer needs
    /// the usage `STORAGE` and at least the bytes asked for. The GPU has finished with it when its batch
    /// is handed out, so another API may read it.
    pub fn loader_with<B: Borrow<wgpu::Buffer> + Send + 'static>(
        self: Arc<Self>,
        dataset: Dataset,
        options: LoaderOptions,
        allocate: impl Fn(u64) -> std::result::Result<B, Box<dyn std::error::Error>>
        + Send
        + Sync
        + 'static,
    ) -> Result<Loader<B>> {
        let pool = Arc::new(pipeline::pool(options.threads)?);
        self.loader_on(pool, Selection::new(dataset, options)?, allocate)
    }

    fn loader_on<B: Borrow<wgpu::Buffer> + Send + 'static>(
        self: Arc<Self>,
        pool: Arc<ThreadPool>,
        selection: Selection,
        allocate: impl Fn(u64) -> Allocated<B> + Send + Sync + 'static,
    ) -> Result<Loader<B>> {
        self.context.check_compute()?;
        let mut resident = Vec::new();
        if selection.options.resident {
            let upload = |files: &[&[u8]]| {
                let images = self.upload(files);
                // An empty submission makes wgpu free its staging copy of the files.
                self.context.run(|_| Ok(Vec::new()))?;
                Ok(images)
            };
            resident = pool.install(|| resident::upload_all(&selection, &pool, upload))?;
        }
        Ok(Loader::with_engine(selection, GpuEngine { gpu: self, pool, allocate, resident }))
    }
}

struct GpuEngine<A> {
    gpu: Arc<GpuDecoder>,
    /// wgpu leaks a little memory for each thread that has used an error scope. So only these threads use
    /// error scopes, and they are kept from epoch to epoch.
    pool: Arc<ThreadPool>,
    allocate: A,
    /// The resident images, by image field and then by sample. This is empty if images are streamed.
    resident: Vec<Vec<Result<ResidentImage>>>,
}

impl<A> GpuEngine<A> {
    /// Gives the work that decodes the field `image`, and uploads its patches unless they are resident.
    fn prepare(&self, image: usize, field: &FieldRequest, target: &Target) -> Result<Work> {
        let (context, FieldRequest { slots, layout, .. }) = (&self.gpu.context, field);
        let recipes: Vec<_> = slots.iter().map(|request| request.slot.recipe.as_ref()).collect();
        if let Some(images) = self.resident.get(image) {
            let select = |&SlotRequest { sample, slot, .. }: &SlotRequest| {
                borrowed(&images[sample])?.select(&slot.view, slot.layout(layout))
            };
            let views: Vec<_> = slots.iter().map(select).collect();
            return resample::prepare(context, &views, &recipes, Vec::new(), target);
        }
        let (limits, mut held) = (&self.gpu.limits, Vec::from_iter(slots.iter().map(|_| None)));
        let patches =
            slots.par_iter().zip(&mut held).map(|(slot, held)| slot.patches(layout, limits, held));
        let uploaded = upload::stream(context, &patches.collect::<Vec<_>>())?;
        resample::prepare(context, &uploaded.items, &recipes, uploaded.staging, target)
    }
}

impl<A, B> Engine<B> for GpuEngine<A>
where
    A: Fn(u64) -> Allocated<B> + Send + Sync,
    B: Borrow<wgpu::Buffer>,
{
    fn is_resident(&self) -> bool {
        !self.resident.is_empty()
    }

    fn resident_head(&self, sample: usize, image: usize) -> Option<Result<Arc<Head>>> {
        Some(borrowed(&self.resident.get(image)?[sample]).map(|image| image.head().clone()))
    }

    fn persistent_pool(&self) -> Option<Arc<ThreadPool>> {
        Some(self.pool.clone())
    }

    fn decode(&self, pool: &ThreadPool, fields: &[FieldRequest]) -> Result<Vec<DecodedField<B>>> {
        let (mut buffers, mut targets) = (Vec::new(), Vec::new());
        for FieldRequest { slots, layout, .. } in fields {
            let bytes = layout.bytes_for(slots.len())?.max(1).next_multiple_of(4);
            let buffer = (self.allocate)(bytes).map_err(Error::gpu)?;
            targets.push(Target::buffer(buffer.borrow(), 0, layout)?);
            buffers.push(buffer);
        }
        let gpu = &self.gpu;
        let statuses: Vec<Status> = pool.install(|| {
            let mut encoder = gpu.device().create_command_encoder(&Default::default());
            let mut statuses = Vec::new();
            for (image, (field, target)) in fields.iter().zip(&targets).enumerate() {
                statuses.push(self.prepare(image, field, target)?.record(&mut encoder));
            }
            gpu.context.catch_errors(|| gpu.queue().submit([encoder.finish()])).map(|_| statuses)
        })?;
        Ok(buffers.into_iter().zip(statuses.into_iter().map(Status::wait)).collect())
    }
}

impl<A> fmt::Display for GpuEngine<A> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.gpu.fmt(formatter)
    }
}
