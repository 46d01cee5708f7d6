//! Datasets, and packing them.

use crate::bytes::Bytes;
use crate::codec::{encode_options, on_pool, tensor_of};
use crate::limits::{Limits, limits_of};
use crate::raised;
use crate::tensor::Tensor;
use l3_codec::dataset::{self, Event, Fields, PackOptions, Report, UnpackOptions};
use pyo3::prelude::*;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Progress takes the GIL, so it is passed on only this often.
const PROGRESS_PERIOD: Duration = Duration::from_millis(100);

fn fields_of(patterns: &[(String, String)], classes: bool) -> Fields {
    patterns.iter().fold(Fields::default().classes(classes), |fields, (name, pattern)| {
        fields.field(name, pattern)
    })
}

#[pyclass(frozen, module = "l3codec._native")]
pub struct Dataset(pub dataset::Dataset);

#[pymethods]
impl Dataset {
    #[new]
    fn new(
        python: Python,
        folder: PathBuf,
        patterns: Vec<(String, String)>,
        classes: bool,
    ) -> PyResult<Self> {
        let is_plain = patterns.is_empty() && !classes;
        if !is_plain && dataset::is_packed(&folder) {
            let cause = "shards have the fields and classes that they were packed with";
            return Err(pyo3::exceptions::PyValueError::new_err(format!(
                "{}: {cause}",
                folder.display()
            )));
        }
        let open = || match is_plain {
            true => dataset::Dataset::open(&folder),
            false => dataset::Dataset::from_folder(&folder, &fields_of(&patterns, classes)),
        };
        python.detach(open).map(Self).map_err(raised)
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

    fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }

    /// Gives a file's pixels or, if it is no image, its bytes.
    fn load(
        &self,
        python: Python,
        sample: usize,
        field: &str,
        colors: bool,
        limits: Option<Limits>,
    ) -> PyResult<Loaded> {
        on_pool(python, || {
            let file = self.0.read(sample, field)?;
            match self.0.image_in(sample, field, &file, &limits_of(limits))? {
                Some(image) => tensor_of(image, colors).map(Loaded::Pixels),
                None => Ok(Loaded::File(Bytes(file))),
            }
        })
    }

    /// Gives a file's channels and depth, or nothing if it is no image.
    fn describe(
        &self,
        python: Python,
        sample: usize,
        field: &str,
        limits: Option<Limits>,
    ) -> PyResult<Option<(u8, u8)>> {
        let pixel = on_pool(python, || {
            let file = self.0.read(sample, field)?;
            if l3_codec::is_l3(&file) {
                return Ok(Some(l3_codec::info(&file)?.pixel_type));
            }
            Ok(self
                .0
                .image_in(sample, field, &file, &limits_of(limits))?
                .map(|image| image.pixel_type()))
        })?;
        Ok(pixel.map(|pixel| (pixel.channels(), pixel.depth())))
    }
}

#[derive(IntoPyObject)]
enum Loaded {
    Pixels(Tensor),
    File(Bytes),
}

/// A report's counts, and the unpaired files, the notes and the failures.
type Outcome = ([u64; 6], [Vec<String>; 3]);

/// Runs a job without the GIL. An exception in `progress`, or Ctrl-C, stops it.
fn watched(
    python: Python,
    progress: Option<Py<PyAny>>,
    job: impl FnOnce(&mut dyn FnMut(Event) -> ControlFlow<()>) -> l3_codec::Result<Report> + Send,
) -> PyResult<Outcome> {
    let (mut lines, mut stop, mut told) = (<[Vec<String>; 3]>::default(), Ok(()), Instant::now());
    let report = python.detach(|| {
        job(&mut |event| {
            match event {
                Event::Progress { done, total, .. }
                    if done == total || told.elapsed() > PROGRESS_PERIOD =>
                {
                    told = Instant::now();
                    stop = Python::attach(|python| {
                        python.check_signals()?;
                        progress.iter().try_for_each(|progress| {
                            progress.call1(python, (done, total)).map(drop)
                        })
                    });
                }
                Event::Unpaired(path) => lines[0].push(path.into()),
                Event::Note(line) => lines[1].push(line.into()),
                Event::Failed(error) => lines[2].push(error.to_string()),
                _ => {}
            }
            if stop.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
    });
    let Report { samples, files, shards, file_bytes, shard_bytes, unloadable, .. } =
        stop.and(report.map_err(raised))?;
    Ok((
        [samples as u64, files as u64, shards as u64, file_bytes, shard_bytes, unloadable as u64],
        lines,
    ))
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct PackSettings {
    patterns: Vec<(String, String)>,
    classes: bool,
    mode: String,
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
        .fields(fields_of(&settings.patterns, settings.classes))
        .encode(encode_options(&settings.mode)?)
        .shard_bytes(settings.shard_bytes)
        .limits(limits_of(settings.limits))
        .force(settings.force);
    watched(python, progress, |listener| dataset::pack(source, output, &options, listener))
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
    watched(python, progress, |listener| dataset::unpack(shards, output, &options, listener))
}
