//! The loader, on the CPU or on a GPU that CUDA shares.

use crate::dataset::Dataset;
use crate::limits::{Limits, limits_of};
use crate::tensor::Tensor;
use crate::{GpuError, raised};
use l3_codec::dataset::{self, Fit, Images, LoaderOptions, Placement, State};
use l3_codec::{Channels, Element, Layout};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::collections::BTreeMap;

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
    bytes: BTreeMap<String, Vec<Vec<u8>>>,
    skipped: Vec<String>,
}

#[pyclass(module = "l3codec._native")]
pub struct Loader {
    /// Nothing once it is closed.
    engine: Option<Engine>,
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
            engine: Some(engine),
            fields: settings.images.into_iter().collect(),
            process: std::process::id(),
        })
    }

    fn place(&mut self) -> PyResult<String> {
        Ok(with_loader!(self.engine()?, |loader| loader.to_string()))
    }

    fn batches(&mut self) -> PyResult<usize> {
        Ok(with_loader!(self.engine()?, |loader| loader.batches_per_epoch()))
    }

    /// The checksum in its states.
    fn settings(&mut self) -> PyResult<u32> {
        Ok(with_loader!(self.engine()?, |loader| loader.state().settings))
    }

    fn restore(&mut self, python: Python, epoch: u64, batch: usize, settings: u32) -> PyResult<()> {
        let state = State::new(epoch, batch, settings);
        with_loader!(self.engine()?, |loader| python.detach(|| loader.restore(state)))
            .map_err(raised)
    }

    fn next(&mut self, python: Python) -> PyResult<Option<Batch>> {
        with_loader!(self.engine()?, |loader, tensor| {
            let Some(batch) = python.detach(|| loader.next()) else { return Ok(None) };
            let dataset::Batch { samples, placements, images, bytes, skipped, .. } =
                batch.map_err(raised)?;
            let images = images.into_iter().map(|(name, Images { data, layout, .. })| {
                let shape = self.fields[&name].shape(samples.len(), &layout);
                (name, tensor(data, shape, layout.element()))
            });
            let numbers = |Placement { x, y, width, height, flip, .. }| {
                [x.into(), y.into(), width.into(), height.into(), flip.into()]
            };
            Ok(Some(Batch {
                images: images.collect(),
                samples,
                placements: placements.into_iter().map(numbers).collect(),
                bytes,
                skipped: skipped.iter().map(ToString::to_string).collect(),
            }))
        })
    }

    fn close(&mut self, python: Python) {
        python.detach(|| self.free());
    }
}

impl Loader {
    fn is_gpu_of_parent(&self) -> bool {
        self.process != std::process::id() && !matches!(self.engine, None | Some(Engine::Cpu(_)))
    }

    fn engine(&mut self) -> PyResult<&mut Engine> {
        if self.is_gpu_of_parent() {
            return Err(GpuError::new_err(AFTER_FORK));
        }
        self.engine.as_mut().ok_or_else(|| PyValueError::new_err("the loader is closed"))
    }

    fn free(&mut self) {
        if self.is_gpu_of_parent() {
            std::mem::forget(self.engine.take());
        }
        self.engine = None;
    }
}

pub const AFTER_FORK: &str = "the GPU cannot be used after a fork: use the loader in the main process, \
                              start workers with 'spawn', or pass device='cpu'";

impl Drop for Loader {
    fn drop(&mut self) {
        self.free();
    }
}
