//! Compressed files and folders.

pub mod bases;
pub mod files;
mod folders;
mod learned;
