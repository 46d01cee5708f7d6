//! The loader, on the CPU or on a GPU that CUDA shares.

use crate::bytes::Bytes;
use crate::dataset::Dataset;
use crate::limits::{Limits, limits_of};
use crate::tensor::Tensor;
use crate::{GpuError, raised};
use l3_codec::dataset::{self, Fit, Images, LoaderOptions, Placement, State};
use l3_codec::{Channels, Element, Layout};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

#[derive(FromPyObject)]
enum ChannelChoice {
    Stored(u8),
    Named(String),
}

/// `l3codec.Field`.
#[derive(FromPyObject)]
struct Field {
    channels: ChannelChoice,
    dtype: String,
    mean: Option<Vec<f32>>,
    std: Option<Vec<f32>>,
    pad: Vec<f32>,
    order: String,
}

fn choose<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> PyResult<T> {
    let found = choices.iter().find(|(known, _)| *known == name).map(|&(_, choice)| choice);
    let names = || choices.iter().map(|(known, _)| known).collect::<Vec<_>>();
    found.ok_or_else(|| {
        PyValueError::new_err(format!("{what} is one of {:?}, not {name:?}", names()))
    })
}

impl Field {
    fn layout(&self, (height, width): (u32, u32)) -> PyResult<Layout> {
        use Element::{BF16, F16, F32, U8, U16};
        let channels = match &self.channels {
            ChannelChoice::Stored(count) => Channels::Stored(*count),
            ChannelChoice::Named(name) => choose(
                "channels",
                name,
                &[("gray", Channels::Gray), ("rgb", Channels::Rgb), ("rgba", Channels::Rgba)],
            )?,
        };
        let elements = [
            ("uint8", U8),
            ("uint16", U16),
            ("float16", F16),
            ("bfloat16", BF16),
            ("float32", F32),
        ];
        let layout = Layout::new(width, height, channels, choose("dtype", &self.dtype, &elements)?);
        let layout = layout
            .planar(choose("order", &self.order, &[("chw", true), ("hwc", false)])?)
            .pad(&self.pad);
        Ok(match (self.mean.as_deref(), self.std.as_deref()) {
            (None, None) => layout,
            (mean, deviation) => {
                layout.normalize(mean.unwrap_or(&[0.0]), deviation.unwrap_or(&[1.0]))
            }
        })
    }

    fn shape(&self, samples: usize, layout: &Layout) -> Vec<i64> {
        let (width, height) = layout.size();
        let mut shape = vec![samples as i64, height.into(), width.into()];
        if layout.channels() != Channels::Stored(1) {
            shape.insert(if self.order == "hwc" { 3 } else { 1 }, layout.channels().count().into());
        }
        shape
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    batch_size: usize,
    images: Vec<(String, Field)>,
    bytes: Vec<String>,
    crop: Option<(u32, u32)>,
    random_crop: bool,
    same_size: bool,
    flip: bool,
    shuffle: bool,
    seed: u64,
    rank: usize,
    world_size: usize,
    drop_last: bool,
    skip_bad: bool,
    resident: bool,
    prefetch: usize,
    threads: usize,
    limits: Option<Limits>,
}

impl Settings {
    fn options(&self) -> PyResult<LoaderOptions> {
        let mut options = LoaderOptions::new(self.batch_size);
        for (name, field) in &self.images {
            options = options.image(name, field.layout(self.crop.unwrap_or((1, 1)))?);
        }
        let fit = match self.crop {
            Some(_) if self.random_crop => Fit::RandomCrop,
            Some(_) => Fit::CenterCrop,
            None => Fit::Largest,
        };
        Ok((self.bytes.iter().fold(options, |options, name| options.bytes(name)))
            .fit(fit)
            .same_size(self.same_size)
            .flip(self.flip)
            .shuffle(self.shuffle)
            .seed(self.seed)
            .rank(self.rank, self.world_size)
            .drop_last(self.drop_last)
            .skip_bad(self.skip_bad)
            .resident(self.resident)
            .prefetch(self.prefetch)
            .limits(limits_of(self.limits))
            .threads(self.threads))
    }
}

enum Engine {
    Cpu(dataset::Loader<Vec<u8>>),
    #[cfg(target_os = "linux")]
    Cuda(dataset::Loader<crate::cuda::Lease>),
}

/// Evaluates `$body` for the loader of either engine. `$tensor` wraps its kind of memory.
macro_rules! with_loader {
    ($engine:expr, |$loader:ident $(, $tensor:ident)?| $body:expr) => {
        match $engine {
            Engine::Cpu($loader) => {
                $(let $tensor = Tensor::on_host;)?
                $body
            }
            #[cfg(target_os = "linux")]
            Engine::Cuda($loader) => {
                $(let $tensor = Tensor::on_cuda;)?
                $body
            }
        }
    };
}

#[derive(IntoPyObject)]
struct Batch {
    samples: Vec<usize>,
    placements: Vec<[i64; 5]>,
    images: BTreeMap<String, Tensor>,
    bytes: BTreeMap<String, Vec<Bytes>>,
    skipped: Vec<String>,
}

/// Any thread may call it. The lock is waited for only without the GIL.
#[pyclass(frozen, module = "l3codec._native")]
pub struct Loader {
    /// Nothing once it is closed.
    engine: Mutex<Option<Engine>>,
    /// It is set before `close` waits for the lock, so that a busy thread cannot keep taking that.
    is_closed: AtomicBool,
    is_on_gpu: bool,
    fields: BTreeMap<String, Field>,
    process: u32,
}

#[pymethods]
impl Loader {
    /// `cuda` is the number of a CUDA device.
    #[new]
    fn new(
        python: Python,
        dataset: &Dataset,
        settings: Settings,
        cuda: Option<i32>,
    ) -> PyResult<Self> {
        let (dataset, options) = (dataset.0.clone(), settings.options()?);
        let engine = match cuda {
            None => Engine::Cpu(dataset::Loader::new(dataset, options).map_err(raised)?),
            #[cfg(target_os = "linux")]
            Some(ordinal) => {
                let gpu = crate::cuda::Gpu::shared(python, ordinal).map_err(GpuError::new_err)?;
                Engine::Cuda(python.detach(|| gpu.loader(dataset, options)).map_err(raised)?)
            }
            #[cfg(not(target_os = "linux"))]
            Some(_) => {
                return python
                    .detach(|| Err(GpuError::new_err("batches stay on the GPU only on Linux")));
            }
        };
        Ok(Self {
            engine: Mutex::new(Some(engine)),
            is_closed: AtomicBool::new(false),
            is_on_gpu: cuda.is_some(),
            fields: settings.images.into_iter().collect(),
            process: std::process::id(),
        })
    }

