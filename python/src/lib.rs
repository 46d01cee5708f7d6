//! `l3codec._native`. The package around it checks arguments and documents them.

mod archive;
mod bytes;
mod codec;
#[cfg(target_os = "linux")]
mod cuda;
mod dataset;
mod limits;
mod loader;
mod tensor;

use l3_codec::ErrorKind;
use pyo3::exceptions::{PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(
    l3codec,
    DataError,
    PyValueError,
    "The data is damaged, unsupported or too large."
);
pyo3::create_exception!(l3codec, GpuError, PyRuntimeError, "There is no usable GPU, or it failed.");

fn raised(error: l3_codec::Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::InvalidArgument => PyValueError::new_err(message),
        ErrorKind::Io => PyOSError::new_err(message),
        ErrorKind::Gpu => GpuError::new_err(message),
        _ => DataError::new_err(message),
    }
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        DataError, GpuError,
        archive::{Archive, compress},
        codec::{decode, encode},
        dataset::{Dataset, pack, unpack},
        loader::Loader,
        tensor::Tensor,
    };

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        std::sync::LazyLock::force(&super::codec::FIRST_PROCESS);
        pyo3::types::PyModuleMethods::add(module, "__version__", env!("CARGO_PKG_VERSION"))
    }
}
