//! The directory at the end of an archive. It lists the parts of the original file, and the coded
//! arrays that hold each part.

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::fmt;

/// The header holds the magic bytes, the version and three zeros.
pub(super) const HEADER_BYTES: u64 = 8;
/// The footer holds the directory's length, its checksum, and the magic bytes again.
pub(super) const FOOTER_BYTES: u64 = 16;
/// No array may take more bytes than this, whether decoded or coded.
const MAX_ARRAY_BYTES: u64 = 64 << 20;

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
    /// The name that the original file gives it.
    pub name: String,
    /// The element type as the original file spells it, such as `BF16` or `<f4`.
    pub type_name: String,
    /// The length of each dimension. The last one is contiguous in memory.
    pub shape: Vec<u64>,
    /// Whether the first dimension is the contiguous one instead, as a `.npy` file allows.
    pub fortran_order: bool,
    /// Its size in bytes when decoded.
    pub decoded_bytes: u64,
    /// Its size in bytes in the archive.
    pub coded_bytes: u64,
}

/// What the directory says of one coded array.
#[derive(Clone, Copy)]
pub(super) struct ArrayEntry {
    pub decoded_bytes: u64,
    pub coded_bytes: u64,
    /// The CRC-32 of the decoded bytes catches arrays that changed places, and a faulty decoder.
    pub checksum: u32,
}

/// A run of the original file's bytes: either one tensor, or what lies between tensors.
pub(super) struct Part {
    pub tensor: Option<Tensor>,
    pub arrays: Vec<ArrayEntry>,
}

pub(super) struct Directory {
    pub source: Source,
    pub is_complete: bool,
    pub parts: Vec<Part>,
}

/// A JSON object whose values are still text. They are parsed one at a time, because a tree of all of
/// them would take 40 times as much memory as their text.
pub(super) type RawObject<'a> = BTreeMap<String, &'a RawValue>;

// The next three types are the directory as it is stored, with their fields in the order in which they are
// written. They are read from maps, because straight from text serde would take a list for an object
// and refuse a repeated key.

#[derive(Serialize, Deserialize)]
struct DirectoryJson<P> {
    source: Value,
    complete: bool,
    parts: Vec<P>,
}

#[derive(Serialize, Deserialize)]
struct PartJson {
    /// Each entry has the fields of an [`ArrayEntry`], in order.
    arrays: Vec<(u64, u64, u32)>,
    #[serde(flatten)]
    tensor: Option<TensorJson>,
}

#[derive(Serialize, Deserialize)]
struct TensorJson {
    /// Any value but `true` means false.
    #[serde(skip_serializing_if = "Option::is_none")]
    fortran_order: Option<Value>,
    name: String,
    shape: Vec<u64>,
    #[serde(rename = "type")]
    type_name: String,
}

impl Directory {
    pub fn into_json(self) -> Vec<u8> {
        let json = DirectoryJson {
            source: self.source.to_string().into(),
            complete: self.is_complete,
            parts: self.parts.into_iter().map(Part::into_json).collect(),
        };
        serde_json::to_vec(&json).expect("every key is a string")
    }

    /// Returns `None` if the text is not a valid directory.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let object: RawObject = serde_json::from_slice(text).ok()?;
        let json = DirectoryJson::<&RawValue>::deserialize(object.into_deserializer()).ok()?;
        // A kind of file that a later version adds still has the same parts, so it is read as raw.
        let source = [Source::Npy, Source::Safetensors]
            .into_iter()
            .find(|known| known.to_string() == json.source)
            .unwrap_or(Source::Raw);
        let parts = json.parts.into_iter().map(Part::parse).collect::<Option<_>>()?;
        Some(Self { source, is_complete: json.complete, parts })
    }

    pub fn arrays(&self) -> impl Iterator<Item = &ArrayEntry> {
        self.parts.iter().flat_map(|part| &part.arrays)
    }
}

impl Part {
    fn into_json(self) -> PartJson {
        let entry = |entry: &ArrayEntry| (entry.decoded_bytes, entry.coded_bytes, entry.checksum);
        let tensor = self.tensor.map(|Tensor { name, type_name, shape, fortran_order, .. }| {
            let fortran_order = fortran_order.then_some(Value::Bool(true));
            TensorJson { fortran_order, name, shape, type_name }
        });
        PartJson { arrays: self.arrays.iter().map(entry).collect(), tensor }
    }

    fn parse(text: &RawValue) -> Option<Self> {
        let object: Map<String, Value> = serde_json::from_str(text.get()).ok()?;
        let json = PartJson::deserialize(&object).ok()?;
        // serde turns a malformed tensor into `None`, but a part with a name must be a whole tensor.
        if object.contains_key("name") && json.tensor.is_none() {
            return None;
        }
        let mut arrays = Vec::with_capacity(json.arrays.len());
        for (decoded_bytes, coded_bytes, checksum) in json.arrays {
            if coded_bytes == 0 || coded_bytes.max(decoded_bytes) > MAX_ARRAY_BYTES {
                return None;
            }
            arrays.push(ArrayEntry { decoded_bytes, coded_bytes, checksum });
        }
        let tensor = json.tensor.map(|tensor| Tensor {
            name: tensor.name,
            type_name: tensor.type_name,
            shape: tensor.shape,
            fortran_order: tensor.fortran_order == Some(Value::Bool(true)),
            decoded_bytes: arrays.iter().map(|entry| entry.decoded_bytes).sum(),
            coded_bytes: arrays.iter().map(|entry| entry.coded_bytes).sum(),
        });
        Some(Self { tensor, arrays })
    }
}
