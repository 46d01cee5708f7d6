//! A shard: a tar file with a manifest, samples as `webdataset` reads them, and other files.
//! See `docs/shards.md`.

use super::stored::copy_summed;
use super::{at, fields};
use crate::convert::Format;
use crate::error::{Error, Result};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

const VERSION: u64 = 1;
/// `webdataset` passes over names of this form.
pub(super) const MANIFEST: &str = "__l3__/manifest.json";
const OTHERS: &str = "__other__/";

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

/// The key and the field in a member's name, if it is a sample's.
pub(super) fn place_of(name: &str) -> Option<(String, String)> {
    let mut parts = Some(name).filter(|name| !name.starts_with(OTHERS))?.split('.');
    Some((unescape(parts.next()?)?, parts.next()?.into()))
}

pub(super) fn other_name(path: &str) -> String {
    format!("{OTHERS}{}", escape(path))
}

pub(super) fn file_name(shard: usize, shards: usize) -> String {
    format!("shard-{shard:06}-of-{shards:06}.tar")
}

/// The shard's number and the number of shards, if this is a name that [`file_name`] gives.
pub(super) fn parse_file_name(name: &str) -> Option<(usize, usize)> {
    let (shard, shards) = name.strip_prefix("shard-")?.strip_suffix(".tar")?.split_once("-of-")?;
    let (shard, shards) = (shard.parse().ok()?, shards.parse().ok()?);
    (shard < shards && file_name(shard, shards) == name).then_some((shard, shards))
}

/// The number of each shard in a folder, and the number that it says there are. Sorted.
pub(super) fn found_in(folder: &Path) -> Result<Vec<(usize, usize)>> {
    if folder.is_file() {
        return Err(Error::invalid("it is a file; name its folder").within(folder.display()));
    }
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(at(folder))? {
        found.extend(entry.map_err(at(folder))?.file_name().to_str().and_then(parse_file_name));
    }
    found.sort();
    Ok(found)
}

/// The number of shards in a folder that holds all of one set.
pub(super) fn count_in(folder: &Path) -> Result<usize> {
    let found = found_in(folder)?;
    let shards = found.first().map_or(0, |&(_, shards)| shards);
    let cause = if found.is_empty() {
        "it holds no shards; if `l3 pack` was stopped, run it again".into()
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
    /// The `source` of the shard before it, or 0. It ties a set together.
    pub previous: u64,
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let json: Value = serde_json::from_slice(bytes).unwrap_or_default();
        if let Some(version) = json["version"].as_u64().filter(|&version| version != VERSION) {
            // No checksum in the shard covers the manifest, so damage can look like a later version.
            let unknown = Error::unknown(format_args!("shard version {version}"));
            return Err(Error::unsupported(format!("{unknown}, or else its manifest is damaged")));
        }
        let parse = || {
            Some(Self {
                shard: json["shard"].as_u64()?,
                fields: serde_json::from_value(json["fields"].clone()).ok()?,
                classes: json["classes"].as_bool()?,
                files: json["files"].as_u64()?,
                source: json["source"].as_u64()?,
                previous: json["previous"].as_u64()?,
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
pub(crate) struct Span {
    pub offset: u64,
    pub length: u64,
    pub checksum: u32,
}

impl Span {
    pub fn check(&self, checksum: u32) -> Result<()> {
        (checksum == self.checksum).then_some(()).ok_or_else(|| Error::corrupt("checksum mismatch"))
    }

    /// Copies it out of its shard, and then checks it.
    pub fn copy(&self, mut shard: impl Read + Seek, mut output: impl Write) -> io::Result<()> {
        shard.seek(io::SeekFrom::Start(self.offset))?;
        let (_, checksum) = copy_summed(shard.take(self.length), &mut output)?;
        self.check(checksum).map_err(io::Error::other)
    }
}

/// The file of the dataset that a member holds.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub path: String,
    /// The format that it had, if it is now an L3 image.
    pub format: Option<Format>,
    /// It is an image that did not decode, and was kept as it was.
    pub was_damaged: bool,
}

impl Origin {
    /// The last checksum covers the member's name too, as tar has none for an extended header.
    fn comment(&self, name: &str, checksum: u32) -> String {
        let kept = if self.was_damaged { "damaged" } else { "bytes" };
        let format = self.format.map_or(kept.into(), |format| format.to_string().to_lowercase());
        let text = format!("{checksum:08x} {format} {}", escape(&self.path));
        format!("{:08x} {text}", crc32fast::hash(format!("{name} {text}").as_bytes()))
    }

    /// The checksum that a comment states for its member's content, whether or not the comment is sound.
    pub fn content_checksum(comment: &str) -> Option<u32> {
        u32::from_str_radix(comment.split(' ').nth(1)?, 16).ok()
    }

    pub fn parse(name: &str, comment: &str) -> Option<(Self, u32)> {
        let [_, checksum, format, path] = comment.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let origin = Self {
            path: unescape(path)?,
            format: Format::from_path(format!("image.{format}")),
            was_damaged: format == "damaged",
        };
        let checksum = u32::from_str_radix(checksum, 16).ok()?;
        (origin.comment(name, checksum) == comment).then_some((origin, checksum))
    }
}

pub(super) struct Writer<W: Write>(tar::Builder<W>);

impl<W: Write> Writer<W> {
    /// Here and below, `modified` is in seconds since 1970.
    pub fn new(output: W, manifest: &Manifest, modified: u64) -> io::Result<Self> {
        let Manifest { shard, fields, classes, files, source, previous } = manifest;
        let json = json!({
            "version": VERSION, "shard": shard, "fields": fields, "classes": classes, "files": files,
            "source": source, "previous": previous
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
