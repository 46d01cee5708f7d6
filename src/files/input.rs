//! Reads a file, and fails if it changes meanwhile.

use crate::memory;
use crate::read_at::{ReadAt, ReadSeek};
use std::fs::{File, Metadata};
use std::io::{self, Cursor, Read, Seek, SeekFrom};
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
        check_unchanged(&self.file, &before, position, Some(self.checksum()))
    }
}

/// Fails if a file has changed since `before`. `checksum` is that of its bytes from `position` on, at that time.
fn check_unchanged(
    file: &File,
    before: &Metadata,
    position: u64,
    checksum: Option<u32>,
) -> io::Result<()> {
    let now = file.metadata()?;
    let mut is_unchanged =
        before.len() == now.len() && before.modified().ok() == now.modified().ok();
    if is_unchanged && (last_change(before) != last_change(&now) || is_recent(&now)) {
        // The file is new enough to be in the system's cache, so a second reading costs little.
        is_unchanged = Some(checksum_of(file, position)?) == checksum;
    }
    if is_unchanged { Ok(()) } else { Err(io::Error::other("it changed while it was read")) }
}

fn checksum_of(mut file: &File, position: u64) -> io::Result<u32> {
    file.seek(SeekFrom::Start(position))?;
    let mut input = Input { file: file.try_clone()?, start: None, checksum: Default::default() };
    io::copy(&mut io::BufReader::with_capacity(256 << 10, &mut input), &mut io::sink())?;
    Ok(input.checksum())
}

/// Whether a further change could leave the file's length and times as they are.
fn is_recent(metadata: &Metadata) -> bool {
    !last_change(metadata).elapsed().is_ok_and(|age| age > SETTLING_TIME)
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

/// An input that is read in any order. A pipe or a small file is held in memory, and a large file is not.
#[derive(Debug)]
pub struct RandomInput(Content);

#[derive(Debug)]
enum Content {
    Held(Vec<u8>),
    /// The checksum is taken only if the file's times cannot tell of a change.
    Open {
        file: File,
        before: Metadata,
        checksum: Option<u32>,
    },
}

impl RandomInput {
    /// A file of up to this many bytes is held in memory.
    pub const HELD_BYTES: u64 = 16 << 20;

    /// Takes a file that has just been opened.
    pub fn new(file: File) -> io::Result<Self> {
        let before = file.metadata()?;
        if !before.is_file() || before.len() <= Self::HELD_BYTES {
            return Ok(Self(Content::Held(read(file)?)));
        }
        let checksum = is_recent(&before).then(|| checksum_of(&file, 0)).transpose()?;
        Ok(Self(Content::Open { file, before, checksum }))
    }

    /// Gives all of its bytes, if they are in memory.
    pub fn held(&self) -> Option<&[u8]> {
        match &self.0 {
            Content::Held(bytes) => Some(bytes),
            Content::Open { .. } => None,
        }
    }

    /// Gives a reader, whose position is unknown until it seeks. Use only one at a time.
    pub fn reader(&self) -> Box<dyn ReadSeek + '_> {
        match &self.0 {
            Content::Held(bytes) => Box::new(Cursor::new(bytes)),
            Content::Open { file, .. } => Box::new(file),
        }
    }

    /// Fails if the file has changed since it was opened. Call it after the last read.
    pub fn check_unchanged(&self) -> io::Result<()> {
        match &self.0 {
            Content::Held(_) => Ok(()),
            Content::Open { file, before, checksum } => check_unchanged(file, before, 0, *checksum),
        }
    }
}

impl ReadAt for RandomInput {
    fn size(&self) -> io::Result<u64> {
        match &self.0 {
            Content::Held(bytes) => bytes.size(),
            Content::Open { before, .. } => Ok(before.len()),
        }
    }

    fn read_exact_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        match &self.0 {
            Content::Held(held) => held.read_exact_at(offset, bytes),
            Content::Open { file, .. } => file.read_exact_at(offset, bytes),
        }
    }
}
