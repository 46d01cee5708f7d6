//! The extension module `l3codec._native`. The Python package around it checks and documents the arguments.

mod archive;
mod bytes;
mod codec;
mod command;
#[cfg(target_os = "linux")]
mod cuda;
mod dataset;
mod error;
mod limits;
mod loader;
mod metadata;
#[cfg(not(target_os = "linux"))]
mod no_cuda;
mod segments;
mod settings;
mod store;
mod tensor;
mod threads;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        archive::{Archive, Base, Cuda, compress},
        codec::{decode, encode, info},
        command::command,
        dataset::{Dataset, pack, unpack},
        error::{DataError, GpuError},
        loader::Loader,
        metadata::read_head,
        tensor::Tensor,
    };

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        std::sync::LazyLock::force(&super::threads::FIRST_PROCESS);
        pyo3::types::PyModuleMethods::add(module, "__version__", env!("CARGO_PKG_VERSION"))
    }
}
