//! What decoding and encoding share: the device, its buffers and pipelines, and running commands on it.

pub(crate) mod adapter;
pub(crate) mod arrival;
pub(crate) mod buffers;
pub(crate) mod context;
mod errors;
#[cfg(target_os = "linux")]
mod nvidia;
pub(crate) mod passes;
pub(crate) mod pipelines;
pub(crate) mod staging;
pub(crate) mod status;
pub(crate) mod submission;
pub(crate) mod wait;
pub(crate) mod work;
