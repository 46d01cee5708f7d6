//! Datasets, and packing them.

use crate::bytes::Bytes;
use crate::codec::{encode_options, tensor_of};
use crate::error::to_exception;
use crate::limits::{Limits, limits_of};
use crate::store::PythonStore;
use crate::tensor::Tensor;
use crate::threads::on_pool;
use l3_codec::dataset::{self, Event, Fields, PackOptions, Report, UnpackOptions};
use pyo3::prelude::*;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Reporting progress takes the GIL, so it is done at most this often.
const PROGRESS_PERIOD: Duration = Duration::from_millis(100);

/// The arguments that say how a folder's files pair up into samples.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Pairing {
    patterns: Vec<(String, String)>,
    classes: bool,
    class_names: Option<Vec<String>>,
}

impl Pairing {
    fn fields(&self) -> Fields {
        let fields = Fields::default().classes(self.classes);
        let fields =
            self.class_names.iter().fold(fields, |fields, names| fields.class_names(names));
        self.patterns.iter().fold(fields, |fields, (name, pattern)| fields.field(name, pattern))
    }
}

#[pyclass(frozen, module = "l3codec._native")]
pub struct Dataset(pub dataset::Dataset);

#[pymethods]
impl Dataset {
    #[new]
    fn new(python: Python, folder: PathBuf, pairing: Pairing) -> PyResult<Self> {
        let is_plain =
            pairing.patterns.is_empty() && !pairing.classes && pairing.class_names.is_none();
        if !is_plain && dataset::is_packed(&folder) {
            let cause = "shards have the fields and classes that they were packed with";
            return Err(pyo3::exceptions::PyValueError::new_err(format!(
                "{}: {cause}",
                folder.display()
            )));
        }
        let open = || {
            if is_plain {
                dataset::Dataset::open(&folder)
            } else {
                dataset::Dataset::from_folder(&folder, &pairing.fields())
            }
        };
        python.detach(open).map(Self).map_err(to_exception)
    }

    #[staticmethod]
    fn remote(python: Python, store: PythonStore) -> PyResult<Self> {
        let options = store.options();
        on_pool(python, || dataset::Dataset::open_remote(store, &options)).map(Self)
    }

