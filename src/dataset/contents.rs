//! What a shard holds, from its headers.

use super::at;
use super::fields::CLASS;
use super::shard::{self, MANIFEST, Manifest, Origin, Span};
use crate::format::{Error, ErrorKind, Result};
use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

/// The most bytes in a manifest, and in all headers of a member.
const LARGEST_HEADER: u64 = 1 << 20;
/// Every header starts at a multiple of it.
const TAR_BLOCK: u64 = 512;

/// A file of the dataset in a shard.
#[derive(Clone, Debug)]
pub(super) struct Member {
    /// Its key and its field's name, if it is in a sample.
    pub place: Option<(String, String)>,
    pub origin: Origin,
    pub span: Span,
    /// The number in the `KEY.cls` that follows a sample's last file. No checksum covers it.
    pub class: Option<usize>,
}

/// It has a manifest unless it has damage.
#[derive(Default)]
pub(super) struct Contents {
    pub manifest: Option<(Manifest, Span)>,
    pub members: Vec<Member>,
    pub length: u64,
    /// The first thing that is wrong with the headers.
    pub damage: Option<Error>,
}

/// Reads a shard's headers. After a damaged one it looks for the next, which its checksums identify.
pub(super) fn read(path: &Path) -> Result<Contents> {
    let mut file = File::open(path).map_err(at(path))?;
    let length = file.metadata().map_err(at(path))?.len();
    let (mut contents, mut start) = (Contents { length, ..Contents::default() }, 0);
    loop {
        file.seek(SeekFrom::Start(start)).map_err(at(path))?;
        match contents.read_from(&file, start) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                return Err(error.within(path.display()));
            }
            Err(error) => _ = contents.damage.get_or_insert(error),
            Ok(()) => {}
        }
        // Nothing is read twice, so the time is linear.
        let stopped_at = file.stream_position().map_err(at(path))?;
        start = stopped_at.max(start + 1).next_multiple_of(TAR_BLOCK);
        if start >= length || contents.files() == Some(contents.members.len() as u64) {
            break;
        }
    }
    let found = contents.members.len() as u64;
    let loss = match contents.files() {
        None => Some("it lacks the manifest that `l3 pack` writes".into()),
        Some(files) => (files != found).then(|| format!("it holds {found} of its {files} files")),
    };
    let causes: Vec<_> = contents.damage.iter().map(Error::to_string).chain(loss).collect();
    contents.damage =
        (!causes.is_empty()).then(|| Error::corrupt(causes.join("; ")).within(path.display()));
    Ok(contents)
}

fn damaged(error: io::Error) -> Error {
    // The tar reader's own messages quote the header's raw bytes.
    match error.raw_os_error() {
        Some(_) => Error::corrupt(error),
        None => Error::corrupt("a tar header is damaged or cut off"),
    }
}

impl Contents {
    fn files(&self) -> Option<u64> {
        self.manifest.as_ref().map(|(manifest, _)| manifest.files)
    }

    /// Adds the members from `start`, where the file stands, to the archive's end or the first damage.
    fn read_from(&mut self, file: &File, start: u64) -> Result<()> {
        let ration = Cell::new(LARGEST_HEADER);
        let mut archive = tar::Archive::new(Rationed { file, start, ration: &ration });
        for entry in archive.entries_with_seek().map_err(damaged)? {
            let mut entry = entry.map_err(damaged)?;
            ration.set(LARGEST_HEADER);
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let (offset, length) = (start + entry.raw_file_position(), entry.size());
            if offset.saturating_add(length) > self.length {
                return Err(Error::corrupt(format!("the file is truncated within {name}")));
            }
            if name == MANIFEST && start == 0 && self.manifest.is_none() {
                let mut json = Vec::new();
                entry.read_to_end(&mut json).map_err(damaged)?;
                let span = Span { offset, length, checksum: crc32fast::hash(&json) };
                self.manifest = Some((Manifest::parse(&json)?, span));
                continue;
            }
            if shard::place_of(&name).is_some_and(|(_, field)| field == CLASS) {
                let mut digits = Vec::new();
                entry.take(20).read_to_end(&mut digits).map_err(damaged)?;
                if let Some(last) = self.members.last_mut() {
                    last.class = String::from_utf8_lossy(&digits).parse().ok();
                }
                continue;
            }
            let mut records =
                entry.pax_extensions().map_err(damaged)?.into_iter().flatten().flatten();
            let Some(comment) = records.find(|record| record.key() == Ok("comment")) else {
                continue;
            };
            let parse = || {
                let (origin, checksum) = Origin::parse(&name, comment.value().ok()?)?;
                let span = Span { offset, length, checksum };
                Some(Member { place: shard::place_of(&name), origin, span, class: None })
            };
            match parse() {
                Some(member) => self.members.push(member),
                None => {
                    let error = Error::corrupt(format!("the header of {name} is damaged"));
                    self.damage.get_or_insert(error);
                }
            }
        }
        Ok(())
    }
}

/// A file from `start` on. It lets the tar reader, which keeps a header of any size in memory, read
/// only so many more bytes.
struct Rationed<'a> {
    file: &'a File,
    start: u64,
    ration: &'a Cell<u64>,
}

impl Read for Rationed<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.file.take(self.ration.get()).read(bytes)?;
        self.ration.set(self.ration.get() - count as u64);
        Ok(count)
    }
}

impl Seek for Rationed<'_> {
    /// The tar reader only skips ahead.
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to).map(|position| position - self.start)
    }
}
