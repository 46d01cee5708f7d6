//! The `.l3` file. docs/format.md has the specification.
//!
//! A version 1 file holds one image: a head, an index, a payload and checksums. A version 2 file holds a raster as
//! many *parts*, each of which is a version 1 file. Here a version 1 file counts as a raster with a single part.

mod directory;
mod head;
mod header;
mod ranged;
mod read;
mod sections;
mod verify;
mod write;

pub(crate) use directory::{ENTRY_BYTES, entry_for, parse_entry};
pub(crate) use head::{Head, PartId};
pub(crate) use header::{HEADER_BYTES, Header};
pub(crate) use ranged::RangedFile;
pub(crate) use read::{Body, CodedImage};
pub(crate) use verify::Verifier;
pub(crate) use write::{FileWriter, StreamWriter, rewrite_start};
