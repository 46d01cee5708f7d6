//! Reads a file, and fails if it changes meanwhile.

use crate::memory;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::time::{Duration, SystemTime};

/// A file that changed this recently may change again without getting a new timestamp. The clock may be
/// coarse, and writes through a memory map set the timestamp only once until the page is flushed, up to 35 s later.
const SETTLING_TIME: Duration = Duration::from_secs(40);

/// A reader that fails at the end of a file which has been rewritten, cut or extended since it was opened.
/// A pipe is read as it comes.
#[derive(Debug)]
pub struct Input {
    file: File,
    /// The file's metadata and position when it was opened. This is `None` for a pipe, and after the check.
    start: Option<(Metadata, u64)>,
    checksum: crc32fast::Hasher,
}

impl Input {
    /// Reads from the file's current position.
    pub fn new(mut file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let start =
            if metadata.is_file() { Some((metadata, file.stream_position()?)) } else { None };
        Ok(Self { file, start, checksum: Default::default() })
    }

    /// The CRC-32 of what has been read.
    pub fn checksum(&self) -> u32 {
        self.checksum.clone().finalize()
    }

    fn check_unchanged(&mut self) -> io::Result<()> {
        let Some((before, position)) = self.start.take() else { return Ok(()) };
        let now = self.file.metadata()?;
        let mut is_unchanged =
            before.len() == now.len() && before.modified().ok() == now.modified().ok();
        if is_unchanged && may_be_changing(&before, &now) {
            // The file is new enough to be in the system's cache, so a second reading costs little.
            self.file.seek(SeekFrom::Start(position))?;
            let mut again =
                Self { file: self.file.try_clone()?, start: None, checksum: Default::default() };
            io::copy(&mut again, &mut io::sink())?;
            is_unchanged = again.checksum() == self.checksum();
        }
        if is_unchanged { Ok(()) } else { Err(io::Error::other("it changed while it was read")) }
    }
}

/// Whether a change since `before` could have left the file's length and time as they were.
fn may_be_changing(before: &Metadata, now: &Metadata) -> bool {
    let changed = last_change(now);
    changed != last_change(before) || !changed.elapsed().is_ok_and(|age| age > SETTLING_TIME)
}

/// Gives the time of the last status change. Unlike the time of modification, a program cannot set it back.
#[cfg(unix)]
fn last_change(metadata: &Metadata) -> SystemTime {
    use std::os::unix::fs::MetadataExt;
    SystemTime::UNIX_EPOCH
        + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

#[cfg(not(unix))]
fn last_change(metadata: &Metadata) -> SystemTime {
    metadata.modified().unwrap_or_else(|_| SystemTime::now())
}

impl Read for Input {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(bytes)?;
        self.checksum.update(&bytes[..count]);
        if count == 0 && !bytes.is_empty() {
            self.check_unchanged()?;
        }
        Ok(count)
    }
}

/// Reads all of a file, through an [`Input`].
pub fn read(file: File) -> io::Result<Vec<u8>> {
    let length = file.metadata()?.len();
    let mut bytes = Vec::new();
    memory::reserve(&mut bytes, length.try_into().unwrap_or(usize::MAX))
        .map_err(|error| io::Error::new(io::ErrorKind::OutOfMemory, error))?;
    Input::new(file)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}
