//! The WGSL that reads rANS-coded arrays, which our kernels and the application's shaders share.

use super::syntax::{
    BLOCK_ELEMENTS, COUNT_BITS, Coding, HEADER_WORDS, LEAST_STATE, SLOT_BITS, SLOTS, SPARSE_FROM,
    STREAMS, SYMBOLS, VECTOR_BYTES, ZERO,
};
use crate::codec::wgsl::{Library, add_files};
use crate::magic::FileKind;

/// Gives the format's constants, and the files that read it, for elements of this size.
///
/// The caller defines two more parts. `l3_coded` declares the buffer of that name. `array_access` has the
/// functions `l3_head`, which reads a word of the header, table or index, and `l3_entry`, which looks up a
/// table slot.
pub(crate) fn library(element_bytes: usize) -> Library {
    let mut library = Library::default();
    for (name, value) in [
        ("L3_ELEMENT_BYTES", element_bytes as u32),
        ("L3_STREAMS", STREAMS as u32),
        ("L3_BLOCK_VECTORS", (BLOCK_ELEMENTS * element_bytes / VECTOR_BYTES) as u32),
        ("L3_MAGIC", u32::from_le_bytes(FileKind::Array.magic())),
        ("L3_HEADER_WORDS", HEADER_WORDS as u32),
        ("L3_STORED", Coding::Stored as u32),
        ("L3_SPLIT", Coding::Split as u32),
        ("L3_SPARSE", Coding::Sparse as u32),
        ("L3_SLOT_BITS", SLOT_BITS),
        ("L3_SLOTS", SLOTS),
        ("L3_LEAST_STATE", LEAST_STATE),
        ("L3_ZERO", ZERO as u32),
        ("L3_SYMBOLS", SYMBOLS as u32),
        ("SPARSE_FROM", SPARSE_FROM as u32),
        ("COUNT_BITS", COUNT_BITS),
    ] {
        library.number(name, value);
    }
    add_files!(library, "shaders/", ["format.wgsl", "table.wgsl", "streams.wgsl"]);
    library
}

/// Gives the library for an application's shader, whose root is `streams.wgsl`.
pub(crate) fn application_library(element_bytes: usize) -> Library {
    let mut library = library(element_bytes);
    library.define("array_access", include_str!("shaders/application.wgsl"));
    // The application declares this buffer itself.
    library.define("l3_coded", "");
    library
}
