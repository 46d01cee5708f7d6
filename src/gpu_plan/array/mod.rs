//! Plans for encoding, decoding and verifying rANS-coded arrays and deltas, and for their digests.

mod crc;
pub(crate) mod delta;
#[cfg(feature = "archive")]
pub(crate) mod digest;
pub(crate) mod dispatch;
pub(crate) mod encode;
pub(crate) mod host;
mod job;
pub(crate) mod kernel;
pub(crate) mod read;
pub(crate) mod types;
