//! The few calls of CUDA's driver that are needed to share memory. The library is loaded at run time.
//!
//! A missing library or function is an error and not a panic, so that the loader can fall back to the CPU.

use super::vulkan::Exported;
use std::ffi::{CStr, c_char};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::{Arc, LazyLock};

/// A context, a stream, an event or imported memory: a pointer that any thread may pass to the driver.
type Handle = usize;

/// The library is never unloaded, because the driver starts threads that run its code.
static DRIVER: LazyLock<std::result::Result<libloading::Library, libloading::Error>> =
    // SAFETY: NVIDIA's driver may be loaded at any time.
    LazyLock::new(|| unsafe { libloading::Library::new("libcuda.so.1") });

const NOT_READY: i32 = 600;
const OPAQUE_FD: u32 = 1;
const DEDICATED: u32 = 1;
/// `CU_STREAM_CAPTURE_MODE_RELAXED`: the thread's calls do not disturb another thread's graph capture.
const RELAXED_CAPTURE: u32 = 2;
/// `CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING`: a thread that waits sleeps.
const EVENT_FLAGS: u32 = 3;

/// `CUDA_EXTERNAL_MEMORY_HANDLE_DESC`.
#[repr(C)]
struct MemoryDescription {
    kind: u32,
    /// A union, whose first four bytes are the file descriptor.
    handle: [u64; 2],
    size: u64,
    flags: u32,
    reserved: [u32; 16],
}

/// `CUDA_EXTERNAL_MEMORY_BUFFER_DESC`.
#[repr(C)]
#[derive(Default)]
struct BufferDescription {
    offset: u64,
    size: u64,
    flags: u32,
    reserved: [u32; 16],
}

/// Calls the function of this name, and gives its status.
///
/// The caller vouches that the arguments have the types in `cuda.h`, and are valid for the call.
macro_rules! status_of {
    ($library:expr, $name:literal $(, $argument:expr => $kind:ty)*) => {
        $library
            .get::<unsafe extern "C" fn($($kind),*) -> i32>($name.as_bytes())
            .map(|function| function($($argument),*))
            .map_err(|error| error.to_string())
    };
}

/// As `status_of`, with any status but success as an error.
macro_rules! call {
    ($library:expr, $name:literal $(, $argument:expr => $kind:ty)*) => {
        status_of!($library, $name $(, $argument => $kind)*).and_then(|status| checked($library, $name, status))
    };
}

fn checked(library: &libloading::Library, function: &str, status: i32) -> Result<(), String> {
    if status == 0 {
        return Ok(());
    }
    let mut name = std::ptr::null::<c_char>();
    // SAFETY: the driver gives a static string, or leaves the pointer null.
    let name = unsafe {
        status_of!(library, "cuGetErrorName", status => i32, &mut name => *mut *const c_char)?;
        if name.is_null() { c"an unknown error" } else { CStr::from_ptr(name) }
    };
    Err(format!("CUDA's {function} gave {}", name.to_string_lossy()))
}

/// A device's primary context, which is the one that PyTorch, JAX and CuPy use.
pub struct Context {
    library: &'static libloading::Library,
    handle: Handle,
    pub ordinal: i32,
    pub uuid: [u8; 16],
}

impl Context {
    pub fn open(ordinal: i32) -> Result<Self, String> {
        let library =
            DRIVER.as_ref().map_err(|error| format!("there is no NVIDIA driver: {error}"))?;
        let (mut device, mut handle, mut uuid) = (0, 0, [0; 16]);
        // SAFETY: each call writes only to the local that it is given.
        unsafe {
            call!(library, "cuInit", 0 => u32)?;
            call!(library, "cuDeviceGet", &mut device => *mut i32, ordinal => i32)?;
            call!(library, "cuDeviceGetUuid_v2", &mut uuid => *mut [u8; 16], device => i32)?;
            call!(library, "cuDevicePrimaryCtxRetain", &mut handle => *mut Handle, device => i32)?;
        }
        Ok(Self { library, handle, ordinal, uuid })
    }

    /// Runs `work` with the context current and in the relaxed capture mode, and leaves the thread as it was.
    fn entered<T>(
        &self,
        work: impl FnOnce(&libloading::Library) -> Result<T, String>,
    ) -> Result<T, String> {
        let mut mode = RELAXED_CAPTURE;
        // SAFETY: the context is retained and never released, and the second call swaps only a local.
        unsafe {
            call!(self.library, "cuCtxPushCurrent_v2", self.handle => Handle)?;
            call!(self.library, "cuThreadExchangeStreamCaptureMode", &mut mode => *mut u32)?;
        }
        let result = work(self.library);
        // SAFETY: they undo the two calls above.
        unsafe {
            call!(self.library, "cuThreadExchangeStreamCaptureMode", &mut mode => *mut u32)?;
            call!(self.library, "cuCtxPopCurrent_v2", &mut 0 => *mut Handle)?;
        }
        result
    }

