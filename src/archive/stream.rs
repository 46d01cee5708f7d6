//! What the reader and the writer share about the streams that they work on.

use crate::error::{Error, ErrorKind};
use std::io;

/// Arrays are gathered until they hold this many bytes, and are then coded or decoded in parallel.
pub(super) const BATCH_BYTES: u64 = 64 << 20;

/// Makes a function that turns an I/O error into "cannot `verb`: ...", and keeps it as the source.
pub(super) fn cannot(verb: &str) -> impl Fn(io::Error) -> Error {
    move |cause| {
        let error = match cause.kind() {
            io::ErrorKind::OutOfMemory => Error::too_large(&cause),
            _ => Error::new(ErrorKind::Io, format!("cannot {verb}: {cause}")),
        };
        error.caused_by(cause)
    }
}
