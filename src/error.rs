//! The one error type of the crate.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{fmt, io};

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed, sorted by who can put it right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is damaged, cut short, or not the format that it should be.
    Corrupt,
    /// The input is valid, but this version cannot handle it, or not without loss.
    Unsupported,
    /// The input exceeds the [`Limits`](crate::Limits), the GPU's limits or the memory at hand.
    TooLarge,
    /// The caller's arguments do not fit together.
    InvalidArgument,
    /// There is no usable GPU, or it failed.
    Gpu,
    /// The system refused: a file could not be read or written, or a thread not started.
    Io,
    /// The caller asked a long job to stop.
    Stopped,
    /// The input holds changes from a base, and that base is missing or is another one.
    WrongBase,
}

/// A failure: its [kind](Self::kind), and one line that names the cause.
///
/// If the operating system failed, [`source`](std::error::Error::source) gives its error. Downcast
/// that to an [`io::Error`] to learn the [`io::ErrorKind`]. Errors are equal if their kinds and lines are.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// It is never changed, so a panic cannot leave it half updated.
    source: Option<Arc<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>>,
}

impl Error {
    /// Why the call failed.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        // Messages of other libraries may span lines.
        let message = message.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        Self { kind, message, source: None }
    }

    /// Attaches the error of the system that this one reports.
    pub(crate) fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(AssertUnwindSafe(Box::new(source)))), ..self }
    }

    /// Puts a file's name, or another place, before the cause.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Appends advice or a remark to the message.
    #[cfg(feature = "dataset")]
    pub(crate) fn followed_by(self, text: &str) -> Self {
        Self { message: self.message + text, ..self }
    }

    pub(crate) fn corrupt(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    pub(crate) fn unsupported(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// Reports something that a later version of the format may have added.
    pub(crate) fn unknown(what: impl fmt::Display) -> Self {
        Self::unsupported(format!("{what} is unknown to this version of l3-codec"))
    }

    pub(crate) fn too_large(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::TooLarge, message)
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub(crate) fn gpu(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Gpu, message)
    }

    /// Whether the CPU might succeed where a GPU has failed with this.
    pub(crate) fn is_particular_to_the_gpu(&self) -> bool {
        matches!(self.kind, ErrorKind::Gpu | ErrorKind::TooLarge | ErrorKind::Unsupported)
    }

    /// The error that every backend gives on a patch that breaks the rules of its mode.
    pub(crate) fn damaged_patch(patch: usize) -> Self {
        Self::corrupt(format!("patch {patch} is damaged"))
    }

    /// The error that every backend gives on a block of an array that is malformed or fails its checksum.
    pub(crate) fn damaged_block(block: usize) -> Self {
        Self::corrupt(format!("block {block} is damaged"))
    }

    pub(crate) fn wrong_base(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::WrongBase, message)
    }

    /// The error that every backend gives on a block of a delta that was made against other bytes.
    pub(crate) fn other_base(block: usize) -> Self {
        Self::wrong_base(format!(
            "block {block} of the base is not what the delta was made against"
        ))
    }

    /// Wraps an error of the system. An `Error` that went through `io::Error::other` comes back as it was.
    pub fn from_io(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|cause: io::Error| {
            let error = match cause.kind() {
                io::ErrorKind::UnexpectedEof => Self::corrupt("the file is truncated"),
                io::ErrorKind::OutOfMemory => Self::too_large(&cause),
                _ => Self::new(ErrorKind::Io, &cause),
            };
            error.caused_by(cause)
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Error")
            .field("kind", &self.kind)
            .field("message", &self.message)
            .finish()
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.message == other.message
    }
}

impl Eq for Error {}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.source.as_ref()?.0)
    }
}
