//! The names of shards, and of the members within them.

use crate::dataset::storage::ranged::{Storage, io_error_at};
use crate::error::{Error, Result};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

// `webdataset` passes over a member whose first folder starts and ends with two underscores. Hugging Face's `datasets`
// passes over one that has no extension. A member that is in no sample has a name of both kinds.
pub(super) const MANIFEST: &str = "__l3__/manifest";
const MANIFEST_OF_VERSION_1: &str = "__l3__/manifest.json";
pub(crate) const CLASS_NAMES: &str = "__l3__/classes";
/// The folder of the members that are in no sample.
const OTHERS: &str = "__other__/";

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'\\');

/// The sample and the field that a member belongs to.
#[derive(Clone, Debug)]
pub(crate) struct SampleField {
    pub key: String,
    pub field: String,
}

pub(super) fn is_manifest(name: &str) -> bool {
    name == MANIFEST || name == MANIFEST_OF_VERSION_1
}

/// Percent-encodes the `ESCAPED` characters. Unlike in a URL, those beyond ASCII stay as they are.
pub(super) fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        if letter.is_ascii() {
            escaped.extend(utf8_percent_encode(letter.encode_utf8(&mut [0; 4]), ESCAPED));
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

pub(super) fn unescape(text: &str) -> Option<String> {
    Some(percent_decode_str(text).decode_utf8().ok()?.into())
}

/// Names a member of a sample. Dots are escaped because `webdataset` ends a key at the first, outer
/// slashes because `tar` needs the relative path of a file, and underscores that would hide the member from `datasets`.
pub(crate) fn member_name(key: &str, suffix: &str) -> String {
    let mut key = escape(key).replace('.', "%2E").replace("/__", "/%5F_");
    if key.starts_with(['_', '/']) {
        key.replace_range(..1, if key.starts_with('_') { "%5F" } else { "%2F" });
    }
    if key.ends_with('/') {
        key.replace_range(key.len() - 1.., "%2F");
    }
    format!("{key}.{suffix}")
}

/// Reads the key and the field from a member's name, if the member is in a sample.
pub(super) fn parse_member_name(name: &str) -> Option<SampleField> {
    if name.starts_with(OTHERS) {
        return None;
    }
    let mut parts = name.split('.');
    Some(SampleField { key: unescape(parts.next()?)?, field: parts.next()?.into() })
}

/// Names a member that is in no sample.
pub(crate) fn other_name(path: &str) -> String {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    format!("{OTHERS}{}{}", escape(folder), escape(name).replace('.', "%2E"))
}

pub(crate) fn file_name(shard: usize, shards: usize) -> String {
    format!("shard-{shard:06}-of-{shards:06}.tar")
}

/// Gives the shard's number and the number of shards, if [`file_name`] could have made this name.
pub(crate) fn parse_file_name(name: &str) -> Option<(usize, usize)> {
    let (shard, shards) = name.strip_prefix("shard-")?.strip_suffix(".tar")?.split_once("-of-")?;
    let (shard, shards) = (shard.parse().ok()?, shards.parse().ok()?);
    (shard < shards && file_name(shard, shards) == name).then_some((shard, shards))
}

/// Lists the shards in a storage, sorted, each as [`parse_file_name`] gives it.
pub(crate) fn list_shards(storage: &dyn Storage) -> Result<Vec<(usize, usize)>> {
    let names = storage.list().map_err(io_error_at(storage))?;
    let mut found: Vec<_> = names.iter().filter_map(|name| parse_file_name(name)).collect();
    found.sort();
    Ok(found)
}

/// Counts the shards in a storage. It fails unless they are exactly one complete set.
pub(super) fn count_shards(storage: &dyn Storage) -> Result<usize> {
    let found = list_shards(storage)?;
    let shards = found.first().map_or(0, |&(_, shards)| shards);
    let cause = if found.is_empty() {
        "it holds no shards; if `l3 pack` was stopped, run it again".into()
    } else if found.iter().any(|&(_, others)| others != shards) {
        "it holds shards of different sets".into()
    } else if let Some(missing) =
        (0..shards).find(|&shard| found.get(shard) != Some(&(shard, shards)))
    {
        format!(
            "{} is missing; if `l3 pack` or one of its parts has not finished, run it again",
            file_name(missing, shards)
        )
    } else {
        return Ok(shards);
    };
    Err(Error::corrupt(cause).within(storage))
}
