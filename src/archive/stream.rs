//! What the reader and the writer share about the streams that they work on.

use crate::error::{Error, ErrorKind, Result};
use crate::memory::zeroed_bytes;
use crate::read_at::ReadAt;
use std::io::{self, Read, Seek, SeekFrom};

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

pub(super) fn read_at(reader: &mut (impl Read + Seek), at: u64, length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    crate::memory::reserve(&mut bytes, length as usize)?;
    reader.seek(SeekFrom::Start(at)).map_err(cannot("read"))?;
    match reader.take(length).read_to_end(&mut bytes).map_err(cannot("read"))? {
        count if count as u64 == length => Ok(bytes),
        _ => Err(cannot("read")(io::ErrorKind::UnexpectedEof.into())),
    }
}

/// Buffers that are used again, because new pages cost as much as coding them does.
#[derive(Default)]
pub(super) struct Buffers(Vec<Vec<u8>>);

impl Buffers {
    /// Gives a buffer of this length, with any content.
    pub fn take(&mut self, length: usize) -> Result<Vec<u8>> {
        // A small array must not hold a large buffer, since only its own length counts against the memory in use.
        let suits = |buffer: &Vec<u8>| (length..=2 * length).contains(&buffer.capacity());
        let Some(place) = self.0.iter().rposition(suits) else { return zeroed_bytes(length) };
        let mut buffer = self.0.swap_remove(place);
        buffer.resize(length, 0);
        Ok(buffer)
    }

    pub fn give_back(&mut self, buffer: Vec<u8>) {
        if self.0.len() == 6 {
            self.0.remove(0);
        }
        self.0.push(buffer);
    }
}

/// Reads a [`ReadAt`] as a file with a position.
#[derive(Debug)]
pub struct Positioned<R> {
    source: R,
    position: u64,
}

impl<R> Positioned<R> {
    /// Starts at the first byte.
    pub fn new(source: R) -> Self {
        Self { source, position: 0 }
    }
}

impl<R: ReadAt> Read for Positioned<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.source.size()?.saturating_sub(self.position).min(bytes.len() as u64);
        if count > 0 {
            self.source.read_exact_at(self.position, &mut bytes[..count as usize])?;
        }
        self.position += count;
        Ok(count as usize)
    }
}

impl<R: ReadAt> Seek for Positioned<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.source.size()?.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
