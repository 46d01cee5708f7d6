//! Turns the errors that wgpu raises into results. Left alone, they would reach the device's handler, which
//! panics by default.

use super::super::wgpu::{self, ErrorFilter};
use crate::error::{Error, Result};
use futures::FutureExt;

/// Runs `work` within error scopes, and gives its value and the first error that they caught. The scopes belong
/// to a thread, so they are all closed before it returns.
pub(super) fn scoped<T, F: FnOnce() -> T>(
    device: &wgpu::Device,
    work: F,
) -> (T, impl Future<Output = Result<()>> + use<T, F>) {
    let invalid = device.push_error_scope(ErrorFilter::Validation);
    let internal = device.push_error_scope(ErrorFilter::Internal);
    let memory = device.push_error_scope(ErrorFilter::OutOfMemory);
    let value = work();
    let errors = [memory.pop(), internal.pop(), invalid.pop()];
    let caught = async {
        for error in errors {
            if let Some(error) = error.await {
                return Err(Error::gpu(format!("the GPU failed: {error}")));
            }
        }
        Ok(())
    };
    (value, caught)
}

/// Runs `work`, and fails if it raised a wgpu error. It never waits. A browser reports its errors later, so
/// there it succeeds, and what `work` made is invalid, as are the commands that use it.
pub(super) fn catch_errors<T>(device: &wgpu::Device, work: impl FnOnce() -> T) -> Result<T> {
    let (value, caught) = scoped(device, work);
    caught.now_or_never().unwrap_or(Ok(()))?;
    Ok(value)
}

pub(super) fn device_lost(cause: impl std::fmt::Display) -> Error {
    Error::gpu(format!("the GPU stopped answering: {cause}"))
}
