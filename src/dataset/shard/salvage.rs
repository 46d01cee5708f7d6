//! Lists a shard's members from its tar headers, and salvages what lies beyond damaged ones.
//!
//! A damaged header hides where the next one lies. Searching for the next valid header is not enough,
//! because the member in between may itself be a shard, whose headers are valid too. So the member's end is
//! found by its checksum, if that survives. Otherwise the members that follow a search are tentative: they
//! are dropped again if they turn out to belong to an inner shard.

use super::entry::{BLOCK, Entry, EntryReader, MAX_HEADER_BYTES};
use super::manifest::Manifest;
use super::member::{Member, Origin, Span};
use super::names::{self, CLASS_NAMES, is_manifest};
use crate::dataset::pairing::fields::CLASS;
use crate::dataset::storage::ranged::{Storage, io_error_at};
use crate::error::{Error, ErrorKind, Result};

/// A tar file ends with this many blocks of zeros.
const CLOSING_BLOCKS: u64 = 2;

/// What a shard holds. If there is no `damage`, there is a `manifest`.
#[derive(Default)]
pub(crate) struct Contents {
    pub manifest: Option<(Manifest, Span)>,
    /// Where the list of class names lies, with the checksum that the manifest states for it.
    pub class_names: Option<Span>,
    pub members: Vec<Member>,
    /// The shard's size in bytes.
    pub length: u64,
    /// The first thing that is wrong with the headers.
    pub damage: Option<Error>,
}

/// Reads a shard's headers, and goes on past damaged ones.
pub(crate) fn read_contents(storage: &dyn Storage, name: &str) -> Result<Contents> {
    let location = storage.locate(name);
    let file = storage.open(name).map_err(io_error_at(&location))?;
    let reader = EntryReader::new(&*file).map_err(io_error_at(&location))?;
    let contents = Contents { length: reader.file_length, ..Contents::default() };
    let mut walk = Walk { reader, contents, tentative: None, searches_by_checksum: true };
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
        let mut damage = Error::new(kind, causes.join("; ")).within(location);
        if let Some(cause) = walk.reader.io_error {
            damage = damage.caused_by(cause);
        }
        contents.damage = Some(damage);
    }
    Ok(contents)
}

/// The members that were read since the last search for a header.
struct Tentative {
    /// The index of the first one in `Contents::members`.
    first: usize,
    /// Whether a manifest came among them, which shows that they belong to an inner shard.
    is_foreign: bool,
}

struct Walk<'a> {
    reader: EntryReader<'a>,
    contents: Contents,
    tentative: Option<Tentative>,
    /// Whether to look for a member's end by its checksum. A search that finds nothing has read to the end
    /// of the shard. This turns false after one such search, so that the time stays linear in the shard's size.
    searches_by_checksum: bool,
}

impl Walk<'_> {
    fn note_damage(&mut self, cause: impl std::fmt::Display) {
        self.contents.damage.get_or_insert_with(|| Error::corrupt(cause));
    }

    /// Reads what lies at `position`, and gives the position to continue from, which is always greater.
    fn step(&mut self, position: u64) -> u64 {
        let Some(entry) = self.reader.entry(position) else { return self.skip_gap(position) };
        let Some(length) = entry.length.or_else(|| self.recover_length(&entry)) else {
            return self.search_from(entry.offset);
        };
        if entry.offset.saturating_add(length) > self.contents.length {
            self.note_damage(format_args!("the file is truncated within {}", entry.name));
            return self.contents.length;
        }
        self.record(&entry, length);
        entry.offset + length.next_multiple_of(BLOCK)
    }

    fn recover_length(&mut self, entry: &Entry) -> Option<u64> {
        self.note_damage("a tar header is damaged or cut off");
        if !self.searches_by_checksum {
            return None;
        }
        let checksum = Origin::content_checksum(entry.comment.as_ref()?)?;
        let length = self.reader.length_by_checksum(entry.offset, checksum);
        self.searches_by_checksum = length.is_some();
        length
    }

    /// Skips blocks that are not a header. They are this shard's end, an inner shard's end, or damage.
    fn skip_gap(&mut self, position: u64) -> u64 {
        let zeros = self.reader.zero_blocks(position);
        let after = position + zeros * BLOCK;
        let is_last = after == self.contents.length;
        let ends_inner_shard = if is_last {
            zeros == 2 * CLOSING_BLOCKS
        } else {
            zeros == CLOSING_BLOCKS && self.reader.is_header(after)
        };
        if ends_inner_shard && let Some(tentative) = &self.tentative {
            self.contents.members.truncate(tentative.first);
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
        self.tentative = Some(Tentative { first: self.contents.members.len(), is_foreign: false });
        position
    }

    fn content(&mut self, entry: &Entry, length: u64) -> Vec<u8> {
        self.reader.read(entry.offset, length.min(MAX_HEADER_BYTES)).unwrap_or_default().into()
    }

    fn record(&mut self, entry: &Entry, length: u64) {
        let Entry { name, offset, .. } = entry;
        if let Some(tentative) = &mut self.tentative {
            tentative.is_foreign |= is_manifest(name);
            if tentative.is_foreign {
                return self.contents.members.truncate(tentative.first);
            }
        }
        let sample = names::parse_member_name(name);
        if is_manifest(name) && self.contents.manifest.is_none() {
            let json = self.content(entry, length);
            let span = Span { offset: *offset, length, checksum: crc32fast::hash(&json) };
            match Manifest::parse(&json) {
                Ok(manifest) => self.contents.manifest = Some((manifest, span)),
                Err(error) => _ = self.contents.damage.get_or_insert(error),
            }
        } else if name == CLASS_NAMES && self.contents.class_names.is_none() {
            let checksum =
                self.contents.manifest.as_ref().and_then(|(manifest, _)| manifest.class_names);
            self.contents.class_names =
                checksum.map(|checksum| Span { offset: *offset, length, checksum });
        } else if let Some(comment) = &entry.comment {
            match Origin::parse(name, comment) {
                Some((origin, checksum)) => {
                    let span = Span { offset: *offset, length, checksum };
                    self.contents.members.push(Member { sample, origin, span, class: None });
                }
                None => self.note_damage(format_args!("the header of {name} is damaged")),
            }
        } else if sample.is_some_and(|sample| sample.field == CLASS) {
            let class = String::from_utf8_lossy(&self.content(entry, length.min(20))).parse().ok();
            if let Some(last) = self.contents.members.last_mut() {
                last.class = class;
            }
        }
    }
}
