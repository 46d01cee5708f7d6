//! The codec for arrays of bytes and floats: interleaved rANS (range asymmetric numeral systems).

pub(crate) mod reference;
pub(crate) mod simd;
pub(crate) mod syntax;
pub(crate) mod wgsl;
