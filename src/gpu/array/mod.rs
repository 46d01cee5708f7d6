//! Encoding, decoding and verifying rANS-coded arrays of bytes and floats, and deltas between them.
//! `round.rs` does that for many arrays of an archive at once.

pub(crate) mod delta;
pub(crate) mod encode;
pub(crate) mod host;
mod launch;
pub(crate) mod read;
#[cfg(all(feature = "archive", not(target_family = "wasm")))]
pub mod round;
pub(crate) mod types;
