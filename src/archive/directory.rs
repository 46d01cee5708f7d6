//! What an archive holds: the parts of the original file, and the arrays of each.

use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fmt;

pub(super) const VERSION: u8 = 1;
/// The magic, the version and three zeros.
pub(super) const HEADER_BYTES: u64 = 8;
/// The directory's length, its checksum, and the magic again.
pub(super) const FOOTER_BYTES: u64 = 16;
/// The most that an array may take, decoded and coded.
const LARGEST_ARRAY: u64 = 64 << 20;

/// The kind of file that was compressed. It displays as its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// Any bytes.
    Raw,
    /// NumPy's `.npy`, whose one tensor has an empty name.
    Npy,
    /// A `.safetensors` file.
    Safetensors,
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(["raw", "npy", "safetensors"][*self as usize])
    }
}

/// A tensor, as the original file describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tensor {
    /// Its name.
    pub name: String,
    /// Its type in that file's words, such as `BF16` or `<f4`.
    pub type_name: String,
    /// Its sides, the slowest first.
    pub shape: Vec<u64>,
    /// Whether the first side is the fastest instead, as a `.npy` file allows.
    pub fortran_order: bool,
    /// The bytes that it takes decoded.
    pub decoded_bytes: u64,
    /// The bytes that it takes in the archive.
    pub coded_bytes: u64,
}

/// A coded array.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub decoded_bytes: u64,
    pub coded_bytes: u64,
    /// Of the decoded bytes: it ties the array to its place, and checks the decoder too.
    pub checksum: u32,
}

/// A tensor, or bytes between tensors.
#[derive(Debug)]
pub(super) struct Part {
    pub tensor: Option<Tensor>,
    pub arrays: Vec<Entry>,
}

#[derive(Debug)]
pub(super) struct Directory {
    pub source: Source,
    pub is_complete: bool,
    pub parts: Vec<Part>,
}

/// An object whose values are parsed one at a time: a tree of them all takes 40 times their text.
pub(super) type Entries<'a> = BTreeMap<String, &'a RawValue>;

pub(super) fn value_of(text: &RawValue) -> Option<Value> {
    serde_json::from_str(text.get()).ok()
}

pub(super) fn numbers(value: &Value) -> Option<Vec<u64>> {
    value.as_array()?.iter().map(Value::as_u64).collect()
}

impl Directory {
    pub fn to_json(&self) -> Vec<u8> {
        let part = |Part { tensor, arrays }: &Part| {
            let entry =
                |entry: &Entry| [entry.decoded_bytes, entry.coded_bytes, entry.checksum.into()];
            let mut part = json!({ "arrays": arrays.iter().map(entry).collect::<Vec<_>>() });
            if let Some(Tensor { name, type_name, shape, fortran_order, .. }) = tensor {
                (part["name"], part["type"], part["shape"]) =
                    (json!(name), json!(type_name), json!(shape));
                if *fortran_order {
                    part["fortran_order"] = json!(true);
                }
            }
            part
        };
        let parts: Vec<_> = self.parts.iter().map(|one| part(one).to_string()).collect();
        let (source, complete, parts) = (self.source, self.is_complete, parts.join(","));
        format!(r#"{{"source":"{source}","complete":{complete},"parts":[{parts}]}}"#).into_bytes()
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let keys: Entries = serde_json::from_slice(text).ok()?;
        let name = value_of(keys.get("source")?)?;
        // A later kind of file still has the same parts.
        let known =
            [Source::Npy, Source::Safetensors].into_iter().find(|known| known.to_string() == name);
        let parts: Vec<&RawValue> = serde_json::from_str(keys.get("parts")?.get()).ok()?;
        Some(Self {
            source: known.unwrap_or(Source::Raw),
            is_complete: value_of(keys.get("complete")?)?.as_bool()?,
            parts: parts
                .into_iter()
                .map(|part| parse_part(&value_of(part)?))
                .collect::<Option<_>>()?,
        })
    }

    pub fn arrays(&self) -> impl Iterator<Item = &Entry> {
        self.parts.iter().flat_map(|part| &part.arrays)
    }
}

fn parse_part(part: &Value) -> Option<Part> {
    let entry = |entry: &Value| match numbers(entry)?[..] {
        [decoded_bytes @ ..=LARGEST_ARRAY, coded_bytes @ 1..=LARGEST_ARRAY, checksum] => {
            Some(Entry { decoded_bytes, coded_bytes, checksum: checksum.try_into().ok()? })
        }
        _ => None,
    };
    let arrays: Vec<_> = part["arrays"].as_array()?.iter().map(entry).collect::<Option<_>>()?;
    let Some(name) = part.get("name") else { return Some(Part { tensor: None, arrays }) };
    let tensor = Tensor {
        name: name.as_str()?.into(),
        type_name: part["type"].as_str()?.into(),
        shape: numbers(&part["shape"])?,
        fortran_order: part["fortran_order"] == true,
        decoded_bytes: arrays.iter().map(|entry| entry.decoded_bytes).sum(),
        coded_bytes: arrays.iter().map(|entry| entry.coded_bytes).sum(),
    };
    Some(Part { tensor: Some(tensor), arrays })
}
