//! What a shard holds, from its headers.
//!
//! A damaged header hides where the next one lies. Searching for it is not enough, because the member in
//! between may itself be a shard, whose headers look just as sound. So the member's end is found by its
//! checksum where that survives, and otherwise the members that a search finds are taken only on trial.

use super::at;
use super::entry::{BLOCK, Entry, EntryReader, LARGEST_HEADER};
use super::fields::CLASS;
use super::shard::{self, MANIFEST, Manifest, Origin, Span};
use crate::error::{Error, ErrorKind, Result};
use std::fs::File;
use std::path::Path;

/// A tar file ends with so many blocks of zeros.
const CLOSING_BLOCKS: u64 = 2;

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

/// Reads a shard's headers, and goes on past damaged ones.
pub(super) fn read(path: &Path) -> Result<Contents> {
    let file = File::open(path).map_err(at(path))?;
    let reader = EntryReader::new(&file).map_err(at(path))?;
    let contents = Contents { length: reader.file_length, ..Contents::default() };
    let mut walk = Walk { reader, contents, on_trial: None, trusts_checksums: true };
    let mut position = 0;
    while position < walk.contents.length {
        position = walk.step(position);
    }

    let mut contents = walk.contents;
    let found = contents.members.len() as u64;
    let loss = match &contents.manifest {
        None if contents.damage.is_none() => {
            Some("it lacks the manifest that `l3 pack` writes".into())
        }
        Some((Manifest { files, .. }, _)) if *files != found => {
            Some(format!("it holds {found} of its {files} files"))
        }
        _ => None,
    };
    let kind = contents.damage.as_ref().map_or(ErrorKind::Corrupt, Error::kind);
    let causes: Vec<_> = contents.damage.iter().map(Error::to_string).chain(loss).collect();
    if !causes.is_empty() {
        contents.damage = Some(Error::new(kind, causes.join("; ")).within(path.display()));
    }
    Ok(contents)
}

/// Members that follow from a header which a search found.
struct Trial {
    /// The number of the first in `Contents::members`.
    first: usize,
    /// Whether they have shown themselves to be another shard's.
    is_foreign: bool,
}

struct Walk<'a> {
    reader: EntryReader<'a>,
    contents: Contents,
    on_trial: Option<Trial>,
    /// A search by checksum that fails reads the rest of the shard, so the first to fail is the last.
    trusts_checksums: bool,
}

impl Walk<'_> {
    fn note_damage(&mut self, cause: impl std::fmt::Display) {
        self.contents.damage.get_or_insert_with(|| Error::corrupt(cause));
    }

    /// Takes in what lies at `position`, and gives a later position to go on from.
    fn step(&mut self, position: u64) -> u64 {
        let Some(entry) = self.reader.entry(position) else { return self.skip_gap(position) };
        let Some(length) = entry.length.or_else(|| self.recover_length(&entry)) else {
            return self.search_from(entry.offset);
        };
        if entry.offset.saturating_add(length) > self.contents.length {
            self.note_damage(format_args!("the file is truncated within {}", entry.name));
            return self.contents.length;
        }
        self.take(&entry, length);
        entry.offset + length.next_multiple_of(BLOCK)
    }

    fn recover_length(&mut self, entry: &Entry) -> Option<u64> {
        self.note_damage("a tar header is damaged or cut off");
        let checksum =
            Origin::content_checksum(entry.comment.as_ref()?).filter(|_| self.trusts_checksums)?;
        let length = self.reader.length_by_checksum(entry.offset, checksum);
        self.trusts_checksums = length.is_some();
        length
    }

    /// Passes what is no header: this shard's end, the end of a shard within it, or damage.
    fn skip_gap(&mut self, position: u64) -> u64 {
        let zeros = self.reader.zero_blocks(position);
        let after = position + zeros * BLOCK;
        let is_last = after == self.contents.length;
        let ends_inner_shard = match is_last {
            true => zeros == 2 * CLOSING_BLOCKS,
            false => zeros == CLOSING_BLOCKS && self.reader.is_header(after),
        };
        if let Some(trial) = self.on_trial.as_ref().filter(|_| ends_inner_shard) {
            self.contents.members.truncate(trial.first);
        }
        let files = self.contents.manifest.as_ref().map(|(manifest, _)| manifest.files);
        if is_last || (zeros > 0 && files == Some(self.contents.members.len() as u64)) {
            return self.contents.length;
        }
        self.note_damage("a tar header is damaged or cut off");
        self.search_from(after.max(position + BLOCK))
    }

    fn search_from(&mut self, mut position: u64) -> u64 {
        while position < self.contents.length && !self.reader.is_header(position) {
            position += BLOCK;
        }
        self.on_trial = Some(Trial { first: self.contents.members.len(), is_foreign: false });
        position
    }

    fn content(&mut self, entry: &Entry, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length.min(LARGEST_HEADER) as usize];
        if self.reader.read_at(entry.offset, &mut bytes).is_err() {
            bytes.clear();
        }
        bytes
    }

    fn take(&mut self, entry: &Entry, length: u64) {
        let Entry { name, offset, .. } = entry;
        if let Some(trial) = &mut self.on_trial {
            trial.is_foreign |= name == MANIFEST;
            if trial.is_foreign {
                return self.contents.members.truncate(trial.first);
            }
        }
        let place = shard::place_of(name);
        if name == MANIFEST && self.contents.manifest.is_none() {
            let json = self.content(entry, length);
            let span = Span { offset: *offset, length, checksum: crc32fast::hash(&json) };
            match Manifest::parse(&json) {
                Ok(manifest) => self.contents.manifest = Some((manifest, span)),
                Err(error) => _ = self.contents.damage.get_or_insert(error),
            }
        } else if let Some(comment) = &entry.comment {
            match Origin::parse(name, comment) {
                Some((origin, checksum)) => {
                    let span = Span { offset: *offset, length, checksum };
                    self.contents.members.push(Member { place, origin, span, class: None });
                }
                None => self.note_damage(format_args!("the header of {name} is damaged")),
            }
        } else if place.is_some_and(|(_, field)| field == CLASS) {
            let class = String::from_utf8_lossy(&self.content(entry, length.min(20))).parse().ok();
            if let Some(last) = self.contents.members.last_mut() {
                last.class = class;
            }
        }
    }
}
