//! A GPU's coder for archives, and the slabs that it keeps between calls.

use super::archive::python_error;
use super::buffers::{Gpu, Slab, is_forked};
use super::copies::{Address, Copies};
use super::vulkan::allocation_size;
use crate::error::GpuError;
use l3_codec::Result;
use l3_codec::gpu::round::gpu_error;
use l3_codec::gpu::{GpuEncoder, wgpu};
use pyo3::prelude::*;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

/// Beside a new slab, Vulkan may need as much again for scratch, and this many bytes for its small buffers.
const SPARE_BYTES: u64 = 512 << 20;

#[pyclass(frozen, module = "l3codec._native")]
pub struct Cuda {
    pub(super) gpu: Gpu,
    pub(super) encoder: GpuEncoder,
    /// These are kept between calls. A call takes them away while it works, so one beside it makes its own.
    slabs: Mutex<Slabs>,
    /// It has coded this many plain bytes. The tests tell by it that the CPU did not do the work.
    pub(super) plain_bytes: AtomicU64,
}

/// These are the slabs for the plain arrays, their bases and the coded bytes.
type Slabs = [Option<Slab>; 3];

/// The slabs that a call works with. They go back even if it fails, because freeing one waits for all of CUDA's streams.
pub(super) struct Taken<'a>(pub Slabs, &'a Cuda);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.1.swap_slabs(std::mem::take(&mut self.0));
    }
}

#[pymethods]
impl Cuda {
    #[new]
    fn new(python: Python, ordinal: i32) -> PyResult<Py<Self>> {
        let gpu = Gpu::shared(python, ordinal).map_err(GpuError::new_err)?;
        let encoder =
            GpuEncoder::from_device(gpu.decoder.device().clone(), gpu.decoder.queue().clone());
        let coder =
            Py::new(python, Self { gpu, encoder, slabs: Mutex::default(), plain_bytes: 0.into() })?;
        // It is never dropped, because a forked process must not call the drivers when its interpreter ends.
        std::mem::forget(coder.clone_ref(python));
        Ok(coder)
    }

    fn _plain_bytes(&self) -> u64 {
        self.plain_bytes.load(Ordering::Relaxed)
    }

    fn __str__(&self) -> String {
        self.encoder.to_string()
    }

    fn release_memory(&self, python: Python) {
        if is_forked() {
            return;
        }
        python.detach(|| {
            drop(self.swap_slabs(Slabs::default()));
            self.encoder.release_memory();
            self.gpu.decoder.release_memory();
            self.gpu.wait_until_idle();
        });
    }
}

impl Cuda {
    fn swap_slabs(&self, slabs: Slabs) -> Slabs {
        std::mem::replace(&mut self.slabs.lock().unwrap_or_else(PoisonError::into_inner), slabs)
    }

    pub(super) fn take_slabs(&self) -> Taken<'_> {
        Taken(self.swap_slabs(Slabs::default()), self)
    }

    pub(super) fn copies(&self, stream: usize) -> Copies<'_> {
        Copies::new(&self.gpu.context, stream)
    }

    /// Gives a slab of at least this size, and its address. One that is too small is freed first.
    pub(super) fn grown<'a>(
        &self,
        slab: &'a mut Option<Slab>,
        bytes: u64,
    ) -> Result<(&'a wgpu::Buffer, Address)> {
        if slab.take_if(|slab| slab.buffer.size() < bytes).is_some() {
            self.gpu.wait_until_idle();
        }
        let slab = match slab {
            Some(slab) => slab,
            None => slab.insert(self.new_slab(allocation_size(bytes.max(1)))?),
        };
        Ok((&slab.buffer, Address::start_of(slab.address())))
    }

    /// In training, PyTorch's cache often has all the free memory. It is emptied before the allocation and not after a
    /// failure, because NVIDIA's Vulkan driver goes on refusing once it has run out, until it frees some memory itself.
    fn new_slab(&self, bytes: u64) -> Result<Slab> {
        if self.free_bytes()? < 2 * bytes + SPARE_BYTES {
            Python::attach(|python| {
                python.import("torch.cuda")?.call_method0("empty_cache").map(drop)
            })
            .map_err(python_error)?;
        }
        self.gpu.new_slab(bytes).map_err(gpu_error)
    }

    pub(super) fn free_bytes(&self) -> Result<u64> {
        self.gpu.context.free_bytes().map_err(gpu_error)
    }
}
