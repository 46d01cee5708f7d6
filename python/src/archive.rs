//! Archives of tensors and bytes.

use crate::bytes::Bytes;
use crate::error::to_exception;
use crate::limits::{Limits, limits_of};
use crate::segments::Segments;
use crate::threads::{FIRST_PROCESS, interruptibly, on_pool};
use l3_codec::archive::internals::{Positioned, StoredArray};
use l3_codec::archive::{self, CompressMode, CompressOptions, Summary};
use l3_codec::files::{Outputs, write_behind};
use l3_codec::memory::MemoryFile;
use l3_codec::{Backend, Decoder, Error, ReadAt};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

#[cfg(target_os = "linux")]
pub use crate::cuda::Cuda;
#[cfg(not(target_os = "linux"))]
pub use crate::no_cuda::Cuda;

/// A file, as its path or its bytes.
#[derive(FromPyObject)]
enum Location {
    Path(PathBuf),
    Memory(Segments),
}

#[pyclass(frozen, module = "l3codec._native")]
pub struct Base {
    pub base: archive::Base,
    path: Option<PathBuf>,
    pub memory: Option<Arc<Segments>>,
}

#[pymethods]
impl Base {
    #[new]
    fn new(python: Python, location: Location, limits: Option<Limits>) -> PyResult<Self> {
        let limits = limits_of(limits);
        let opened = python.detach(|| match location {
            Location::Path(path) => Ok(Self {
                base: archive::Base::open(&path, &limits)?,
                path: Some(path),
                memory: None,
            }),
            Location::Memory(memory) => {
                let memory = Arc::new(memory);
                Ok(Self {
                    base: archive::Base::from_reader(memory.clone(), "", &limits)?,
                    path: None,
                    memory: Some(memory),
                })
            }
        });
        opened.map_err(to_exception)
    }

    fn note(&self) -> Option<&'static str> {
        self.base.note()
    }
}

/// Where an archive goes.
#[derive(FromPyObject)]
pub enum Output {
    File(PathBuf),
    /// This takes a number of bytes, and gives a list with one `DeviceBytes` for the archive's next so many.
    Device(Py<PyAny>),
}

/// The GPU that does the work, and PyTorch's current stream there.
type OnGpu<'py> = Option<(PyRef<'py, Cuda>, usize)>;

/// Gives the backend of this name for learned blocks. A GPU's driver does not survive a fork, so a forked process keeps to the CPU.
fn backend_named(name: &str) -> PyResult<Backend> {
    match name {
        "auto" if std::process::id() == *FIRST_PROCESS => Ok(Backend::Auto),
        "auto" | "cpu" => Ok(Backend::Cpu),
        "gpu" => Ok(Backend::Gpu),
        _ => Err(PyValueError::new_err(format!(
            "the backend is 'auto', 'cpu' or 'gpu', not {name:?}"
        ))),
    }
}

/// Lets `fill` write an archive to a file, whole or not at all. Without a path it gives the bytes.
fn write_archive(
    path: Option<&PathBuf>,
    base: Option<&Base>,
    fill: impl FnOnce(&mut dyn Write) -> l3_codec::Result<Summary>,
) -> l3_codec::Result<(Option<Bytes>, Summary)> {
    let Some(path) = path else {
        let mut output = MemoryFile::default();
        let summary = fill(&mut output)?;
        return Ok((Some(Bytes(output.into_bytes()?)), summary));
    };
    let (outputs, mut summary) = (Outputs::new(true), Summary::default());
    base.and_then(|base| base.path.as_ref()).into_iter().for_each(|base| outputs.protect(base));
    let written = outputs.write(path, |file| {
        // The new file is as private as the one that it replaces. Some file systems keep no permissions.
        if let Ok(old) = path.metadata() {
            file.set_permissions(old.permissions()).ok();
        }
        write_behind(file, |file| {
            let mut output = BufWriter::new(file);
            summary = fill(&mut output).map_err(io::Error::other)?;
            output.flush()
        })
    });
    written.and_then(|()| outputs.finish()).map(|()| (None, summary)).map_err(Error::from_io)
}