    #[staticmethod]
    fn concat(datasets: Vec<PyRef<Self>>) -> PyResult<Self> {
        let datasets: Vec<_> = datasets.iter().map(|dataset| dataset.0.clone()).collect();
        dataset::Dataset::concat(&datasets).map(Self).map_err(to_exception)
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn fields(&self) -> Vec<String> {
        self.0.fields().into()
    }

    fn classes(&self) -> Vec<String> {
        self.0.classes().into()
    }

    fn unpaired(&self) -> Vec<&str> {
        self.0.unpaired()
    }

    fn key(&self, sample: usize) -> Option<&str> {
        self.0.key(sample)
    }

    fn class_of(&self, sample: usize) -> Option<usize> {
        self.0.class(sample)
    }

    fn targets(&self) -> Vec<usize> {
        (0..self.0.len()).filter_map(|sample| self.0.class(sample)).collect()
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }

    /// Gives these fields of a sample: an image's pixels, or any other file's bytes. The field that is named
    /// `color_field` gets colours, and the others get their stored values.
    fn load(
        &self,
        python: Python,
        sample: usize,
        fields: Vec<String>,
        color_field: &str,
        limits: Option<Limits>,
    ) -> PyResult<Vec<Loaded>> {
        on_pool(python, || {
            let mut reader = self.0.sample(sample)?;
            let mut loaded = Vec::new();
            for field in &fields {
                let file = reader.read(field)?;
                loaded.push(match reader.decode(field, &file, &limits_of(limits))? {
                    Some(raster) => Loaded::Pixels(tensor_of(raster, field == color_field)?),
                    None => Loaded::File(Bytes(file)),
                });
            }
            Ok(loaded)
        })
    }

    /// Gives a file's bands, pages and sample type, or `None` if it is not an image.
    fn describe(
        &self,
        python: Python,
        sample: usize,
        field: &str,
        limits: Option<Limits>,
    ) -> PyResult<Option<(u32, u32, String)>> {
        let spec = on_pool(python, || {
            let mut reader = self.0.sample(sample)?;
            let file = reader.read(field)?;
            if l3_codec::is_l3(&file) {
                return Ok(Some(l3_codec::info(&file)?.spec()));
            }
            Ok(reader.decode(field, &file, &limits_of(limits))?.map(|raster| raster.spec().clone()))
        })?;
        Ok(spec.map(|spec| (spec.bands, spec.pages, spec.element.to_string())))
    }
}

#[derive(IntoPyObject)]
enum Loaded {
    Pixels(Tensor),
    File(Bytes),
}

/// The keyword arguments of an `l3codec.Report`.
#[derive(IntoPyObject)]
pub struct Outcome {
    samples: usize,
    files: usize,
    shards: usize,
    file_bytes: u64,
    shard_bytes: u64,
    unloadable: usize,
    left_out: usize,
    awaited: usize,
    unpaired: Vec<String>,
    notes: Vec<String>,
    failed: Vec<String>,
}

/// Runs a job without the GIL. An exception in `progress`, or Ctrl-C, stops it.
fn run_with_progress(
    python: Python,
    progress: Option<Py<PyAny>>,
    job: impl FnOnce(&mut dyn FnMut(Event) -> ControlFlow<()>) -> l3_codec::Result<Report> + Send,
) -> PyResult<Outcome> {
    let [mut unpaired, mut notes, mut failed] = [const { Vec::new() }; 3];
    let mut stop = Ok(());
    let mut last_call = Instant::now();
    let report = python.detach(|| {
        job(&mut |event| {
            match event {
                Event::Progress { done, total, .. }
                    if done == total || last_call.elapsed() > PROGRESS_PERIOD =>
                {
                    last_call = Instant::now();
                    stop = Python::attach(|python| {
                        python.check_signals()?;
                        if let Some(progress) = &progress {
                            progress.call1(python, (done, total))?;
                        }
                        PyResult::Ok(())
                    });
                }
                Event::Unpaired(path) => unpaired.push(path.into()),
                Event::Note(line) => notes.push(line.into()),
                Event::Failed(error) => failed.push(error.to_string()),
                _ => {}
            }
            if stop.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
    });
    let Report {
        samples,
        files,
        shards,
        file_bytes,
        shard_bytes,
        unloadable,
        left_out,
        awaited,
        ..
    } = stop.and(report.map_err(to_exception))?;
    Ok(Outcome {
        samples,
        files,
        shards,
        file_bytes,
        shard_bytes,
        unloadable,
        left_out,
        awaited,
        unpaired,
        notes,
        failed,
    })
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct PackSettings {
    pairing: Pairing,
    only_samples: bool,
    /// `None` takes the part from the environment.
    part: Option<(usize, usize)>,
    mode: String,
    effort: Option<u8>,
    reuse_fit: bool,
    shard_bytes: u64,
    force: bool,
    limits: Option<Limits>,
}

#[pyfunction]
pub fn pack(
    python: Python,
    source: PathBuf,
    output: PathBuf,
    settings: PackSettings,
    progress: Option<Py<PyAny>>,
) -> PyResult<Outcome> {
    let options = PackOptions::default()
        .fields(settings.pairing.fields())
        .encode(encode_options(&settings.mode, settings.effort)?)
        .shard_bytes(settings.shard_bytes)
        .limits(limits_of(settings.limits))
        .only_samples(settings.only_samples)
        .force(settings.force);
    let options =
        if settings.reuse_fit { options.reuse_fit(l3_codec::Backend::Auto) } else { options };
    let options = match settings.part {
        Some((part, parts)) => options.part(part, parts),
        None => options.part_of_this_task().map_err(to_exception)?,
    };
    run_with_progress(python, progress, |listener| {
        dataset::pack(source, output, &options, listener)
    })
}

#[pyfunction]
pub fn unpack(
    python: Python,
    shards: PathBuf,
    output: PathBuf,
    force: bool,
    limits: Option<Limits>,
    progress: Option<Py<PyAny>>,
) -> PyResult<Outcome> {
    let options = UnpackOptions::default().limits(limits_of(limits)).force(force);
    run_with_progress(python, progress, |listener| {
        dataset::unpack(shards, output, &options, listener)
    })
}
