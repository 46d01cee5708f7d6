//! Reading samples, and making batches of them.
//!
//! `epochs` hands out the batches that `order` chooses, and `builder` makes each one. For that, `selection` opens the
//! samples, `geometry` chooses their regions, `slots` reads what lies under those, and an `engine` decodes it.

pub(super) mod batch;
mod builder;
mod collection;
pub(crate) mod dataset;
mod depths;
pub(crate) mod engine;
pub(crate) mod epochs;
mod fetch;
pub(super) mod field;
mod geometry;
pub(crate) mod options;
mod order;
pub(super) mod placement;
pub(crate) mod resident;
pub(super) mod sample_reader;
pub(crate) mod selection;
mod slots;
pub(super) mod state;
mod validation;
