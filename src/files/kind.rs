//! Tells a file's kind from its name and its first bytes.

use crate::convert::{Format, HEAD_BYTES, holds_picture};
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Reads the bytes at the start of a file that tell its kind. A file that cannot be read gives none, and the code that
/// opens it later reports why. A pipe gives none, because reading would consume them.
pub fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    if path.is_file() {
        File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)).ok();
    }
    head
}

/// Whether a file with these first bytes is surely an image in a format other than L3. BMP, Netpbm and PFM do
/// not count, because many text files start with the same two letters. An array counts if it has a picture's shape.
pub fn is_other_image(head: &[u8]) -> bool {
    match Format::from_content(head) {
        Err(_) | Ok(Format::Bmp | Format::Pnm | Format::Pfm) => false,
        Ok(Format::Npy) => holds_picture(head),
        Ok(_) => true,
    }
}

/// Whether a file has this extension, in either case.
pub fn is_named(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// Whether a file with these first bytes is the `._NAME` in which macOS keeps another file's attributes.
pub fn is_apple_double(head: &[u8]) -> bool {
    head.starts_with(&[0, 5, 0x16, 7])
}

/// Whether a file has the extension of an image format that can be read. Many `.npy` files are no images.
pub fn is_named_as_image(path: &Path) -> bool {
    is_named(path, "l3") || Format::from_path(path).is_some_and(|format| format != Format::Npy)
}
