use std::{fmt, io};

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed, sorted by who can put it right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is damaged, cut short, or not the format that it should be.
    Corrupt,
    /// The input is sound, but this version cannot handle it, or not without loss.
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
}

/// A failure: its [kind](Self::kind), and one line that names the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// Why the call failed.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        // Messages of other libraries may span lines.
        let message = message.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        Self { kind, message }
    }

    /// Puts a file's name, or another place, before the cause.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub(crate) fn corrupt(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    pub(crate) fn unsupported(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// For what a later version may have added.
    pub(crate) fn unknown(what: impl fmt::Display) -> Self {
        Self::unsupported(format!("{what} is unknown to this version of l3-codec"))
    }

    pub(crate) fn too_large(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::TooLarge, message)
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// The verdict that every backend gives on a patch that breaks the rules of its mode.
    pub(crate) fn damaged_patch(patch: usize) -> Self {
        Self::corrupt(format!("patch {patch} is damaged"))
    }

    /// The same for an array's block, which may also have failed its checksum.
    pub(crate) fn damaged_block(block: usize) -> Self {
        Self::corrupt(format!("block {block} is damaged"))
    }
}

impl Error {
    /// Wraps an error of the system. An `Error` that went through `io::Error::other` comes back as it was.
    pub(crate) fn from_io(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::corrupt("the file is truncated"),
            io::ErrorKind::OutOfMemory => Self::too_large(error),
            _ => Self::new(ErrorKind::Io, error),
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
