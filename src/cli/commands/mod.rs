//! The subcommands.

pub mod bench;
pub mod completions;
pub mod devices;
pub mod images;
pub mod info;
pub mod shards;
pub mod tensors;
pub mod verify;
