//! The loader on a GPU. Like `src/gpu/`, it is compiled once for each version of wgpu.

use super::gpu::{GpuDecoder, ResidentImage, Status, Target};
use super::wgpu::{self, BufferUsages as Usage};
use crate::dataset::batch::{Decoded, Engine, Job};
use crate::dataset::selection::Selection;
use crate::dataset::{Dataset, Loader, LoaderOptions, pipeline};
use crate::error::{Error, ErrorKind, Result};
use rayon::ThreadPool;
use rayon::prelude::*;
use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

/// The coded bytes that are uploaded at once, to stay. A batch takes a dispatch for each upload
/// that it draws on, and the host holds two copies of one.
const UPLOAD_BYTES: usize = 512 << 20;
/// Files that each thread reads before the bytes are counted.
const FILES_PER_THREAD: usize = 4;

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
            let upload = |image| pool.install(|| self.upload_field(&selection, image));
            resident = (0..selection.images.len()).map(upload).collect::<Result<_>>()?;
        }
        Ok(Loader::with_engine(selection, OnGpu { gpu: self, pool, allocate, resident }))
    }

    /// One image of every sample, or why it is bad.
    fn upload_field(
        &self,
        selection: &Selection,
        image: usize,
    ) -> Result<Vec<Result<ResidentImage>>> {
        let read = |sample| {
            let mut file = Vec::new();
            selection.read_image(sample, image, &mut file).map(|_| file)
        };
        let (samples, mut images) = (selection.dataset.len(), Vec::new());
        while images.len() < samples {
            let (mut files, mut bytes) = (Vec::<Result<Vec<u8>>>::new(), 0);
            while images.len() + files.len() < samples && bytes < UPLOAD_BYTES {
                let (before, first) = (files.len(), images.len() + files.len());
                let end = samples.min(first + FILES_PER_THREAD * rayon::current_num_threads());
                files.par_extend((first..end).into_par_iter().map(read));
                bytes += files[before..].iter().flatten().map(Vec::len).sum::<usize>();
            }
            let uploaded = self.upload(
                &files.iter().map(|file| file.as_deref().unwrap_or_default()).collect::<Vec<_>>(),
            );
            // This frees wgpu's copy.
            self.context.run(|_| Ok(Vec::new()))?;
            for (file, image) in files.into_iter().zip(uploaded) {
                match file.and(image) {
                    Err(error) if error.kind() == ErrorKind::Gpu => {
                        return Err(error.within("the dataset cannot stay on the GPU"));
                    }
                    image => images.push(image),
                }
            }
        }
        Ok(images)
    }
}

struct OnGpu<A> {
    gpu: Arc<GpuDecoder>,
    /// wgpu never frees what it notes for a thread that has used an error scope. So only these threads
    /// use them, and they last from epoch to epoch.
    pool: Arc<ThreadPool>,
    allocate: A,
    /// By image field and sample; empty if they are streamed.
    resident: Vec<Vec<Result<ResidentImage>>>,
}

impl<A, B> Engine<B> for OnGpu<A>
where
    A: Fn(u64) -> Allocated<B> + Send + Sync,
    B: Borrow<wgpu::Buffer>,
{
    fn held_size(&self, sample: usize, image: usize) -> Option<Result<(u32, u32)>> {
        let image = self.resident.get(image)?[sample].as_ref().map_err(Error::clone);
        Some(image.map(|image| (image.info().width, image.info().height)))
    }

    fn lasting_pool(&self) -> Option<Arc<ThreadPool>> {
        Some(self.pool.clone())
    }

    fn decode(&self, pool: &ThreadPool, jobs: &[Job]) -> Result<Vec<Decoded<B>>> {
        let (mut buffers, mut targets) = (Vec::new(), Vec::new());
        for Job { views, layout } in jobs {
            let bytes = layout.bytes_for(views.len())?.max(1).next_multiple_of(4);
            let buffer =
                (self.allocate)(bytes).map_err(|error| Error::new(ErrorKind::Gpu, error))?;
            targets.push(Target::buffer(buffer.borrow(), 0, layout)?);
            buffers.push(buffer);
        }
        let (gpu, resident) = (&self.gpu, &self.resident);
        let statuses: Vec<Status> = pool.install(|| {
            let mut encoder = gpu.device().create_command_encoder(&Default::default());
            let record = |(number, (job, target)): (usize, (&Job, &Target))| {
                let Some(held) = resident.get(number) else {
                    return gpu.record(&mut encoder, &job.views, target);
                };
                let views =
                    job.views.iter().map(|view| Ok(view.of(held[view.source.sample].clone()?)));
                gpu.record_resident(&mut encoder, &views.collect::<Result<Vec<_>>>()?, target)
            };
            let statuses =
                jobs.iter().zip(&targets).enumerate().map(record).collect::<Result<_>>()?;
            gpu.context.catch_errors(|| gpu.queue().submit([encoder.finish()])).map(|_| statuses)
        })?;
        Ok(buffers.into_iter().zip(statuses.into_iter().map(Status::wait)).collect())
    }
}

impl<A> fmt::Display for OnGpu<A> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.gpu.fmt(formatter)
    }
}
