//! The part of the loader that needs wgpu's types. Like `src/gpu/`, it is compiled once for each version of wgpu.

use super::gpu::{GpuDecoder, ResidentImage, Status, Target};
use super::wgpu::{self, BufferUsages as Usage};
use crate::dataset::loader::engine::{DecodedField, Engine, Extent, FieldRequest};
use crate::dataset::loader::epochs::Loader;
use crate::dataset::loader::options::LoaderOptions;
use crate::dataset::loader::resident;
use crate::dataset::loader::samples::Dataset;
use crate::dataset::loader::selection::Selection;
use crate::dataset::pipeline;
use crate::error::{Error, ErrorKind, Result};
use rayon::ThreadPool;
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
        let mut resident = Vec::new();
        if selection.options.resident {
            let upload = |files: &[&[u8]]| {
                let images = self.upload(files);
                // An empty submission makes wgpu free its staging copy of the files.
                self.context.run(|_| Ok(Vec::new()))?;
                Ok(images)
            };
            resident = pool.install(|| resident::upload_all(&selection, upload))?;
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

impl<A, B> Engine<B> for GpuEngine<A>
where
    A: Fn(u64) -> Allocated<B> + Send + Sync,
    B: Borrow<wgpu::Buffer>,
{
    fn resident_extent(&self, sample: usize, image: usize) -> Option<Result<Extent>> {
        let image = self.resident.get(image)?[sample].as_ref().map_err(Error::clone);
        Some(image.map(|image| Extent::of(image.info())))
    }

    fn persistent_pool(&self) -> Option<Arc<ThreadPool>> {
        Some(self.pool.clone())
    }

    fn decode(&self, pool: &ThreadPool, fields: &[FieldRequest]) -> Result<Vec<DecodedField<B>>> {
        let (mut buffers, mut targets) = (Vec::new(), Vec::new());
        for FieldRequest { views, layout, .. } in fields {
            let bytes = layout.bytes_for(views.len())?.max(1).next_multiple_of(4);
            let buffer =
                (self.allocate)(bytes).map_err(|error| Error::new(ErrorKind::Gpu, error))?;
            targets.push(Target::buffer(buffer.borrow(), 0, layout)?);
            buffers.push(buffer);
        }
        let (gpu, resident) = (&self.gpu, &self.resident);
        let statuses: Vec<Status> = pool.install(|| {
            let mut encoder = gpu.device().create_command_encoder(&Default::default());
            let mut statuses = Vec::new();
            for (image, (field, target)) in fields.iter().zip(&targets).enumerate() {
                statuses.push(match resident.get(image) {
                    None => gpu.record(&mut encoder, &field.views, target)?,
                    Some(images) => {
                        let views = field
                            .views
                            .iter()
                            .map(|view| Ok(view.of(images[view.source.sample].clone()?)));
                        gpu.record_resident(
                            &mut encoder,
                            &views.collect::<Result<Vec<_>>>()?,
                            target,
                        )?
                    }
                });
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
