//! The exceptions, and which one each of the library's errors becomes.

use l3_codec::ErrorKind;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use std::error::Error;
use std::io;

pyo3::create_exception!(
    l3codec,
    DataError,
    PyValueError,
    "The data is damaged, unsupported or too large."
);
pyo3::create_exception!(l3codec, GpuError, PyRuntimeError, "There is no usable GPU, or it failed.");

pub const AFTER_FORK: &str = "the GPU cannot be used after a fork: use the loader in the main process, \
                              start workers with 'spawn', or pass device='cpu'";

pub fn to_exception(error: l3_codec::Error) -> PyErr {
    // An exception in the user's own function is raised as it is.
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    if let Some(exception) = causes.find_map(|cause| cause.downcast_ref::<PyErr>()) {
        return Python::attach(|python| exception.clone_ref(python));
    }
    let message = error.to_string();
    match error.kind() {
        ErrorKind::InvalidArgument => PyValueError::new_err(message),
        ErrorKind::Io => {
            // pyo3 chooses the subclass of `OSError`, such as `FileNotFoundError`, by the kind.
            let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
            io::Error::new(cause.map_or(io::ErrorKind::Other, io::Error::kind), message).into()
        }
        ErrorKind::Gpu => GpuError::new_err(message),
        _ => DataError::new_err(message),
    }
}
