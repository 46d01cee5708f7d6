//! rANS with vectors, for whole blocks.

pub(crate) mod decode;
pub(crate) mod encode;
