//! The index: where each file of each sample lies in the shards. See `docs/shards.md`.

use super::manifest::Manifest;
use super::member::Span;
use super::salvage::Contents;
use super::{names, salvage};
use crate::bytes::{long_at, word_at};
use crate::dataset::pairing::classes::Classes;
use crate::dataset::pairing::fields;
use crate::dataset::storage::ranged::{Storage, io_error_at};
use crate::error::{Error, Result};

pub(crate) const NAME: &str = "index.l3i";

const MAGIC: [u8; 4] = *b"\x89L3I";
const HEADER_BYTES: usize = 32;
/// A sample's record opens with its shard's number and the end of its key. A span for each field follows.
const SAMPLE_BYTES: usize = 12;
const SPAN_BYTES: usize = 20;
/// A shard's record holds its length and the span of its manifest.
const SHARD_BYTES: usize = 8 + SPAN_BYTES;

/// A version of the index format that can be read.
#[derive(Clone, Copy)]
enum IndexVersion {
    V1 = 1,
    /// It adds a list of class names, and is written only if there is one.
    V2 = 2,
}

impl IndexVersion {
    /// Gives the size of one sample's record.
    fn record_bytes(self, fields: usize) -> usize {
        match self {
            Self::V1 | Self::V2 => SAMPLE_BYTES + SPAN_BYTES * fields,
        }
    }
}

/// The records stay as the file has them, so opening a million samples costs no more than checking them.
pub(crate) struct Index {
    version: IndexVersion,
    pub samples: usize,
    pub fields: Vec<String>,
    pub classes: Classes,
    shard_lengths: Vec<u64>,
    /// The part of the file that precedes `text`.
    bytes: Vec<u8>,
    /// Where the samples' records start in `bytes`.
    records_at: usize,
    /// The keys, the names of the fields, and in version 2 those of the classes.
    text: String,
}

fn span_at(bytes: &[u8], at: usize) -> Span {
    let (offset, length) = (long_at(bytes, at), long_at(bytes, at + 8));
    Span { offset, length, checksum: word_at(bytes, at + 16) }
}

fn span_bytes(Span { offset, length, checksum }: Span) -> Vec<u8> {
    [&offset.to_le_bytes()[..], &length.to_le_bytes(), &checksum.to_le_bytes()].concat()
}

/// Reads the list of class names from a set's first shard, if its manifest says that there is one.
pub(crate) fn read_class_names(
    storage: &dyn Storage,
    name: &str,
    contents: &Contents,
) -> Result<Option<String>> {
    if contents
        .manifest
        .as_ref()
        .is_none_or(|(manifest, _)| manifest.shard > 0 || manifest.class_names.is_none())
    {
        return Ok(None);
    }
    let read = || {
        let span = contents.class_names.ok_or_else(|| Error::corrupt("it is missing"))?;
        let listing = span.read(&*storage.open(name).map_err(Error::from_io)?)?;
        String::from_utf8(listing).map_err(Error::corrupt)
    };
    read()
        .map(Some)
        .map_err(|error| error.within("the list of class names").within(storage.locate(name)))
}

