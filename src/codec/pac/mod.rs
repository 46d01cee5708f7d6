//! The learned coder for any bytes, after PAC (Mao, Li, Cui and Xue, DAC 2023). See `docs/learned-bytes-format.md`.
//!
//! A *block* of bytes is cut into *streams*, which all advance by one byte in each *step*. They share a small network and
//! two hash tables. Within a step the streams only read those, and what they have learned is written after it. So the
//! streams of a step may run in any order, or all at once.

pub(crate) mod contexts;
pub(crate) mod counts;
pub(crate) mod matches;
pub(crate) mod network;
pub(crate) mod range;
pub(crate) mod reference;
pub(crate) mod simd;
pub(crate) mod syntax;
pub(crate) mod tuning;
pub(crate) mod wgsl;

/// It gets the number of steps that are done so far, and stops the work by failing.
pub(crate) type Progress<'a> = &'a mut dyn FnMut(usize) -> crate::Result<()>;
