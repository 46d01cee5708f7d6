//! Finds the tensors of a `.npy` or `.safetensors` file from its header.
//!
//! What is found only chooses how bytes are coded and named. A file is kept whole whatever it holds.

use super::directory::{Entries, numbers, value_of};
use super::{Source, Tensor};
use crate::tensor::DType;
use std::io::{self, Read};
use std::ops::Range;

const NPY_MAGIC: &[u8] = b"\x93NUMPY";
/// About 300,000 tensors. It bounds the memory that they take.
const LONGEST_HEADER: u64 = 32 << 20;

/// A tensor, and its bytes of the file.
pub(super) struct Found {
    pub tensor: Tensor,
    pub dtype: DType,
    pub bytes: Range<u64>,
}

/// The kind of file that starts with these 12 bytes, and where its header's text lies.
pub(crate) fn recognise(head: &[u8]) -> Option<(Source, Range<u64>)> {
    let number = |bytes: Range<usize>| {
        Some(head.get(bytes)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    };
    if head.starts_with(NPY_MAGIC) {
        let start = if head.get(6) == Some(&1) { 10 } else { 12 };
        return Some((Source::Npy, start as u64..start as u64 + number(8..start)?));
    }
    let length = number(0..8)
        .filter(|length| (2..1 << 32).contains(length) && head.get(8) == Some(&b'{'))?;
    Some((Source::Safetensors, 8..8 + length))
}

/// Reads as far as the end of the header, into `head`. Gives the tensors in order, or why there are none.
pub(super) fn survey(
    input: &mut impl Read,
    head: &mut Vec<u8>,
) -> io::Result<(Source, Result<Vec<Found>, &'static str>)> {
    input.take(12).read_to_end(head)?;
    let Some((source, text)) = recognise(head) else { return Ok((Source::Raw, Ok(Vec::new()))) };
    if text.end > LONGEST_HEADER {
        return Ok((source, Err("is longer than 32 MiB")));
    }
    input.take(text.end.saturating_sub(12)).read_to_end(head)?;
    let found = match (head.get(text.start as usize..text.end as usize), source) {
        (None, _) => Err("is cut short"),
        (Some(header), Source::Npy) => npy(&String::from_utf8_lossy(header), text.end)
            .map(|one| vec![one])
            .ok_or("names no plain type and shape"),
        (Some(header), _) => safetensors(header, text.end).ok_or("is not valid"),
    };
    Ok((source, found))
}

fn tensor(name: &str, type_name: &str, shape: Vec<u64>) -> Tensor {
    let (name, type_name) = (name.into(), type_name.into());
    Tensor { name, type_name, shape, fortran_order: false, decoded_bytes: 0, coded_bytes: 0 }
}

/// The header is a Python dictionary, such as `{'descr': '<f4', 'fortran_order': False, 'shape': (3,)}`.
fn npy(header: &str, data_at: u64) -> Option<Found> {
    let value = |key: &str| Some(header.split_once(&format!("'{key}':"))?.1.trim_start());
    let type_name = value("descr")?.strip_prefix('\'')?.split_once('\'')?.0;
    let sides = value("shape")?.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim);
    // Python 2 wrote long integers with an L.
    let sides =
        sides.filter(|side| !side.is_empty()).map(|side| side.trim_end_matches('L').parse().ok());
    let shape: Vec<u64> = sides.collect::<Option<_>>()?;
    // A byte order, a letter, the size, and a time's unit in brackets. Text counts characters of 4 bytes.
    let size: u64 = type_name.get(2..)?.split('[').next()?.parse().ok()?;
    let size = size.checked_mul(if type_name.get(1..2)? == "U" { 4 } else { 1 })?;
    let bytes = shape.iter().try_fold(size, |bytes, &side| bytes.checked_mul(side))?;
    let dtype = match type_name {
        "<f2" => DType::F16,
        "<f4" | "<c8" => DType::F32,
        "<f8" | "<c16" => DType::F64,
        _ => DType::U8,
    };
    let fortran_order = value("fortran_order")?.starts_with("True");
    let tensor = Tensor { fortran_order, ..tensor("", type_name, shape) };
    Some(Found { tensor, dtype, bytes: data_at..data_at.checked_add(bytes)? })
}

fn safetensors(header: &[u8], data_at: u64) -> Option<Vec<Found>> {
    let mut entries = Vec::from_iter(serde_json::from_slice::<Entries>(header).ok()?);
    // Back to the header's order, which tensors of no bytes keep.
    entries.sort_by_key(|(_, text)| text.get().as_ptr());
    let find = |(name, text): &(String, &serde_json::value::RawValue)| {
        let entry = value_of(text)?;
        let [start, end] = numbers(&entry["data_offsets"])?[..] else { return None };
        let type_name = entry["dtype"].as_str()?;
        let dtype = match type_name {
            "C64" => DType::F32,
            "C128" => DType::F64,
            _ => type_name.replace('_', "").parse().unwrap_or(DType::U8),
        };
        let bytes = data_at.checked_add(start)?..data_at.checked_add(end)?;
        (start <= end).then_some(Found {
            tensor: tensor(name, type_name, numbers(&entry["shape"])?),
            dtype,
            bytes,
        })
    };
    let tensors = entries.iter().filter(|(name, _)| name != "__metadata__");
    let mut found: Vec<_> = tensors.map(find).collect::<Option<_>>()?;
    found.sort_by_key(|found| (found.bytes.start, found.bytes.end));
    found.is_sorted_by(|one, next| one.bytes.end <= next.bytes.start).then_some(found)
}