/// Builds the index file of a set of shards from their headers.
pub(crate) fn build(storage: &dyn Storage) -> Result<Vec<u8>> {
    let shards = names::count_shards(storage)?;
    let mut bytes = vec![0; HEADER_BYTES + SHARD_BYTES * shards];
    let mut text = String::new();
    let mut last = None::<Manifest>;
    let (mut samples, mut class_names) = (0u64, None);
    for number in 0..shards {
        let name = names::file_name(number, shards);
        let corrupt = |cause: &str| Error::corrupt(cause).within(storage.locate(&name));
        let contents = salvage::read_contents(storage, &name)?;
        if let Some(damage) = contents.damage {
            return Err(damage);
        }
        if number == 0 {
            class_names = read_class_names(storage, &name, &contents)?;
        }
        let (manifest, span) = contents.manifest.expect("it is not damaged");
        if manifest.shard != number as u64 {
            return Err(corrupt(&format!("it was packed as shard {}", manifest.shard)));
        }
        if last.as_ref().is_some_and(|last| !manifest.follows(last)) {
            return Err(corrupt(
                "it and the shard before it are of different sets; shards of one set come from files with the \
                 same names, sizes and times, and from the same options",
            ));
        }
        let fields = &last.insert(manifest).fields;
        bytes[HEADER_BYTES + SHARD_BYTES * number..][..SHARD_BYTES]
            .copy_from_slice(&[&contents.length.to_le_bytes()[..], &span_bytes(span)].concat());
        let in_samples: Vec<_> = (contents.members.iter())
            .filter_map(|member| Some((member.sample.as_ref()?, member.span)))
            .collect();
        for sample in in_samples.chunk_by(|(a, _), (b, _)| a.key == b.key) {
            let key = &sample[0].0.key;
            if !sample.iter().map(|(file, _)| &file.field).eq(fields) {
                return Err(corrupt(&format!("the sample {key} is not whole")));
            }
            text.push_str(key);
            bytes.extend((number as u32).to_le_bytes());
            bytes.extend((text.len() as u64).to_le_bytes());
            bytes.extend(sample.iter().flat_map(|&(_, span)| span_bytes(span)));
            samples += 1;
        }
    }
    let Manifest { fields, classes, .. } = last.expect("there is a shard");
    let version = if class_names.is_some() { IndexVersion::V2 } else { IndexVersion::V1 };
    let words = [version as u32, shards as u32, fields.len() as u32].map(u32::to_le_bytes);
    let header =
        [&MAGIC, words.as_flattened(), &samples.to_le_bytes(), &u64::from(classes).to_le_bytes()];
    bytes[..HEADER_BYTES].copy_from_slice(&header.concat());
    text += &fields.join(",");
    text.extend(class_names.map(|listing| format!("\n{listing}")));
    bytes.extend(text.as_bytes());
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

impl Index {
    /// Reads the index, and checks that every shard is there with the length that the index states.
    pub fn open(storage: &dyn Storage) -> Result<Self> {
        if storage.size(NAME).is_err() {
            // If shards are missing too, rebuilding the index would not help.
            names::count_shards(storage)?;
        }
        let advise = |error: Error| error.followed_by("; `l3 index` rebuilds it");
        let bytes = storage.read_all(NAME).map_err(advise)?;
        let index =
            Self::parse(bytes).map_err(|error| advise(error).within(storage.locate(NAME)))?;
        let count = index.shard_lengths.len();
        let shards: Vec<_> = (0..count).map(|number| names::file_name(number, count)).collect();
        let lengths = storage.sizes(&shards)?;
        for ((name, length), &expected) in shards.into_iter().zip(lengths).zip(&index.shard_lengths)
        {
            let length = length.map_err(io_error_at(storage.locate(&name)))?;
            if length != expected {
                let cause = format!("it has {length} bytes, and the index says {expected}");
                return Err(Error::corrupt(cause).within(storage.locate(&name)));
            }
        }
        Ok(index)
    }

    pub fn parse(mut bytes: Vec<u8>) -> Result<Self> {
        if bytes.len() < HEADER_BYTES + 4 || !bytes.starts_with(&MAGIC) {
            return Err(Error::corrupt("not an index of shards"));
        }
        let version = match word_at(&bytes, 4) {
            1 => IndexVersion::V1,
            2 => IndexVersion::V2,
            other => return Err(Error::unknown(format_args!("index version {other}"))),
        };
        let checksum = bytes.split_off(bytes.len() - 4);
        if crc32fast::hash(&bytes) != word_at(&checksum, 0) {
            return Err(Error::corrupt("checksum mismatch"));
        }
        Self::checked(version, bytes).ok_or_else(|| Error::corrupt("the index is inconsistent"))
    }

    /// Checks every count and offset, so that the other methods can slice the bytes without failing.
    fn checked(version: IndexVersion, mut bytes: Vec<u8>) -> Option<Self> {
        let shards = word_at(&bytes, 8) as usize;
        let fields = word_at(&bytes, 12) as usize;
        let samples = usize::try_from(long_at(&bytes, 16)).ok()?;
        let has_classes = long_at(&bytes, 24);
        if fields > fields::MAX_FIELDS || samples == 0 || has_classes > 1 {
            return None;
        }
        let records_at = shards.checked_mul(SHARD_BYTES)?.checked_add(HEADER_BYTES)?;
        let record = version.record_bytes(fields);
        let text_at = samples.checked_mul(record)?.checked_add(records_at)?;
        let text = String::from_utf8(bytes.get(text_at..)?.into()).ok()?;
        bytes.truncate(text_at);
        bytes.shrink_to_fit();

        let shard_lengths: Vec<_> =
            (0..shards).map(|shard| long_at(&bytes, HEADER_BYTES + SHARD_BYTES * shard)).collect();
        let mut key_end = 0;
        for record in bytes[records_at..].chunks(record) {
            let key_start = std::mem::replace(&mut key_end, long_at(record, 4).try_into().ok()?);
            text.get(key_start..key_end)?;
            let length = *shard_lengths.get(word_at(record, 0) as usize)?;
            let fits = |span: &[u8]| long_at(span, 0).saturating_add(long_at(span, 8)) <= length;
            if !record[SAMPLE_BYTES..].chunks(SPAN_BYTES).all(fits) {
                return None;
            }
        }
        let (names, classes) = match version {
            IndexVersion::V1 => (&text[key_end..], Classes::default()),
            IndexVersion::V2 => {
                let (names, listing) =
                    text[key_end..].split_once('\n').filter(|_| has_classes == 1)?;
                (names, Classes::from_listing(listing).ok()?)
            }
        };
        let names: Vec<String> =
            names.splitn(fields::MAX_FIELDS + 1, ',').map(Into::into).collect();
        if names.len() != fields || fields::check_names(&names).is_err() {
            return None;
        }
        let mut index = Self {
            version,
            samples,
            fields: names,
            classes,
            shard_lengths,
            bytes,
            records_at,
            text,
        };
        if has_classes == 1 {
            if !index.classes.are_fixed {
                index.classes = Classes::of_keys(index.keys());
            }
            index.classes.check_covers(index.keys()).ok()?;
        }
        Some(index)
    }

    fn record(&self, sample: usize) -> &[u8] {
        &self.bytes[self.records_at + sample * self.version.record_bytes(self.fields.len())..]
    }

    pub fn key(&self, sample: usize) -> &str {
        let end = |sample| long_at(self.record(sample), 4) as usize;
        &self.text[sample.checked_sub(1).map_or(0, end)..end(sample)]
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        (0..self.samples).map(|sample| self.key(sample))
    }

    pub fn shard_name(&self, sample: usize) -> String {
        names::file_name(word_at(self.record(sample), 0) as usize, self.shard_lengths.len())
    }

    pub fn span(&self, sample: usize, field: usize) -> Span {
        span_at(self.record(sample), SAMPLE_BYTES + SPAN_BYTES * field)
    }

    /// Gives the span of the manifest in a sample's shard.
    pub fn manifest(&self, sample: usize) -> Span {
        let shard = word_at(self.record(sample), 0) as usize;
        span_at(&self.bytes, HEADER_BYTES + SHARD_BYTES * shard + 8)
    }
}
