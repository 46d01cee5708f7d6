//! Plans for decoding images.

pub(crate) mod assemble;
pub(crate) mod dispatch;
pub(crate) mod host;
pub(crate) mod job;
pub(crate) mod kernel;
mod numbers;
pub(crate) mod open;
pub(crate) mod resample;
pub(crate) mod scratch;
pub(crate) mod stages;
pub(crate) mod upload;
