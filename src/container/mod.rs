//! The `.l3` file: header, metadata, index, payload and checksums. docs/format.md has the specification.

mod header;
mod read;
mod sections;
mod verify;
mod write;

pub(crate) use header::Header;
pub(crate) use read::{CodedImage, ImageFile};
pub(crate) use verify::Verifier;
pub(crate) use write::FileWriter;
