//! Finds the tensors of the two formats that are zip files: NumPy's `.npz`, and that of `torch.save`.

use super::super::directory::Source;
use super::{LocatedTensor, Survey, torch};
use ::zip::{CompressionMethod, ZipArchive};
use std::collections::BTreeMap;
use std::io::{BufRead, Read, Seek, SeekFrom};
use std::ops::Range;

pub(super) const MAGIC: &[u8] = b"PK\x03\x04";
const PICKLE: &str = "/data.pkl";
/// A file of `torch.export` has this member.
const EXPORT: &str = "/archive_format";
const ARRAY: &str = ".npy";

/// Tells the format from the name of the first member, which follows its header of 30 bytes.
fn source_of(head: &[u8]) -> Option<Source> {
    let length = u16::from_le_bytes(*head.strip_prefix(MAGIC)?.get(22..)?.first_chunk()?);
    let name = head.get(30..30 + usize::from(length))?;
    let endings = [(PICKLE, Source::Torch), (ARRAY, Source::Npz)];
    endings
        .into_iter()
        .find(|(ending, _)| name.ends_with(ending.as_bytes()))
        .map(|(_, source)| source)
}

pub(super) fn starts_with_tensors(head: &[u8]) -> bool {
    source_of(head).is_some()
}

/// Gives each member's name, and its bytes if it is stored as it is.
fn list_members(
    file: impl Read + Seek,
) -> ::zip::result::ZipResult<BTreeMap<String, Option<Range<u64>>>> {
    let mut zip = ZipArchive::new(file)?;
    let count = zip.len();
    let describe = |number| {
        let member = zip.by_index_raw(number)?;
        let is_plain = member.compression() == CompressionMethod::Stored && !member.encrypted();
        let start = member.data_start().filter(|_| is_plain);
        let bytes =
            start.and_then(|start| Some(start..start.checked_add(member.compressed_size())?));
        Ok((String::from_utf8_lossy(member.name_raw()).into(), bytes))
    };
    (0..count).map(describe).collect()
}

pub(super) fn survey(mut file: impl BufRead + Seek, head: &[u8]) -> Survey {
    let members = match (list_members(&mut file), source_of(head)) {
        (Ok(members), _) => members,
        (Err(error), Some(source)) => {
            return Survey::of(source, Err(format!("it is no valid zip file ({error})")));
        }
        (Err(_), None) => return Survey::RAW,
    };
    let is_pickle = |name: &&String| name.ends_with(PICKLE) && name.matches('/').count() == 1;
    // TorchScript and `torch.export` keep further tensors in these folders, which the pickle does not describe.
    let is_storage = |name: &&String| matches!(name.split('/').collect::<Vec<_>>()[..], [_, "data" | "constants", .., last] if !last.is_empty());
    let storages = members.keys().filter(is_storage).count();
    let (mut survey, wanted) = if let Some(pickle) = members.keys().find(is_pickle) {
        let folder = pickle.replace(PICKLE, "/data/");
        let storage = |key: &str| members.get(&format!("{folder}{key}")).cloned().flatten();
        let found = members[pickle]
            .clone()
            .ok_or("its pickle is compressed already".into())
            .and_then(|bytes| {
                file.seek(SeekFrom::Start(bytes.start)).map_err(|error| error.to_string())?;
                torch::find_tensors(&mut (&mut file).take(bytes.end - bytes.start), storage)
            });
        (Survey::of(Source::Torch, found), storages)
    } else if storages > 0 && members.keys().any(|name| name.ends_with(EXPORT)) {
        (Survey::of(Source::Torch, Ok(Vec::new())), storages)
    } else {
        let arrays: Vec<_> = members
            .iter()
            .filter_map(|(name, bytes)| Some((name.strip_suffix(ARRAY)?, bytes)))
            .collect();
        if arrays.is_empty() {
            return Survey::RAW;
        }
        let found =
            arrays.iter().filter_map(|&(name, bytes)| array_in(&mut file, name, bytes.clone()?));
        (Survey::of(Source::Npz, Ok(found.collect())), arrays.len())
    };
    if survey.note.is_none() && survey.tensors.len() < wanted {
        survey.note = Some(format!(
            "{} of its {wanted} arrays are compressed already or are not understood, so they are coded as plain bytes",
            wanted - survey.tensors.len()
        ));
    }
    survey
}

/// Reads the header of a member that is a `.npy` file.
fn array_in(
    file: &mut (impl Read + Seek),
    name: &str,
    member: Range<u64>,
) -> Option<LocatedTensor> {
    file.seek(SeekFrom::Start(member.start)).ok()?;
    let mut survey =
        Survey::of_stream(&mut file.take(member.end - member.start), &mut Vec::new()).ok()?;
    let LocatedTensor { mut tensor, bytes } =
        survey.tensors.pop().filter(|_| survey.source == Source::Npy)?;
    tensor.name = name.into();
    (bytes.end <= member.end - member.start).then(|| LocatedTensor {
        tensor,
        bytes: member.start + bytes.start..member.start + bytes.end,
    })
}
