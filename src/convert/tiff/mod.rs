//! TIFF, through the `tiff` crate.
//!
//! The crate parses directories, and undoes the predictors of *chunks*, which are strips or tiles. It also undoes the
//! compressions that `stream.rs` and `chunk.rs` do not hand to another library. But it accepts only an image whose
//! colours it understands, and drops or inverts some samples. So it is never shown the file's own image. It is opened on
//! a small stand-in before it reads the directories, and it gets each chunk as a gray image of its own.

mod chunk;
mod directory;
mod layout;
mod leftovers;
mod pages;
mod parse;
mod read;
mod stream;
mod tags;
mod write;

pub(super) use read::open;
pub(super) use tags::{foreign_bands, foreign_colors, says_nothing};
pub(super) use write::write;