/// Gives the archive's bytes if there is no `output`, and the notes. An `Output::Device` needs a `gpu`.
/// `learned_on` names a backend, and asks for learned mode, which takes no `gpu`.
#[pyfunction]
#[pyo3(signature = (file, dtype, base, output, gpu, learned_on=None))]
pub fn compress(
    python: Python,
    file: Segments,
    dtype: Option<&str>,
    base: Option<PyRef<Base>>,
    output: Option<Output>,
    gpu: OnGpu,
    learned_on: Option<&str>,
) -> PyResult<(Option<Bytes>, Vec<String>)> {
    let (base, gpu) = (base.as_deref(), gpu.as_ref().map(|(gpu, stream)| (&**gpu, *stream)));
    let path = if let Some(Output::File(path)) = &output { Some(path) } else { None };
    let (bytes, summary) = match (gpu, &output) {
        (Some((gpu, stream)), Some(Output::Device(allocate))) => (
            None,
            interruptibly(python, |listener| {
                gpu.compress_to_device(stream, &file, base, allocate, &listener)
            })?,
        ),
        (None, Some(Output::Device(_))) => return Err(PyValueError::new_err("that needs a GPU")),
        (Some((gpu, stream)), _) => interruptibly(python, |listener| {
            write_archive(path, base, |output| {
                gpu.compress_to_host(stream, &file, base, output, &listener)
            })
        })?,
        (None, _) => {
            let dtype = dtype.map(str::parse).transpose().map_err(to_exception)?;
            let options =
                dtype.into_iter().fold(CompressOptions::default(), CompressOptions::dtype);
            let options = base.iter().fold(options, |options, base| options.base(&base.base));
            let options = match learned_on {
                Some(name) => options.mode(CompressMode::Learned).backend(backend_named(name)?),
                None => options,
            };
            interruptibly(python, |listener| {
                write_archive(path, base, |output| {
                    archive::compress(Positioned::new(&file), output, &options.progress(listener))
                })
            })?
        }
    };
    Ok((bytes, summary.notes))
}

#[pyclass(module = "l3codec._native")]
pub struct Archive {
    pub archive: archive::Archive<Positioned<Arc<dyn ReadAt>>>,
    /// This is what `archive` reads. If it lies in memory, it is `memory` too.
    pub file: Arc<dyn ReadAt>,
    pub memory: Option<Arc<Segments>>,
    pub base: Option<Py<Base>>,
}

fn decoded_bytes(arrays: &[StoredArray]) -> u64 {
    arrays.iter().map(|array| array.entry.decoded_bytes).sum()
}

/// A tensor's name, its aliases, its type, its shape, whether it is in Fortran order, and its bytes.
type Description = (String, Vec<String>, String, Vec<u64>, bool, u64);

fn describe(tensor: &archive::Tensor) -> Description {
    let archive::Tensor { name, aliases, type_name, shape, fortran_order, decoded_bytes, .. } =
        tensor.clone();
    (name, aliases, type_name, shape, fortran_order, decoded_bytes)
}

impl Archive {
    /// Runs work that decodes, so that Ctrl-C can stop it.
    fn run<T: Send>(
        &mut self,
        python: Python,
        work: impl FnOnce(&mut Self) -> l3_codec::Result<T> + Send,
    ) -> PyResult<T> {
        interruptibly(python, |listener| {
            self.archive.set_progress(listener);
            work(self)
        })
    }
}

#[pymethods]
impl Archive {
    #[new]
    #[pyo3(signature = (location, limits, base, backend="auto"))]
    fn new(
        python: Python,
        location: Location,
        limits: Option<Limits>,
        base: Option<Py<Base>>,
        backend: &str,
    ) -> PyResult<Self> {
        let (file, memory): (Arc<dyn ReadAt>, _) = match location {
            Location::Path(path) => (Arc::new(File::open(path)?), None),
            Location::Memory(memory) => {
                let memory = Arc::new(memory);
                (memory.clone(), Some(memory))
            }
        };
        let backend = backend_named(backend)?;
        let open = || {
            let decoder = Decoder::for_archives(backend)?.with_limits(limits_of(limits));
            archive::Archive::open(Positioned::new(file.clone()), decoder)
        };
        let archive = python.detach(open).map_err(to_exception)?;
        let archive =
            base.iter().fold(archive, |archive, base| archive.with_base(&base.get().base));
        Ok(Self { archive, file, memory, base })
    }

