//! The integration tests, as one program: they share a GPU device, and link once.

#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "image")]
mod convert;
#[cfg(feature = "image")]
mod corpus;
mod damage;
mod dense;
#[cfg(feature = "gpu")]
mod gpu;
#[cfg(feature = "gpu")]
mod gpu_encode;
#[cfg(feature = "image")]
mod image_rs;
mod lll;
mod round_trip;
mod support;
