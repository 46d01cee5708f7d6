//! The part of GPU work that needs no wgpu type: where bytes go, which kernels run, and what their results mean.
//!
//! `src/gpu/` is compiled once for each version of wgpu, and this module only once. A plan names buffers by
//! [`device::BufferId`] and respects a [`device::DeviceLimits`]; `src/gpu/` turns it into wgpu's commands.

pub(crate) mod array;
#[cfg(any(test, feature = "cli"))]
pub(crate) mod catalog;
pub(crate) mod device;
pub(crate) mod frame;
pub(crate) mod image;
pub(crate) mod kernel;
pub(crate) mod pac;
pub(crate) mod results;
#[cfg(test)]
pub(crate) mod sabotage;
#[cfg(test)]
mod shader_tests;
