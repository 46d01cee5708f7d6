//! A file that several readers share, each with a position of its own.

use crate::error::{Error, Result};
use crate::memory::zeroed_bytes;
use crate::read_at::ReadSeek;
use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::rc::Rc;

/// Whether a decoder failed because the system did, and not because of what the file holds.
pub(super) fn is_system_fault(error: &io::Error) -> bool {
    error.raw_os_error().is_some() || error.kind() == io::ErrorKind::OutOfMemory
}

/// Translates the error of a decoder that reports damage as an `io::Error` too.
pub(super) fn io_error(format: impl std::fmt::Display, error: io::Error) -> Error {
    match error.kind() {
        _ if is_system_fault(&error) => Error::from_io(error),
        io::ErrorKind::UnexpectedEof => Error::corrupt(format!("the {format} is truncated")),
        _ => Error::corrupt(format!("damaged {format}: {error}")),
    }
}

struct Shared<'a> {
    reader: BufReader<Box<dyn ReadSeek + 'a>>,
    /// It is unknown at first, and after a failure.
    position: Option<u64>,
}

/// A clone reads the same file, and goes on from the same position without moving this one.
#[derive(Clone)]
pub(super) struct Input<'a> {
    shared: Rc<RefCell<Shared<'a>>>,
    pub position: u64,
    pub length: u64,
}

impl<'a> Input<'a> {
    pub fn new(mut file: impl Read + Seek + 'a) -> Result<Self> {
        let length = file.seek(SeekFrom::End(0)).map_err(Error::from_io)?;
        let shared = Shared { reader: BufReader::new(Box::new(file)), position: None };
        Ok(Self { shared: Rc::new(RefCell::new(shared)), position: 0, length })
    }

    pub fn at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }

    /// Reads exactly `length` bytes. It allocates nothing for bytes that the file lacks.
    pub fn exactly(&self, start: u64, length: u64) -> Result<Vec<u8>> {
        if length > self.length.saturating_sub(start) {
            return Err(Error::from_io(io::ErrorKind::UnexpectedEof.into()));
        }
        let mut bytes = zeroed_bytes(length.try_into().unwrap_or(usize::MAX))?;
        self.at(start).read_exact(&mut bytes).map_err(Error::from_io)?;
        Ok(bytes)
    }

    /// Reads `length` bytes, or fewer if the file ends.
    pub fn up_to(&self, start: u64, length: u64) -> Result<Vec<u8>> {
        self.exactly(start, length.min(self.length.saturating_sub(start)))
    }

    /// Counts the bytes at the start of a range that pass a test.
    pub fn count_while(&self, range: Range<u64>, test: impl Fn(u8) -> bool) -> Result<u64> {
        let mut reader = BufReader::new(self.at(range.start).take(range.end - range.start));
        let mut count = 0;
        loop {
            let piece = reader.fill_buf().map_err(Error::from_io)?;
            let passed = piece.iter().take_while(|&&byte| test(byte)).count();
            if passed == 0 {
                return Ok(count);
            }
            count += passed as u64;
            reader.consume(passed);
        }
    }

    pub fn is_zeros(&self, range: Range<u64>) -> Result<bool> {
        Ok(self.count_while(range.clone(), |byte| byte == 0)? == range.end - range.start)
    }
}

impl Read for Input<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        // The system refuses to seek to some of the places that a damaged file names.
        if self.position >= self.length {
            return Ok(0);
        }
        let Shared { reader, position } = &mut *self.shared.borrow_mut();
        match position.take() {
            Some(known) => reader.seek_relative(self.position.wrapping_sub(known) as i64)?,
            None => _ = reader.seek(SeekFrom::Start(self.position))?,
        }
        let count = reader.read(bytes)?;
        self.position += count as u64;
        *position = Some(self.position);
        Ok(count)
    }
}

impl Seek for Input<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