    pub fn import(self: &Arc<Self>, Exported { file, size }: Exported) -> Result<Mapping, String> {
        let handle = [file.as_raw_fd() as u64, 0];
        let description = MemoryDescription {
            kind: OPAQUE_FD,
            handle,
            size,
            flags: DEDICATED,
            reserved: [0; 16],
        };
        let whole = BufferDescription { size, ..Default::default() };
        // SAFETY: the descriptions are those of a dedicated allocation on this device.
        self.entered(|library| unsafe {
            let mut memory = 0;
            call!(library, "cuImportExternalMemory", &mut memory => *mut Handle, &description => *const MemoryDescription)?;
            // The driver now owns the file descriptor.
            _ = file.into_raw_fd();
            let mut mapping = Mapping { context: self.clone(), memory, address: 0 };
            call!(library, "cuExternalMemoryGetMappedBuffer", &mut mapping.address => *mut u64, memory => Handle, &whole => *const BufferDescription)?;
            Ok(mapping)
        })
    }

    /// Gives the bytes of the device's memory that nobody has allocated.
    pub fn free_bytes(&self) -> Result<u64, String> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the call writes only to the two locals.
        self.entered(|library| unsafe {
            call!(library, "cuMemGetInfo_v2", &mut free => *mut usize, &mut total => *mut usize)
        })?;
        Ok(free as u64)
    }

    /// Makes the copies after the work that a stream already has. It waits for them, even if one of them fails.
    ///
    /// # Safety
    ///
    /// Each range lies within one allocation of the host or of this device, and `stream` is one of this context's.
    pub unsafe fn copy(
        &self,
        mut transfers: impl Iterator<Item = Transfer>,
        stream: Handle,
    ) -> Result<(), String> {
        // SAFETY: the caller vouches for the arguments. The driver tells host memory from a device's by its address.
        self.entered(|library| unsafe {
            let queued = transfers.try_for_each(|Transfer { from, to, bytes }| {
                call!(library, "cuMemcpyAsync", to => u64, from => u64, bytes as usize => usize, stream => Handle)
            });
            queued.and(call!(library, "cuStreamSynchronize", stream => Handle))
        })
    }

    /// Records an event that completes when all work queued so far, on any stream, has finished.
    pub fn event_after_all_work(self: &Arc<Self>) -> Result<Event, String> {
        // SAFETY: the event is made here, in the current context.
        self.entered(|library| unsafe {
            let mut handle = 0;
            call!(library, "cuEventCreate", &mut handle => *mut Handle, EVENT_FLAGS => u32)?;
            let event = Event { context: self.clone(), handle };
            // Drivers before 555 lack this call, so there the thread waits for the work instead.
            // An event that was never recorded counts as done.
            call!(library, "cuCtxRecordEvent", self.handle => Handle, handle => Handle)
                .or_else(|_| call!(library, "cuCtxSynchronize"))?;
            Ok(event)
        })
    }
}

/// A copy between two addresses.
pub struct Transfer {
    pub from: u64,
    pub to: u64,
    pub bytes: u64,
}

/// Vulkan memory in CUDA's address space.
pub struct Mapping {
    pub context: Arc<Context>,
    memory: Handle,
    pub address: u64,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no tensor points here any more, and the first call waits for the kernels that did.
        let freed = self.context.entered(|library| unsafe {
            call!(library, "cuCtxSynchronize")?;
            call!(library, "cuMemFree_v2", self.address => u64)?;
            call!(library, "cuDestroyExternalMemory", self.memory => Handle)
        });
        // This fails only if CUDA is broken or shutting down, and then the memory is freed anyway.
        freed.ok();
    }
}

pub struct Event {
    context: Arc<Context>,
    handle: Handle,
}

impl Event {
    pub fn is_done(&self) -> Result<bool, String> {
        self.context.entered(|library| {
            // SAFETY: the event lives as long as `self`.
            match unsafe { status_of!(library, "cuEventQuery", self.handle => Handle)? } {
                NOT_READY => Ok(false),
                status => checked(library, "cuEventQuery", status).map(|()| true),
            }
        })
    }

    pub fn wait(&self) -> Result<(), String> {
        // SAFETY: the event lives as long as `self`.
        self.context.entered(|library| unsafe {
            call!(library, "cuEventSynchronize", self.handle => Handle)
        })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle, and a pending event may be destroyed.
        self.context
            .entered(|library| unsafe {
                call!(library, "cuEventDestroy_v2", self.handle => Handle)
            })
            .ok();
    }
}
