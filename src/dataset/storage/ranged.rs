//! The interface through which shards and samples are read.

use crate::error::{Error, Result};
use crate::memory;
use crate::read_at::ReadAt;
use std::panic::RefUnwindSafe;
use std::{fmt, io};

/// Named files of which any range can be read, as in a folder or an object store. It displays as its location.
///
/// Names are relative, with `/` between their parts. An implementation keeps nothing open between calls,
/// so that it can be used after a fork.
pub(crate) trait Storage: fmt::Display + Send + Sync + RefUnwindSafe {
    /// Lists the names at the top level, in any order.
    fn list(&self) -> io::Result<Vec<String>>;

    /// Gives a file's size in bytes, without opening it.
    fn size(&self, name: &str) -> io::Result<u64>;

    /// Gives the sizes of many files.
    fn sizes(&self, names: &[String]) -> Result<Vec<io::Result<u64>>> {
        Ok(names.iter().map(|name| self.size(name)).collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn OpenFile>>;

    /// Gives a file's full path or address, for messages.
    fn locate(&self, name: &str) -> String;

    /// Reads a whole file. An error names the file.
    fn read_all(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read =
            self.open(name).map_err(Error::from_io).and_then(|file| file.read_all(&mut bytes));
        read.map_err(|error| error.within(self.locate(name)))?;
        Ok(bytes)
    }
}

/// A file in a [`Storage`]. A read fails with `UnexpectedEof` if the file ends too soon.
///
/// If another file takes over a local file's name, reads still see the one that was opened. So checking one range,
/// such as a shard's manifest, vouches for the others.
pub(crate) trait OpenFile: ReadAt {
    /// Replaces `bytes` with a range of the file, reusing their memory.
    fn read_range(&self, offset: u64, length: u64, bytes: &mut Vec<u8>) -> Result<()> {
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        memory::reserve(bytes, length.saturating_sub(bytes.len()))?;
        bytes.resize(length, 0);
        self.read_exact_at(offset, bytes).map_err(Error::from_io)
    }

    /// Replaces `bytes` with the whole file, reusing their memory.
    fn read_all(&self, bytes: &mut Vec<u8>) -> Result<()> {
        self.read_range(0, self.size().map_err(Error::from_io)?, bytes)
    }
}

/// Gives a function that converts an I/O error and puts `place` before its message.
pub(crate) fn io_error_at(place: impl fmt::Display) -> impl Fn(io::Error) -> Error {
    move |error| Error::from_io(error).within(&place)
}
