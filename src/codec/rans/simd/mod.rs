//! rANS with vectors, for whole blocks.

pub(crate) mod count;
pub(crate) mod decode;
pub(crate) mod encode;
pub(crate) mod encode_sparse;
