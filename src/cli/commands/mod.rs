//! The subcommands.

pub mod archives;
pub mod bench;
pub mod completions;
pub mod devices;
pub mod images;
pub mod info;
pub mod shards;
pub mod verify;
