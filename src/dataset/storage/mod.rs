//! Reads ranges of a dataset's files, here or over a network.

pub(super) mod cache;
pub(super) mod local;
pub(super) mod ranged;
pub(super) mod remote;
