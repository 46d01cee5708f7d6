//! Files on disk, as datasets and the `l3` program both treat them. Not part of the public API.

use crate::convert::Format;
use crate::format::array::{ARCHIVE_MAGIC, ARRAY_MAGIC};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// The extension of a file that is being written. Only a kill leaves one behind.
pub const UNFINISHED: &str = "l3-unfinished";

/// The folder that holds a file.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Lets `fill` write under another name, flushes to disk, then renames.
pub fn write_whole(
    path: &Path,
    force: bool,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    fs::create_dir_all(folder_of(path))?;
    // Opened as any new file is, so that its permissions follow the umask.
    let mut file = tempfile::Builder::new()
        .suffix(&format!(".{UNFINISHED}"))
        .make_in(folder_of(path), |path| File::create_new(path))?;
    fill(file.as_file_mut())?;
    file.as_file().sync_all()?;
    if force { file.persist(path) } else { file.persist_noclobber(path) }?;
    Ok(())
}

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
    match *head.first_chunk()? {
        ARRAY_MAGIC => Some(CodedKind::Array),
        ARCHIVE_MAGIC => Some(CodedKind::Archive),
        _ => None,
    }
}

/// Whether a file that starts so is a `.npy` or `.safetensors` file.
#[cfg(feature = "cli")]
pub fn holds_tensors(head: &[u8]) -> bool {
    crate::archive::recognise(head).is_some()
}

/// Whether a file is named as an image that can be read, or else starts as one.
pub(crate) fn is_image(path: &Path) -> bool {
    let holds_image = || {
        let head = head(path);
        crate::is_l3(&head) || is_other_image(&head)
    };
    is_named(path, "l3") || Format::from_path(path).is_some() || holds_image()
}
