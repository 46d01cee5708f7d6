//! Reading samples, and making batches of them.
//!
//! `epochs` hands out the batches that `order` chooses. `builder` makes each in three steps: `selection`
//! reads the samples, `placement` chooses their crops, and an `engine` decodes them.

pub(super) mod batch;
mod builder;
mod depths;
pub(crate) mod engine;
pub(crate) mod epochs;
pub(super) mod field;
pub(crate) mod options;
mod order;
pub(super) mod placement;
pub(crate) mod resident;
pub(crate) mod samples;
pub(crate) mod selection;
