//! Memory that other libraries take through DLPack, without a copy.

use l3_codec::Element;
use pyo3::ffi;
use pyo3::prelude::*;
use std::ffi::{CStr, c_void};
use std::sync::Arc;

/// DLPack's device types.
const HOST: i32 = 1;
#[cfg(target_os = "linux")]
const CUDA: i32 = 2;

/// A packed array, which is freed when it and all that took it are gone.
#[pyclass(frozen, module = "l3codec._native")]
#[derive(Clone)]
pub struct Tensor {
    _owner: Arc<dyn Send + Sync>,
    address: usize,
    device: (i32, i32),
    shape: Vec<i64>,
    element: Element,
}

/// The widest element that a consumer may take bytes for is a complex number of two `f64`.
type Aligned = u128;

impl Tensor {
    /// Takes bytes that hold exactly the shape's elements. They are copied only if they are not aligned,
    /// which the usual allocators never cause.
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
        Ok(Self { _owner: Arc::new(bytes), address, device: (HOST, 0), shape, element })
    }

    #[cfg(target_os = "linux")]
    pub fn on_cuda(
        lease: crate::cuda::Lease,
        shape: Vec<i64>,
        element: Element,
    ) -> l3_codec::Result<Self> {
        let fits = byte_count(&shape, element).is_some_and(|bytes| bytes <= lease.bytes());
        assert!(fits, "the shape exceeds the buffer");
        let (address, device) = (lease.address(), (CUDA, lease.ordinal()));
        Ok(Self { _owner: Arc::new(lease), address, device, shape, element })
    }
}

/// The bytes that a consumer will read. Nothing if a side is negative, or the count overflows.
fn byte_count(shape: &[i64], element: Element) -> Option<u64> {
    shape
        .iter()
        .try_fold(element.bytes() as u64, |bytes, &side| bytes.checked_mul(side.try_into().ok()?))
}

#[pymethods]
impl Tensor {
    fn __dlpack_device__(&self) -> (i32, i32) {
        self.device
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
        if copy == Some(true) || dl_device.is_some_and(|device| device != self.device) {
            return Err(pyo3::exceptions::PyBufferError::new_err(
                "the tensor is lent as it is; copy it afterwards",
            ));
        }
        match max_version {
            Some((1.., _)) => capsule::<Versioned>(python, self),
            _ => capsule::<Unversioned>(python, self),
        }
    }
}

/// `DLTensor`.
#[repr(C)]
struct Description {
    data: *mut c_void,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Unversioned {
    description: Description,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    description: Description,
}

trait Managed {
    /// A capsule's name, until a consumer takes over the duty to call the deleter.
    const NAME: &CStr;

    fn new(description: Description) -> Self;
}

impl Managed for Unversioned {
    const NAME: &CStr = c"dltensor";

    fn new(description: Description) -> Self {
        Self { description, context: std::ptr::null_mut(), deleter: delete }
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";

    fn new(description: Description) -> Self {
        Self {
            version: [1, 0],
            context: std::ptr::null_mut(),
            deleter: delete,
            flags: 0,
            description,
        }
    }
}

/// What a consumer is given, followed by all that it points to.
#[repr(C)]
struct Loan<M> {
    managed: M,
    tensor: Tensor,
    strides: Vec<i64>,
}

unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: it is the first field of a boxed `Loan`, and DLPack calls a deleter once.
    drop(unsafe { Box::from_raw(managed.cast::<Loan<M>>()) });
}

unsafe extern "C" fn delete_unless_taken<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the live capsule. While it has its first name, it owns its loan.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}

fn capsule<'py, M: Managed>(python: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    let tensor = tensor.clone();
    let strides: Vec<i64> =
        (1..=tensor.shape.len()).map(|next| tensor.shape[next..].iter().product()).collect();
    let managed = M::new(Description {
        data: std::ptr::with_exposed_provenance_mut(if tensor.shape.contains(&0) {
            0
        } else {
            tensor.address
        }),
        device: tensor.device.into(),
        dimensions: tensor.shape.len() as i32,
        code: match tensor.element {
            Element::F16 | Element::F32 => 2,
            Element::BF16 => 4,
            _ => 1,
        },
        bits: 8 * tensor.element.bytes() as u8,
        lanes: 1,
        shape: tensor.shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    });
    let loan = Box::into_raw(Box::new(Loan { managed, tensor, strides }));
    // SAFETY: the thread is attached, the name is static, and the destructor suits the pointer.
    unsafe {
        let capsule =
            ffi::PyCapsule_New(loan.cast(), M::NAME.as_ptr(), Some(delete_unless_taken::<M>));
        Bound::from_owned_ptr_or_err(python, capsule)
    }
}