    fn place(&self, python: Python) -> PyResult<String> {
        self.with_engine(python, |engine| Ok(with_loader!(engine, |loader| loader.to_string())))
    }

    fn batches(&self, python: Python) -> PyResult<usize> {
        self.with_engine(python, |engine| {
            Ok(with_loader!(engine, |loader| loader.batches_per_epoch()))
        })
    }

    /// The checksum in its states.
    fn settings(&self, python: Python) -> PyResult<u32> {
        self.with_engine(python, |engine| {
            Ok(with_loader!(engine, |loader| loader.state().settings))
        })
    }

    fn restore(&self, python: Python, epoch: u64, batch: usize, settings: u32) -> PyResult<()> {
        let state = State::new(epoch, batch, settings);
        self.with_engine(python, |engine| with_loader!(engine, |loader| loader.restore(state)))
    }

    /// A loader that is closed has none.
    fn take_warnings(&self, python: Python) -> Vec<String> {
        let take = |engine: &mut Engine| Ok(with_loader!(engine, |loader| loader.take_warnings()));
        self.with_engine(python, take).unwrap_or_default()
    }

    fn next(&self, python: Python) -> PyResult<Option<Batch>> {
        self.with_engine(python, |engine| {
            with_loader!(engine, |loader, tensor| {
                loader.next().map(|batch| self.convert(batch?, tensor)).transpose()
            })
        })
    }

    fn close(&self, python: Python) {
        python.detach(|| self.free());
    }
}

impl Loader {
    fn convert<T>(
        &self,
        batch: dataset::Batch<T>,
        tensor: fn(T, Vec<i64>, Element) -> l3_codec::Result<Tensor>,
    ) -> l3_codec::Result<Batch> {
        let mut images = BTreeMap::new();
        for (name, Images { data, layout, .. }) in batch.images {
            let shape = self.fields[&name].shape(batch.samples.len(), &layout);
            images.insert(name, tensor(data, shape, layout.element())?);
        }
        let numbers = |Placement { x, y, width, height, flip, .. }| {
            [x.into(), y.into(), width.into(), height.into(), flip.into()]
        };
        let files =
            |(name, files): (String, Vec<Vec<u8>>)| (name, files.into_iter().map(Bytes).collect());
        Ok(Batch {
            images,
            samples: batch.samples,
            placements: batch.placements.into_iter().map(numbers).collect(),
            bytes: batch.bytes.into_iter().map(files).collect(),
            skipped: batch.skipped.iter().map(ToString::to_string).collect(),
        })
    }

    fn is_forked(&self) -> bool {
        self.process != std::process::id()
    }

    /// In a forked process the lock may be held by a thread that was not copied, so it is not waited for.
    fn lock(&self) -> Option<MutexGuard<'_, Option<Engine>>> {
        match self.engine.try_lock() {
            Ok(engine) => Some(engine),
            Err(TryLockError::WouldBlock) if self.is_forked() => None,
            Err(TryLockError::WouldBlock) => {
                Some(self.engine.lock().unwrap_or_else(PoisonError::into_inner))
            }
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        }
    }

    /// Runs `work` without the GIL.
    fn with_engine<T: Send>(
        &self,
        python: Python,
        work: impl FnOnce(&mut Engine) -> l3_codec::Result<T> + Send,
    ) -> PyResult<T> {
        let closed = || PyValueError::new_err("the loader is closed");
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(closed());
        }
        if self.is_on_gpu && self.is_forked() {
            return Err(GpuError::new_err(AFTER_FORK));
        }
        python.detach(|| {
            let in_use = || {
                PyRuntimeError::new_err("another thread is using the loader, or was at the fork")
            };
            work(self.lock().ok_or_else(in_use)?.as_mut().ok_or_else(closed)?).map_err(raised)
        })
    }

    fn free(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        let Some(mut engine) = self.lock() else { return };
        if self.is_on_gpu && self.is_forked() {
            std::mem::forget(engine.take());
        }
        *engine = None;
    }
}

pub const AFTER_FORK: &str = "the GPU cannot be used after a fork: use the loader in the main process, \
                              start workers with 'spawn', or pass device='cpu'";

impl Drop for Loader {
    fn drop(&mut self) {
        self.free();
    }
}
