//! The WGSL that encodes and applies deltas.

use super::choice::{CANDIDATES, COLUMNS, DEEPEST, FLAT, ROWS, SAMPLING};
use super::code::{ESCAPE, RICE_QUOTIENTS};
use super::syntax::{BLOCK_HEAD_WORDS, BLOCK_UNITS, HEAD_WORDS, LONGEST_BLOCK};
use crate::codec::wgsl::{Library, add_files};
use crate::magic::FileKind;

/// Gives the format's constants, and the files that use them, for units of this size.
pub(crate) fn library(unit_bytes: usize) -> Library {
    let mut library = Library::default();
    library.number("MAGIC", u32::from_le_bytes(FileKind::Delta.magic()));
    library.number("ESCAPE", ESCAPE);
    library.number("RICE_QUOTIENTS", RICE_QUOTIENTS);
    for (name, value) in [
        ("UNIT_BYTES", unit_bytes),
        ("HEAD_WORDS", HEAD_WORDS),
        ("BLOCK_UNITS", BLOCK_UNITS),
        ("BLOCK_HEAD_WORDS", BLOCK_HEAD_WORDS),
        ("LONGEST_BLOCK", LONGEST_BLOCK),
        ("ROWS", ROWS),
        ("COLUMNS", COLUMNS),
        ("SAMPLING", SAMPLING),
        ("CANDIDATES", CANDIDATES),
        ("FLAT", FLAT),
        ("DEEPEST", DEEPEST),
    ] {
        library.number(name, value as u32);
    }
    add_files!(
        library,
        "shaders/",
        ["format.wgsl", "apply.wgsl", "encode.wgsl", "choose.wgsl", "lists.wgsl", "frame.wgsl"]
    );
    library
}
