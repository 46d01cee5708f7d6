//! Tensors that other libraries import through DLPack, without a copy.

use dlpark::ffi::{
    DLDataType, DLDataTypeCode, DLDevice, DLManagedTensor, DLManagedTensorVersioned,
};
use dlpark::metadata::Dynamic;
use dlpark::{Managed, ManagedTensorBase};
use l3_codec::Element;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use std::ptr;
use std::sync::Arc;

/// A contiguous array. Its memory is freed when it and every tensor that was imported from it are gone.
#[pyclass(frozen, module = "l3codec._native")]
pub struct Tensor {
    owner: Arc<dyn Send + Sync>,
    address: usize,
    device: DLDevice,
    shape: Vec<i64>,
    element: Element,
}

/// A consumer may view the bytes as any type. The widest is a complex number of two `f64`.
type Aligned = u128;

impl Tensor {
    /// Takes bytes that hold exactly the shape's elements. They are copied only if they are not aligned,
    /// which does not happen with the usual allocators.
    pub fn on_host(
        mut bytes: Vec<u8>,
        shape: Vec<i64>,
        element: Element,
    ) -> l3_codec::Result<Self> {
        let length = bytes.len();
        assert_eq!(
            Some(length as u64),
            byte_count(&shape, element),
            "the shape does not suit the bytes"
        );
        let mut start = 0;
        if length > 0 && !bytes.as_ptr().cast::<Aligned>().is_aligned() {
            l3_codec::memory::reserve(&mut bytes, align_of::<Aligned>())?;
            start = bytes.as_ptr().addr().wrapping_neg() % align_of::<Aligned>();
            bytes.resize(start + length, 0);
            bytes.copy_within(..length, start);
        }
        let address = bytes.as_mut_ptr().expose_provenance() + start;
        Ok(Self { owner: Arc::new(bytes), address, device: DLDevice::CPU, shape, element })
    }

    #[cfg(target_os = "linux")]
    pub fn on_cuda(
        lease: crate::cuda::Lease,
        shape: Vec<i64>,
        element: Element,
    ) -> l3_codec::Result<Self> {
        let fits = byte_count(&shape, element).is_some_and(|bytes| bytes <= lease.bytes());
        assert!(fits, "the shape exceeds the buffer");
        let (address, device) = (lease.address(), DLDevice::cuda(lease.ordinal()));
        Ok(Self { owner: Arc::new(lease), address, device, shape, element })
    }

    /// Describes the tensor in one of DLPack's two structures, which shares the ownership of the memory.
    fn export<M: ManagedTensorBase>(&self) -> PyResult<Managed<M>> {
        let code = match self.element {
            Element::BF16 => DLDataTypeCode::BFLOAT,
            element if element.is_float() => DLDataTypeCode::FLOAT,
            element if element.is_signed_integer() => DLDataTypeCode::INT,
            _ => DLDataTypeCode::UINT,
        };
        // DLPack asks for a null pointer in a tensor without elements.
        let address = if self.shape.contains(&0) { 0 } else { self.address };
        let prepared = Dynamic::compact(&self.shape[..]).prepare_as::<M>();
        let prepared = prepared.map_err(|error| PyBufferError::new_err(error.to_string()))?;
        let mut tensor = prepared.initialize(Box::new(self.owner.clone()));
        tensor
            .set_data(ptr::with_exposed_provenance_mut(address))
            .set_device(self.device)
            .set_dtype(DLDataType::scalar(code, 8 * self.element.bytes() as u8));
        // SAFETY: the constructors checked that the memory holds the shape, and the context keeps it alive.
        Ok(unsafe { tensor.finish() })
    }
}

/// Counts the bytes that a consumer will read. It gives `None` if a side is negative, or the count overflows.
fn byte_count(shape: &[i64], element: Element) -> Option<u64> {
    shape
        .iter()
        .try_fold(element.bytes() as u64, |bytes, &side| bytes.checked_mul(side.try_into().ok()?))
}

#[pymethods]
impl Tensor {
    fn __dlpack_device__(&self) -> (i32, i32) {
        (self.device.device_type.0 as i32, self.device.device_id)
    }

    /// The pixels are complete, so no stream has to wait for them.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        python: Python<'py>,
        stream: Option<Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        drop(stream);
        if copy == Some(true) || dl_device.is_some_and(|device| device != self.__dlpack_device__())
        {
            return Err(PyBufferError::new_err("the tensor is lent as it is; copy it afterwards"));
        }
        match max_version {
            Some((1.., _)) => self.export::<DLManagedTensorVersioned>()?.into_pyobject(python),
            _ => self.export::<DLManagedTensor>()?.into_pyobject(python),
        }
    }
}