    fn source(&self) -> String {
        self.archive.source().to_string()
    }

    fn is_complete(&self) -> bool {
        self.archive.is_complete()
    }

    fn tensors(&self) -> Vec<Description> {
        self.archive.tensors().map(describe).collect()
    }

    fn tensor(&self, name: &str) -> Option<Description> {
        self.archive.tensor(name).map(describe)
    }

    /// Fails if the tensors exceed the limits, or need bytes that the base lacks.
    fn check(&self, names: Vec<String>) -> PyResult<()> {
        self.archive.arrays_of(&names).map(drop).map_err(to_exception)
    }

    /// Gives the size in bytes and the CRC-32 of each of a tensor's arrays.
    fn checksums(&self, name: &str) -> PyResult<Vec<(u64, u32)>> {
        let entries = self.archive.entries_of(name).map_err(to_exception)?;
        Ok(entries.iter().map(|entry| (entry.decoded_bytes, entry.checksum)).collect())
    }

    /// Gives each tensor's bytes as a new NumPy array. Unlike a vector, its memory need not be cleared first.
    fn read_tensors<'py>(
        &mut self,
        python: Python<'py>,
        names: Vec<String>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let arrays = self.archive.arrays_of(&names).map_err(to_exception)?;
        let empty = python.import("numpy")?.getattr("empty")?;
        let outputs = arrays.iter().map(|own| empty.call1((decoded_bytes(own), "u1")));
        let outputs = outputs.collect::<PyResult<Vec<_>>>()?;
        let buffers = outputs.iter().map(PyBuffer::<u8>::get).collect::<PyResult<Vec<_>>>()?;
        // SAFETY: each buffer is the whole of a new, writable array, which nothing else can reach before this returns.
        let memory = buffers.iter().map(|buffer| unsafe {
            std::slice::from_raw_parts_mut(buffer.buf_ptr().cast(), buffer.len_bytes())
        });
        self.run(python, |own| own.archive.decode_into(&arrays.concat(), memory)).map(|()| outputs)
    }

    /// Decodes the tensors into one target each. Without targets it only verifies them.
    fn read_into(
        &mut self,
        python: Python,
        names: Vec<String>,
        targets: Option<Segments>,
        gpu: OnGpu,
    ) -> PyResult<()> {
        let arrays = self.archive.arrays_of(&names).map_err(to_exception)?;
        let sizes = arrays.iter().map(|own| decoded_bytes(own));
        if targets
            .as_ref()
            .is_some_and(|targets| !targets.lengths().eq(sizes) || !targets.is_writable())
        {
            return Err(PyValueError::new_err(
                "a target is read-only, or has another size than its tensor",
            ));
        }
        let (arrays, targets, mut at) = (arrays.concat(), targets.as_ref(), 0);
        let gpu = gpu.as_ref().map(|(gpu, stream)| (&**gpu, *stream));
        let mut read = |own: &mut Self| match gpu {
            Some((gpu, stream)) => gpu.decompress(stream, own, &arrays, targets),
            None => own.archive.for_each_array(&arrays, |_, raw| {
                let start = at;
                at += raw.len() as u64;
                targets
                    .map_or(Ok(()), |targets| targets.write_at(start, raw))
                    .map_err(Error::from_io)
            }),
        };
        // The targets may be the base, which Ctrl-C must not leave half updated.
        if targets.is_some() && self.base.is_some() {
            on_pool(python, || read(self))
        } else {
            self.run(python, read)
        }
    }

    fn read(&mut self, python: Python) -> PyResult<Bytes> {
        self.run(python, |own| own.archive.read_original()).map(Bytes)
    }

    fn read_header(&mut self, python: Python) -> PyResult<Bytes> {
        self.run(python, |own| own.archive.read_header()).map(Bytes)
    }
}
