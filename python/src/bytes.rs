//! Copies between Python's memory and Rust's. They raise an exception if memory runs out.

use crate::error::to_exception;
use l3_codec::memory;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use std::path::PathBuf;

/// A file, as its bytes or its path.
#[derive(FromPyObject)]
pub enum Data {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

/// This converts to Python's `bytes`. The conversion of a plain `Vec<u8>` panics if Python is out of memory.
pub struct Bytes(pub Vec<u8>);

impl<'py> IntoPyObject<'py> for Bytes {
    type Target = PyBytes;
    type Output = Bound<'py, PyBytes>;
    type Error = PyErr;

    fn into_pyobject(self, python: Python<'py>) -> PyResult<Self::Output> {
        PyBytes::new_with(python, self.0.len(), |bytes| {
            bytes.copy_from_slice(&self.0);
            Ok(())
        })
    }
}

/// Copies a buffer, because another thread may write to it once the GIL is released.
pub fn copy_of(python: Python, buffer: &PyBuffer<u8>) -> PyResult<Vec<u8>> {
    let mut bytes = memory::zeroed_bytes(buffer.item_count()).map_err(to_exception)?;
    buffer.copy_to_slice(python, &mut bytes)?;
    Ok(bytes)
}
