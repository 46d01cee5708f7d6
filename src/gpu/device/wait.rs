//! Waiting for the GPU, on the calling thread or from async code.

use super::super::wgpu;
use super::errors::device_lost;
use crate::error::{Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Fails in a browser, where no thread may block. Every blocking call starts with it.
pub(crate) fn check_can_block() -> Result<()> {
    if cfg!(target_family = "wasm") {
        return Err(Error::gpu("a browser cannot wait for the GPU; use the async call"));
    }
    Ok(())
}

/// Waits for a future. It serves to open a device, for which wgpu has only async calls.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    check_can_block()?;
    Ok(pollster::block_on(future))
}

/// Polls the device, which also runs the application's callbacks. wgpu reports a failed driver by a panic,
/// which becomes an error here. Any other panic is a callback's, and goes on to the caller.
pub(super) fn poll(device: &wgpu::Device, kind: wgpu::PollType) -> Result<wgpu::PollStatus> {
    const WGPU_PANICS: [&str; 2] = ["Error in Device::poll", "Could not lock adapter context"];
    match catch_unwind(AssertUnwindSafe(|| device.poll(kind))) {
        Ok(polled) => polled.map_err(device_lost),
        Err(panic) => match panic.downcast_ref::<String>() {
            Some(message) if WGPU_PANICS.iter().any(|start| message.starts_with(start)) => {
                Err(device_lost(message))
            }
            _ => resume_unwind(panic),
        },
    }
}
