//! A Python object as the library's [`Store`].

use l3_codec::dataset::{RemoteOptions, Store};
use pyo3::exceptions::{PyImportError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use std::path::PathBuf;
use std::{fmt, io};

/// The attributes of an `l3codec._store.Store`.
#[derive(FromPyObject)]
pub struct PythonStore {
    address: String,
    size: Py<PyAny>,
    read: Py<PyAny>,
    in_flight: usize,
    cache: Option<(PathBuf, u64)>,
}

impl PythonStore {
    pub fn options(&self) -> RemoteOptions {
        let options = RemoteOptions::default().in_flight(self.in_flight);
        self.cache.iter().fold(options, |options, (folder, bytes)| options.cache(folder, *bytes))
    }
}

/// Runs Python code, and turns its exception into an error whose kind says whether trying again may help.
fn call<T>(request: impl FnOnce(Python) -> PyResult<T>) -> io::Result<T> {
    let convert = |python: Python, error: PyErr| {
        let is_misuse = error.is_instance_of::<PyImportError>(python)
            || error.is_instance_of::<PyRuntimeError>(python)
            || error.is_instance_of::<PyTypeError>(python)
            || error.is_instance_of::<PyValueError>(python);
        let message = error.to_string();
        let kind =
            if is_misuse { io::ErrorKind::InvalidInput } else { io::Error::from(error).kind() };
        io::Error::new(kind, message)
    };
    Python::try_attach(|python| request(python).map_err(|error| convert(python, error)))
        .unwrap_or_else(|| {
            Err(io::Error::new(io::ErrorKind::Unsupported, "Python is shutting down"))
        })
}

impl Store for PythonStore {
    fn size(&self, name: &str) -> io::Result<u64> {
        call(|python| self.size.call1(python, (name,))?.extract(python))
    }

    fn read_exact_at(&self, name: &str, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let range = (name, offset, offset + bytes.len() as u64);
        let answer: PyBackedBytes =
            call(|python| Ok(self.read.call1(python, range)?.extract(python)?))?;
        let cause = format!("{} bytes were asked for, and {} came", bytes.len(), answer.len());
        if answer.len() < bytes.len() {
            return Err(io::Error::other(cause));
        } else if answer.len() > bytes.len() {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                cause + "; the server must serve ranges",
            ));
        }
        bytes.copy_from_slice(&answer);
        Ok(())
    }
}

impl fmt::Display for PythonStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.address)
    }
}
