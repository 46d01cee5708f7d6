//! OpenEXR, through the `exr` crate. Its parts are pages, and its mip levels are overviews.

mod channels;
mod read;
mod write;

pub use channels::band_names;
pub(super) use read::read;
pub(super) use write::write;

use crate::error::Error;

fn error(error: exr::error::Error) -> Error {
    use exr::error::Error as Cause;
    match error {
        Cause::Io(cause) => super::input::io_error("OpenEXR file", cause),
        Cause::NotSupported(what) => {
            Error::unsupported(format!("this kind of OpenEXR file is not supported: {what}"))
        }
        other => Error::corrupt(format!("damaged OpenEXR file: {other}")),
    }
}

/// Whether an attribute only says how the samples are stored, which a writer does in its own way.
fn is_layout(name: &[u8]) -> bool {
    matches!(
        name,
        b"chunkCount"
            | b"compression"
            | b"dwaCompressionLevel"
            | b"lineOrder"
            | b"type"
            | b"version"
    )
}
