//! A shard: a tar file with a manifest, samples as `webdataset` reads them, and other files.
//! See `docs/shards.md`.

use super::{at, fields};
use crate::convert::Format;
use crate::format::{Error, Result};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

const VERSION: u64 = 1;
/// `webdataset` passes over names of this form.
const MANIFEST: &str = "__l3__/manifest.json";
const OTHERS: &str = "__other__/";
/// The most bytes in a manifest, and in all headers of a member.
const LARGEST_HEADER: u64 = 1 << 20;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'\\');

fn escape(text: &str) -> String {
    let one = |letter: char| match letter.is_ascii() {
        true => utf8_percent_encode(letter.encode_utf8(&mut [0; 4]), ESCAPED).to_string(),
        false => letter.to_string(),
    };
    text.chars().map(one).collect()
}

fn unescape(text: &str) -> Option<String> {
    Some(percent_decode_str(text).decode_utf8().ok()?.into())
}

/// A sample's member. `webdataset` ends a key at its first dot, and `tar` needs a relative path.
pub(super) fn member_name(key: &str, suffix: &str) -> String {
    let mut key = escape(key).replace('.', "%2E");
    if key.starts_with(['_', '/']) {
        key.replace_range(..1, if key.starts_with('_') { "%5F" } else { "%2F" });
    }
    if key.ends_with('/') {
        key.replace_range(key.len() - 1.., "%2F");
    }
    format!("{key}.{suffix}")
}

pub(super) fn other_name(path: &str) -> String {
    format!("{OTHERS}{}", escape(path))
}

pub(super) fn file_name(shard: usize, shards: usize) -> String {
    format!("shard-{shard:06}-of-{shards:06}.tar")
}

/// The number of each shard in a folder, and the number that it says there are. Sorted.
pub(super) fn found_in(folder: &Path) -> Result<Vec<(usize, usize)>> {
    let parse = |name: &str| {
        let (shard, shards) =
            name.strip_prefix("shard-")?.strip_suffix(".tar")?.split_once("-of-")?;
        Some((shard.parse().ok()?, shards.parse().ok()?))
            .filter(|&(a, b)| a < b && file_name(a, b) == name)
    };
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(at(folder))? {
        found.extend(entry.map_err(at(folder))?.file_name().to_str().and_then(parse));
    }
    found.sort();
    Ok(found)
}

/// The number of shards in a folder that holds all of one set.
pub(super) fn count_in(folder: &Path) -> Result<usize> {
    let found = found_in(folder)?;
    let shards = found.first().map_or(0, |&(_, shards)| shards);
    let cause = if found.is_empty() {
        "it holds no shards".into()
    } else if found.iter().any(|&(_, others)| others != shards) {
        "it holds shards of different sets".into()
    } else if let Some(missing) =
        (0..shards).find(|&shard| found.get(shard) != Some(&(shard, shards)))
    {
        format!("{} is missing; if `l3 pack` was stopped, run it again", file_name(missing, shards))
    } else {
        return Ok(shards);
    };
    Err(Error::corrupt(cause).within(folder.display()))
}

/// A shard's first member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Manifest {
    pub shard: u64,
    pub fields: Vec<String>,
    pub classes: bool,
    /// The files of the dataset that it holds.
    pub files: u64,
    /// A checksum of what it was made from, and how.
    pub source: u64,
}

impl Manifest {
    fn parse(bytes: &[u8]) -> Result<Self> {
        let json: Value = serde_json::from_slice(bytes).unwrap_or_default();
        if let Some(version) = json["version"].as_u64().filter(|&version| version != VERSION) {
            return Err(Error::unsupported(format!(
                "shard version {version} is unknown to this version of l3-codec"
            )));
        }
        let parse = || {
            Some(Self {
                shard: json["shard"].as_u64()?,
                fields: serde_json::from_value(json["fields"].clone()).ok()?,
                classes: json["classes"].as_bool()?,
                files: json["files"].as_u64()?,
                source: json["source"].as_u64()?,
            })
        };
        let has_fields = |Self { fields, .. }: &Self| {
            !fields.is_empty() && fields::check_names(fields.iter().map(String::as_str)).is_ok()
        };
        parse().filter(has_fields).ok_or_else(|| Error::corrupt("the manifest is damaged"))
    }
}

/// Where a file lies in a shard.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub offset: u64,
    pub length: u64,
    pub checksum: u32,
}

impl Span {
    pub fn check(&self, checksum: u32) -> Result<()> {
        (checksum == self.checksum).then_some(()).ok_or_else(|| Error::corrupt("checksum mismatch"))
    }
}

/// The file of the dataset that a member holds.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub path: String,
    /// The format that it had, if it is now an L3 image.
    pub format: Option<Format>,
}

impl Origin {
    /// The last checksum covers the member's name too, as tar has none for an extended header.
    fn comment(&self, name: &str, checksum: u32) -> String {
        let format = self.format.map_or("bytes".into(), |format| format.to_string().to_lowercase());
        let text = format!("{checksum:08x} {format} {}", escape(&self.path));
        format!("{:08x} {text}", crc32fast::hash(format!("{name} {text}").as_bytes()))
    }

