//! Stands in for `cuda::Cuda` on the systems where memory is not shared with CUDA.

use crate::archive::{Archive, Base};
use crate::error::GpuError;
use crate::segments::Segments;
use crate::threads::Listener;
use l3_codec::Result;
use l3_codec::archive::Summary;
use l3_codec::archive::internals::StoredArray;
use pyo3::prelude::*;
use std::convert::Infallible;
use std::io::Write;

#[pyclass(frozen, module = "l3codec._native")]
pub struct Cuda(Infallible);

#[pymethods]
impl Cuda {
    #[new]
    fn new(_ordinal: i32) -> PyResult<Self> {
        Err(GpuError::new_err("tensors stay on the GPU only on Linux"))
    }
}

impl Cuda {
    pub fn compress_to_host(
        &self,
        _: usize,
        _: &Segments,
        _: Option<&Base>,
        _: &mut dyn Write,
        _: &Listener,
    ) -> Result<Summary> {
        match self.0 {}
    }

    pub fn compress_to_device(
        &self,
        _: usize,
        _: &Segments,
        _: Option<&Base>,
        _: &Py<PyAny>,
        _: &Listener,
    ) -> Result<Summary> {
        match self.0 {}
    }

    pub fn decompress(
        &self,
        _: usize,
        _: &Archive,
        _: &[StoredArray],
        _: Option<&Segments>,
    ) -> Result<()> {
        match self.0 {}
    }
}
