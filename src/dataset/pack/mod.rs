//! Packing a folder into shards, unpacking them, and verifying them.

pub(super) mod options;
mod plan;
mod prepare;
pub(super) mod progress;
mod restore;
pub(super) mod run;
mod shared_fit;
pub(super) mod staging;
pub(super) mod unpack;