    fn parse(name: &str, comment: &str) -> Option<(Self, u32)> {
        let [_, checksum, format, path] = comment.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let origin =
            Self { path: unescape(path)?, format: Format::from_path(format!("image.{format}")) };
        let checksum = u32::from_str_radix(checksum, 16).ok()?;
        (origin.comment(name, checksum) == comment).then_some((origin, checksum))
    }
}

pub(super) struct Writer<W: Write>(tar::Builder<W>);

impl<W: Write> Writer<W> {
    /// Here and below, `modified` is in seconds since 1970.
    pub fn new(output: W, manifest: &Manifest, modified: u64) -> io::Result<Self> {
        let Manifest { shard, fields, classes, files, source } = manifest;
        let json = json!({
            "version": VERSION, "shard": shard, "fields": fields, "classes": classes, "files": files, "source": source
        });
        let mut writer = Self(tar::Builder::new(output));
        writer.add_text(MANIFEST, &json.to_string(), modified)?;
        Ok(writer)
    }

    /// Adds a member that is no file of the dataset.
    pub fn add_text(&mut self, name: &str, text: &str, modified: u64) -> io::Result<()> {
        self.add(name, None, text.len() as u64, text.as_bytes(), modified)
    }

    /// `content` has `length` bytes, which have the checksum.
    pub fn add(
        &mut self,
        name: &str,
        origin: Option<(&Origin, u32)>,
        length: u64,
        content: impl Read,
        modified: u64,
    ) -> io::Result<()> {
        let mut header = tar::Header::new_ustar();
        let is_short = name.is_ascii() && header.set_path(name).is_ok();
        if !is_short {
            header = tar::Header::new_ustar();
            header.set_path("see-the-extended-header")?;
        }
        let comment = origin.map(|(origin, checksum)| origin.comment(name, checksum));
        let records = [("path", Some(name).filter(|_| !is_short)), ("comment", comment.as_deref())];
        self.0.append_pax_extensions(
            records.into_iter().filter_map(|(key, text)| Some((key, text?.as_bytes()))),
        )?;
        header.set_size(length);
        header.set_mode(0o644);
        header.set_mtime(modified);
        header.set_cksum();
        self.0.append(&header, content)
    }

    pub fn finish(self) -> io::Result<()> {
        self.0.into_inner()?.flush()
    }
}

/// A file of the dataset in a shard.
#[derive(Clone, Debug)]
pub(super) struct Member {
    /// Its key and its field's number, if it is in a sample.
    pub place: Option<(String, usize)>,
    pub origin: Origin,
    pub span: Span,
}

pub(super) struct Contents {
    pub manifest: Manifest,
    pub members: Vec<Member>,
    pub length: u64,
}

/// Lets the tar reader, which keeps a header of any size in memory, read only so many more bytes.
struct Rationed<'a>(File, &'a std::cell::Cell<u64>);

impl Read for Rationed<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = (&self.0).take(self.1.get()).read(bytes)?;
        self.1.set(self.1.get() - count as u64);
        Ok(count)
    }
}

impl io::Seek for Rationed<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

/// Reads a shard's headers.
pub(super) fn read(path: &Path) -> Result<Contents> {
    let file = File::open(path).map_err(at(path))?;
    let length = file.metadata().map_err(at(path))?.len();
    read_headers(file, length).map_err(|error| error.within(path.display()))
}

fn read_headers(file: File, length: u64) -> Result<Contents> {
    let damaged = |error: io::Error| Error::corrupt(format!("the tar file is damaged: {error}"));
    let ration = LARGEST_HEADER.into();
    let mut archive = tar::Archive::new(Rationed(file, &ration));
    let mut entries = archive.entries_with_seek().map_err(damaged)?;
    let first = entries.next().transpose().map_err(damaged)?;
    let mut first = first
        .filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes())
        .ok_or_else(|| Error::corrupt("not a shard of `l3 pack`: it has no manifest"))?;
    let mut json = Vec::new();
    first.read_to_end(&mut json).map_err(damaged)?;
    let manifest = Manifest::parse(&json)?;

    let mut members = Vec::new();
    for entry in entries {
        let mut entry = entry.map_err(damaged)?;
        ration.set(LARGEST_HEADER);
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let (offset, size) = (entry.raw_file_position(), entry.size());
        if offset.saturating_add(size) > length {
            return Err(Error::corrupt(format!("the file is truncated within {name}")));
        }
        let mut records = entry.pax_extensions().map_err(damaged)?.into_iter().flatten().flatten();
        let Some(comment) = records.find(|record| record.key() == Ok("comment")) else { continue };
        let parse = || {
            let (origin, checksum) = Origin::parse(&name, comment.value().ok()?)?;
            let place = match name.starts_with(OTHERS) {
                true => None,
                false => {
                    let mut parts = name.split('.');
                    let (key, field) = (unescape(parts.next()?)?, parts.next()?);
                    Some((key, manifest.fields.iter().position(|known| known == field)?))
                }
            };
            Some(Member { place, origin, span: Span { offset, length: size, checksum } })
        };
        members.push(
            parse().ok_or_else(|| Error::corrupt(format!("the header of {name} is damaged")))?,
        );
    }
    if members.len() as u64 != manifest.files {
        return Err(Error::corrupt(format!(
            "it holds {} of its {} files",
            members.len(),
            manifest.files
        )));
    }
    Ok(Contents { manifest, members, length })
}
