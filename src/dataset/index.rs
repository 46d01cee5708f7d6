//! The index: where each file of each sample lies in the shards. See `docs/shards.md`.

use super::shard::{self, Manifest, Span};
use super::{at, contents, fields};
use crate::bytes::word_at;
use crate::error::{Error, Result};
use crate::files;
use std::io::Write;
use std::path::Path;

pub(super) const NAME: &str = "index.l3i";

const MAGIC: [u8; 4] = *b"\x89L3I";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 32;
/// A sample's shard, and where its key ends.
const SAMPLE_BYTES: usize = 12;
const SPAN_BYTES: usize = 20;
/// A shard's length, and the span of its manifest.
const SHARD_BYTES: usize = 8 + SPAN_BYTES;

/// It is read in place, so a million samples open in the time that checking them takes.
pub(crate) struct Index {
    pub samples: usize,
    pub fields: Vec<String>,
    pub classes: Vec<String>,
    shard_lengths: Vec<u64>,
    /// The file, up to its text.
    bytes: Vec<u8>,
    records_at: usize,
    /// The keys, and then the names of the fields.
    text: String,
}

fn long_at(bytes: &[u8], at: usize) -> u64 {
    u64::from(word_at(bytes, at)) | u64::from(word_at(bytes, at + 4)) << 32
}

fn span_at(bytes: &[u8], at: usize) -> Span {
    let (offset, length) = (long_at(bytes, at), long_at(bytes, at + 8));
    Span { offset, length, checksum: word_at(bytes, at + 16) }
}

fn span_bytes(Span { offset, length, checksum }: Span) -> Vec<u8> {
    [&offset.to_le_bytes()[..], &length.to_le_bytes(), &checksum.to_le_bytes()].concat()
}

/// Builds the index of a folder of shards again, from their headers.
pub fn reindex(folder: impl AsRef<Path>) -> Result<()> {
    let (bytes, path) = (build(folder.as_ref())?, folder.as_ref().join(NAME));
    files::write_whole(&path, true, |file| file.write_all(&bytes)).map_err(at(&path))
}

/// The bytes of the index for the shards in a folder.
pub(super) fn build(folder: &Path) -> Result<Vec<u8>> {
    let shards = shard::count_in(folder)?;
    let (mut bytes, mut text) = (vec![0; HEADER_BYTES + SHARD_BYTES * shards], String::new());
    let (mut last, mut samples) = (None::<Manifest>, 0u64);
    for number in 0..shards {
        let path = folder.join(shard::file_name(number, shards));
        let corrupt = |cause: &str| Error::corrupt(cause).within(path.display());
        let contents::Contents { manifest, members, length, damage } = contents::read(&path)?;
        damage.map_or(Ok(()), Err)?;
        let (manifest, span) = manifest.expect("it is not damaged");
        let follows = |last: &Manifest| {
            (last.source, &last.fields, last.classes)
                == (manifest.previous, &manifest.fields, manifest.classes)
        };
        if manifest.shard != number as u64 {
            return Err(corrupt(&format!("it was packed as shard {}", manifest.shard)));
        }
        if !last.as_ref().is_none_or(follows) {
            return Err(corrupt("it and the shard before it are of different sets"));
        }
        let fields = &last.insert(manifest).fields;
        bytes[HEADER_BYTES + SHARD_BYTES * number..][..SHARD_BYTES]
            .copy_from_slice(&[&length.to_le_bytes()[..], &span_bytes(span)].concat());
        let in_samples: Vec<_> = members
            .iter()
            .filter_map(|member| Some((member.place.as_ref()?, member.span)))
            .collect();
        for sample in in_samples.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
            if !sample.iter().map(|((_, field), _)| field).eq(fields) {
                return Err(corrupt(&format!("the sample {} is not whole", sample[0].0.0)));
            }
            text.push_str(&sample[0].0.0);
            bytes.extend((number as u32).to_le_bytes());
            bytes.extend((text.len() as u64).to_le_bytes());
            bytes.extend(sample.iter().flat_map(|&(_, span)| span_bytes(span)));
            samples += 1;
        }
    }
    let Manifest { fields, classes, .. } = last.expect("there is a shard");
    let words = [VERSION, shards as u32, fields.len() as u32].map(u32::to_le_bytes);
    let header =
        [&MAGIC, words.as_flattened(), &samples.to_le_bytes(), &u64::from(classes).to_le_bytes()];
    bytes[..HEADER_BYTES].copy_from_slice(&header.concat());
    bytes.extend((text + &fields.join(",")).as_bytes());
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

