//! Where a dataset's files lie: ranged reads, and the pairing of a folder's files into samples.

pub(super) mod catalog;
pub(super) mod fields;
pub(super) mod local;
pub(super) mod ranged;
