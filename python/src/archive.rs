//! Archives of tensors and bytes.

use crate::bytes::{Bytes, Data, copy_of};
use crate::error::to_exception;
use crate::limits::{Limits, cpu_decoder};
use crate::tensor::Tensor;
use crate::threads::on_pool;
use l3_codec::Element;
use l3_codec::archive::{self, CompressOptions};
use l3_codec::memory::MemoryFile;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek};

/// Reads a list of Python buffers as one stream, and copies only one of them at a time.
struct Pieces {
    buffers: std::vec::IntoIter<PyBuffer<u8>>,
    current: Cursor<Vec<u8>>,
}

impl Read for Pieces {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            let Some(next) = self.buffers.next() else { break };
            let copy = Python::attach(|python| copy_of(python, &next));
            self.current = Cursor::new(copy.map_err(|_| io::ErrorKind::OutOfMemory)?);
        }
        self.current.read(output)
    }
}

#[pyfunction]
pub fn compress(python: Python, pieces: Vec<PyBuffer<u8>>, dtype: Option<&str>) -> PyResult<Bytes> {
    let mut options = CompressOptions::default();
    if let Some(dtype) = dtype {
        options = options.dtype(dtype.parse().map_err(to_exception)?);
    }
    let input = Pieces { buffers: pieces.into_iter(), current: Cursor::default() };
    let mut output = MemoryFile::default();
    on_pool(python, || archive::compress(input, &mut output, &options))?;
    output.into_bytes().map(Bytes).map_err(to_exception)
}

trait Source: Read + Seek + Send + Sync {}
impl<T: Read + Seek + Send + Sync> Source for T {}

#[pyclass(module = "l3codec._native")]
pub struct Archive(archive::Archive<Box<dyn Source>>);

fn bytes_tensor(bytes: Vec<u8>) -> l3_codec::Result<Tensor> {
    let shape = vec![bytes.len() as i64];
    Tensor::on_host(bytes, shape, Element::U8)
}

#[pymethods]
impl Archive {
    #[new]
    fn new(python: Python, data: Data, limits: Option<Limits>) -> PyResult<Self> {
        let reader: Box<dyn Source> = match data {
            Data::Bytes(bytes) => Box::new(Cursor::new(bytes)),
            Data::Path(path) => Box::new(File::open(path)?),
        };
        let decoder = cpu_decoder(limits).map_err(to_exception)?;
        python.detach(|| archive::Archive::open(reader, decoder)).map(Self).map_err(to_exception)
    }

    fn source(&self) -> String {
        self.0.source().to_string()
    }

    fn is_complete(&self) -> bool {
        self.0.is_complete()
    }

    fn tensor_bytes(&self) -> u64 {
        self.0.tensors().map(|tensor| tensor.decoded_bytes).sum()
    }

    /// Gives each tensor's name, type and shape, and whether it is in Fortran order.
    fn tensors(&self) -> Vec<(String, String, Vec<u64>, bool)> {
        let tensors = self.0.tensors().cloned();
        tensors
            .map(|tensor| (tensor.name, tensor.type_name, tensor.shape, tensor.fortran_order))
            .collect()
    }

    fn read_tensor(&mut self, python: Python, name: &str) -> PyResult<Tensor> {
        on_pool(python, || bytes_tensor(self.0.read_tensor(name)?))
    }

    fn read(&mut self, python: Python) -> PyResult<Bytes> {
        on_pool(python, || self.0.read_original()).map(Bytes)
    }

    fn read_header(&mut self, python: Python) -> PyResult<Bytes> {
        on_pool(python, || self.0.read_header()).map(Bytes)
    }
}
