//! Where a dataset's files lie: ranged reads, here or over a network, and the pairing of a folder's files into samples.

pub(super) mod cache;
pub(super) mod catalog;
pub(super) mod classes;
pub(super) mod fields;
pub(super) mod local;
pub(super) mod ranged;
pub(super) mod remote;
