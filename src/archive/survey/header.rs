//! Finds the tensors of a `.npy` or `.safetensors` file from its header.

use super::super::directory::{Source, Tensor};
use super::super::json::RawObject;
use super::LocatedTensor;
use crate::magic::{NPY_MAGIC, npy_text};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use std::collections::{BTreeMap, HashSet};
use std::io::{self, Read};
use std::ops::Range;

/// This is enough for about 300,000 tensors, and bounds the memory that their descriptions take.
const MAX_HEADER_BYTES: u64 = 32 << 20;

/// Tells the kind of a file from its first 12 bytes, and the byte range of its header's text.
pub(crate) fn recognise(head: &[u8]) -> Option<(Source, Range<u64>)> {
    if head.starts_with(NPY_MAGIC) {
        return Some((Source::Npy, npy_text(head)?));
    }
    let length = u64::from_le_bytes(*head.first_chunk()?);
    let is_safetensors = (2..1 << 32).contains(&length) && head.get(8) == Some(&b'{');
    is_safetensors.then(|| (Source::Safetensors, 8..8 + length))
}

/// Reads the input on to the end of the header's `text`, into `head`. Returns the tensors, or what is wrong with the header.
pub(super) fn find_tensors(
    source: Source,
    text: Range<u64>,
    input: &mut impl Read,
    head: &mut Vec<u8>,
) -> io::Result<Result<Vec<LocatedTensor>, &'static str>> {
    if text.end > MAX_HEADER_BYTES {
        return Ok(Err("is longer than 32 MiB"));
    }
    input.take(text.end.saturating_sub(head.len() as u64)).read_to_end(head)?;
    Ok(match (head.get(text.start as usize..text.end as usize), source) {
        (None, _) => Err("is cut short"),
        (Some(header), Source::Npy) => parse_npy(&String::from_utf8_lossy(header), text.end)
            .map(|one| vec![one])
            .ok_or("names no plain type and shape"),
        (Some(header), _) => parse_safetensors(header, text.end).ok_or("is not valid"),
    })
}

/// The header is a Python dictionary, such as `{'descr': '<f4', 'fortran_order': False, 'shape': (3,)}`.
/// Only those three values are looked at, so the rest need not be valid Python.
fn parse_npy(header: &str, data_at: u64) -> Option<LocatedTensor> {
    let value = |key: &str| Some(header.split_once(&format!("'{key}':"))?.1.trim_start());
    let type_name = value("descr")?.strip_prefix('\'')?.split_once('\'')?.0;
    let lengths = value("shape")?.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim);
    // Python 2 wrote long integers with an L.
    let lengths = lengths
        .filter(|length| !length.is_empty())
        .map(|length| length.trim_end_matches('L').parse().ok());
    let shape: Vec<u64> = lengths.collect::<Option<_>>()?;
    // A type is a byte order, a letter and a size, and for a time also a unit in brackets. The size is
    // in bytes, except that text (`U`) counts characters of 4 bytes each.
    let size: u64 = type_name.get(2..)?.split('[').next()?.parse().ok()?;
    let size = size.checked_mul(if type_name.get(1..2)? == "U" { 4 } else { 1 })?;
    let bytes = shape.iter().try_fold(size, |bytes, &length| bytes.checked_mul(length))?;
    let fortran_order = value("fortran_order")?.starts_with("True");
    let tensor = Tensor { fortran_order, ..Tensor::new("", type_name, shape) };
    Some(LocatedTensor { tensor, bytes: data_at..data_at.checked_add(bytes)? })
}

/// What a `.safetensors` header says of one tensor.
#[derive(Deserialize)]
struct SafetensorsEntry {
    dtype: String,
    shape: Vec<u64>,
    /// These count from the end of the header.
    data_offsets: [u64; 2],
}

/// Reads the further names of tied tensors, which Python's `save` puts in the header's metadata.
fn aliases_in(metadata: &RawValue) -> Option<BTreeMap<String, Vec<String>>> {
    let extras: String = serde_json::from_str(
        serde_json::from_str::<RawObject>(metadata.get()).ok()?.get("l3codec")?.get(),
    )
    .ok()?;
    serde_json::from_str(serde_json::from_str::<RawObject>(&extras).ok()?.get("aliases")?.get())
        .ok()
}

fn parse_safetensors(header: &[u8], data_at: u64) -> Option<Vec<LocatedTensor>> {
    let mut object = serde_json::from_slice::<RawObject>(header).ok()?;
    let mut aliases = object.remove("__metadata__").and_then(aliases_in).unwrap_or_default();
    let mut taken = HashSet::new();
    for names in aliases.values_mut() {
        names.retain(|name| !object.contains_key(name) && taken.insert(name.clone()));
    }
    let mut entries = Vec::from_iter(object);
    // This restores the header's order, which decides the order of empty tensors at the same offset.
    entries.sort_by_key(|(_, text)| text.get().as_ptr());
    let mut found = Vec::new();
    for (name, text) in &entries {
        let object: Map<String, Value> = serde_json::from_str(text.get()).ok()?;
        let entry = SafetensorsEntry::deserialize(&object).ok()?;
        let [start, end] = entry.data_offsets;
        if start > end {
            return None;
        }
        let bytes = data_at.checked_add(start)?..data_at.checked_add(end)?;
        let aliases = aliases.remove(name).unwrap_or_default();
        found.push(LocatedTensor {
            tensor: Tensor { aliases, ..Tensor::new(name, &entry.dtype, entry.shape) },
            bytes,
        });
    }
    Some(found)
}
