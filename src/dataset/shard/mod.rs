//! The format of shards and their index, which `docs/shards.md` specifies.
//!
//! A shard is a tar file. It holds a manifest, then samples as `webdataset` reads them, then other files.
//! Everything here reads through `Storage`, and knows nothing of the local file system.

pub(super) mod entry;
pub(crate) mod index;
pub(super) mod manifest;
pub(super) mod member;
pub(super) mod names;
pub(super) mod salvage;
pub(super) mod writer;
