//! Encoding, decoding and verifying rANS-coded arrays of bytes and floats.

pub(crate) mod encode;
pub(crate) mod host;
pub(crate) mod read;
pub(crate) mod types;
