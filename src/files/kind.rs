//! Tells a file's kind from its name and its first bytes.

use crate::convert::Format;
use crate::magic::FileKind;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// A file's first bytes. If it cannot be read there are none, and whatever uses it will say why.
/// A pipe has none, as reading would take them from it.
pub fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    if path.is_file() {
        File::open(path).and_then(|file| file.take(32).read_to_end(&mut head)).ok();
    }
    head
}

/// Whether a file that starts so is surely an image of another format. The two letters that open
/// BMP and Netpbm files also open many a text file.
pub fn is_other_image(head: &[u8]) -> bool {
    !matches!(Format::from_content(head), Err(_) | Ok(Format::Bmp | Format::Pnm))
}

/// Whether a file has this extension, in either case.
pub fn is_named(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// What this crate writes for data other than images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodedKind {
    /// One coded array.
    Array,
    /// A compressed file.
    Archive,
}

/// Which of them a file that starts so is.
pub fn coded_kind(head: &[u8]) -> Option<CodedKind> {
    match FileKind::of(head)? {
        FileKind::Array => Some(CodedKind::Array),
        FileKind::Archive => Some(CodedKind::Archive),
        _ => None,
    }
}

/// Whether a file that starts so is a `.npy` or `.safetensors` file.
#[cfg(feature = "cli")]
pub fn holds_tensors(head: &[u8]) -> bool {
    crate::archive::recognise(head).is_some()
}

/// Whether a file that starts so is the `._NAME` in which macOS keeps another file's attributes.
pub fn is_apple_double(head: &[u8]) -> bool {
    head.starts_with(&[0, 5, 0x16, 7])
}

/// Whether a file has the extension of an image format that can be read.
pub(crate) fn is_named_as_image(path: &Path) -> bool {
    is_named(path, "l3") || Format::from_path(path).is_some()
}

/// Whether a file that starts so is surely an image in a format that can be read.
pub(crate) fn starts_as_image(head: &[u8]) -> bool {
    crate::is_l3(head) || is_other_image(head)
}

/// Whether a file is named as an image that can be read, or else starts as one.
pub(crate) fn is_image(path: &Path) -> bool {
    is_named_as_image(path) || starts_as_image(&head(path))
}
