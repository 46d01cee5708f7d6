//! The loader, on the CPU or on a GPU that CUDA shares.

use crate::bytes::Bytes;
use crate::dataset::Dataset;
use crate::error::{AFTER_FORK, GpuError, to_exception};
use crate::settings::{Field, Settings};
use crate::tensor::Tensor;
use l3_codec::Element;
use l3_codec::dataset::{self, Images, Placement, SavedState};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

enum Engine {
    Cpu(dataset::Loader<Vec<u8>>),
    #[cfg(target_os = "linux")]
    Cuda(dataset::Loader<crate::cuda::Lease>, crate::cuda::Recycler),
}

/// Evaluates `$body` for the loader of either engine. `$tensor` is bound to the function that makes a
/// `Tensor` from that engine's memory.
macro_rules! with_loader {
    ($engine:expr, |$loader:ident $(, $tensor:ident)?| $body:expr) => {
        match $engine {
            Engine::Cpu($loader) => {
                $(let $tensor = Tensor::on_host;)?
                $body
            }
            #[cfg(target_os = "linux")]
            Engine::Cuda($loader, _) => {
                $(let $tensor = Tensor::on_cuda;)?
                $body
            }
        }
    };
}

#[derive(IntoPyObject)]
struct Batch {
    samples: Vec<usize>,
    placements: Vec<[i64; 7]>,
    repeats: Vec<bool>,
    images: BTreeMap<String, Tensor>,
    bytes: BTreeMap<String, Vec<Bytes>>,
    skipped: Vec<String>,
}

/// Any thread may call its methods. They release the GIL before they wait for the lock, which avoids deadlock.
#[pyclass(frozen, module = "l3codec._native")]
pub struct Loader {
    /// This is `None` once the loader is closed.
    engine: Mutex<Option<Engine>>,
    /// `close` sets this before it waits for the lock. Otherwise a thread that takes batches in a loop could
    /// win the lock every time, and `close` would never get it.
    is_closed: AtomicBool,
    is_on_gpu: bool,
    fields: BTreeMap<String, Field>,
    /// The ID of the process that made the loader.
    process: u32,
}

#[pymethods]
impl Loader {
    /// `cuda` is the number of the CUDA device to decode on, or `None` for the CPU.
    #[new]
    fn new(
        python: Python,
        dataset: &Dataset,
        settings: Settings,
        cuda: Option<i32>,
    ) -> PyResult<Self> {
        let (dataset, options) = (dataset.0.clone(), settings.options(python)?);
        let engine = match cuda {
            None => Engine::Cpu(dataset::Loader::new(dataset, options).map_err(to_exception)?),
            #[cfg(target_os = "linux")]
            Some(ordinal) => {
                let gpu = crate::cuda::Gpu::shared(python, ordinal).map_err(GpuError::new_err)?;
                let (loader, recycler) =
                    python.detach(|| gpu.loader(dataset, options)).map_err(to_exception)?;
                Engine::Cuda(loader, recycler)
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

    fn decodes_on(&self, python: Python) -> PyResult<String> {
        self.with_engine(python, |engine| Ok(with_loader!(engine, |loader| loader.to_string())))
    }

    fn batches(&self, python: Python) -> PyResult<usize> {
        self.with_engine(python, |engine| {
            Ok(with_loader!(engine, |loader| loader.batches_per_epoch()))
        })
    }

    fn set_samples(&self, python: Python, samples: Vec<usize>) -> PyResult<()> {
        self.with_engine(python, |engine| {
            with_loader!(engine, |loader| loader.set_samples(samples))
        })
    }

    fn save_state(&self, python: Python) -> PyResult<SavedState> {
        self.with_engine(python, |engine| Ok(with_loader!(engine, |loader| loader.save_state())))
    }

    fn load_state(&self, python: Python, state: SavedState) -> PyResult<()> {
        self.with_engine(python, |engine| with_loader!(engine, |loader| loader.load_state(&state)))
    }

    /// Gives the new warnings, or none if the loader is closed.
    fn take_warnings(&self, python: Python) -> Vec<String> {
        let take = |engine: &mut Engine| Ok(with_loader!(engine, |loader| loader.take_warnings()));
        self.with_engine(python, take).unwrap_or_default()
    }

    fn next(&self, python: Python) -> PyResult<Option<Batch>> {
        #[cfg(target_os = "linux")]
        self.with_engine(python, |engine| match engine {
            Engine::Cpu(_) => Ok(Ok(())),
            Engine::Cuda(_, recycler) => Ok(recycler.recycle()),
        })?
        .map_err(GpuError::new_err)?;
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
        for (name, Images { data, layout, pages, .. }) in batch.images {
            let shape = self.fields[&name].shape(batch.samples.len(), pages, &layout);
            images.insert(name, tensor(data, shape, layout.element())?);
        }
        let numbers = |Placement { x, y, width, height, flip, vflip, turns, .. }| {
            [
                x.into(),
                y.into(),
                width.into(),
                height.into(),
                flip.into(),
                vflip.into(),
                turns.into(),
            ]
        };
        let files =
            |(name, files): (String, Vec<Vec<u8>>)| (name, files.into_iter().map(Bytes).collect());
        Ok(Batch {
            images,
            samples: batch.samples,
            repeats: batch.repeats,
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
            work(self.lock().ok_or_else(in_use)?.as_mut().ok_or_else(closed)?).map_err(to_exception)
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

impl Drop for Loader {
    fn drop(&mut self) {
        // The loader's threads may be waiting for the GIL, to call a store or the user's function.
        Python::try_attach(|python| self.close(python));
    }
}