impl Index {
    /// Also checks that every shard is there, with the length that it had.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(NAME);
        let rebuild =
            |error: Error| Error::new(error.kind(), format!("{error}; `l3 index` rebuilds it"));
        if !path.exists() {
            shard::count_in(folder)?;
        }
        let bytes = std::fs::read(&path).map_err(at(&path)).map_err(rebuild)?;
        let index = Self::parse(bytes).map_err(|error| rebuild(error).within(path.display()))?;
        for (number, &expected) in index.shard_lengths.iter().enumerate() {
            let path = folder.join(shard::file_name(number, index.shard_lengths.len()));
            let length = path.metadata().map_err(at(&path))?.len();
            if length != expected {
                let cause = format!("it has {length} bytes, and the index says {expected}");
                return Err(Error::corrupt(cause).within(path.display()));
            }
        }
        Ok(index)
    }

    pub fn parse(mut bytes: Vec<u8>) -> Result<Self> {
        if bytes.len() < HEADER_BYTES + 4 || !bytes.starts_with(&MAGIC) {
            return Err(Error::corrupt("not an index of shards"));
        }
        let version = word_at(&bytes, 4);
        if version != VERSION {
            return Err(Error::unknown(format_args!("index version {version}")));
        }
        let checksum = bytes.split_off(bytes.len() - 4);
        if crc32fast::hash(&bytes) != word_at(&checksum, 0) {
            return Err(Error::corrupt("checksum mismatch"));
        }
        Self::checked(bytes).ok_or_else(|| Error::corrupt("the index is inconsistent"))
    }

    fn checked(mut bytes: Vec<u8>) -> Option<Self> {
        let (shards, fields) = (word_at(&bytes, 8) as usize, word_at(&bytes, 12) as usize);
        let samples = usize::try_from(long_at(&bytes, 16)).ok().filter(|&samples| samples > 0)?;
        let has_classes = [false, true].get(usize::try_from(long_at(&bytes, 24)).ok()?)?;
        let records_at = shards.checked_mul(SHARD_BYTES)?.checked_add(HEADER_BYTES)?;
        let record = fields.checked_mul(SPAN_BYTES)?.checked_add(SAMPLE_BYTES)?;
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
            record[SAMPLE_BYTES..].chunks(SPAN_BYTES).all(fits).then_some(())?;
        }
        let names: Vec<String> =
            text[key_end..].splitn(fields::MOST_FIELDS + 1, ',').map(Into::into).collect();
        (names.len() == fields && fields::check_names(names.iter().map(String::as_str)).is_ok())
            .then_some(())?;
        let mut index = Self {
            samples,
            fields: names,
            classes: Vec::new(),
            shard_lengths,
            bytes,
            records_at,
            text,
        };
        if *has_classes {
            let keys = || (0..samples).map(|sample| index.key(sample));
            keys().all(|key| key.contains('/')).then_some(())?;
            index.classes = fields::classes_of(keys());
        }
        Some(index)
    }

    fn record(&self, sample: usize) -> &[u8] {
        &self.bytes[self.records_at + sample * (SAMPLE_BYTES + SPAN_BYTES * self.fields.len())..]
    }

    pub fn key(&self, sample: usize) -> &str {
        let end = |sample| long_at(self.record(sample), 4) as usize;
        &self.text[sample.checked_sub(1).map_or(0, end)..end(sample)]
    }

    pub fn shard_name(&self, sample: usize) -> String {
        shard::file_name(word_at(self.record(sample), 0) as usize, self.shard_lengths.len())
    }

    pub fn span(&self, sample: usize, field: usize) -> Span {
        span_at(self.record(sample), SAMPLE_BYTES + SPAN_BYTES * field)
    }

    /// The manifest of a sample's shard.
    pub fn manifest(&self, sample: usize) -> Span {
        let shard = word_at(self.record(sample), 0) as usize;
        span_at(&self.bytes, HEADER_BYTES + SHARD_BYTES * shard + 8)
    }
}
