//! The directory as it is stored.

use super::directory::{ArrayEntry, Coder, Directory, Member, Part, Source, Tensor};
use crate::error::{Error, Result};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, HashMap};

/// No array may take more bytes than this, whether decoded or coded. A learned block's coded bytes may take twice as many.
const MAX_ARRAY_BYTES: u64 = 64 << 20;

/// These are in the order of their declaration.
const CODERS: [(&str, Coder); 4] = [
    ("rans", Coder::Rans),
    ("delta", Coder::Delta),
    ("base", Coder::Base),
    ("learned", Coder::Learned),
];

/// A JSON object whose values are still text. They are parsed one at a time, because a tree of all of
/// them would take 40 times as much memory as their text.
pub(super) type RawObject<'a> = BTreeMap<String, &'a RawValue>;

// These types have their fields in the order in which they are written. They are read from maps, because straight from
// text serde would take a list for an object and refuse a repeated key.

#[derive(Serialize, Deserialize)]
struct DirectoryJson<P> {
    source: Value,
    complete: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<String>,
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    members: Vec<P>,
    parts: Vec<P>,
}

#[derive(Serialize, Deserialize)]
struct MemberJson {
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<u32>,
    /// A folder has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    parts: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct PartJson<A> {
    arrays: Vec<A>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<String>,
    #[serde(flatten)]
    tensor: Option<TensorJson>,
}

#[derive(Serialize, Deserialize)]
struct TensorJson {
    /// Any value but `true` means false.
    #[serde(skip_serializing_if = "Option::is_none")]
    fortran_order: Option<Value>,
    name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    aliases: Vec<String>,
    shape: Vec<u64>,
    #[serde(rename = "type")]
    type_name: String,
}

pub(super) fn damaged() -> Error {
    Error::corrupt("the archive's directory is damaged")
}

fn to_text(value: impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(&value).expect("every key is a string")
}

fn from_object<T: for<'a> Deserialize<'a>>(text: &RawValue) -> Result<(T, Map<String, Value>)> {
    let object: Map<String, Value> = serde_json::from_str(text.get()).map_err(|_| damaged())?;
    Ok((T::deserialize(&object).map_err(|_| damaged())?, object))
}

/// Tells whether the first member is the root, and each other one is new and lies in a folder that came before it.
fn is_tree(members: &[Member]) -> bool {
    let mut is_folder = HashMap::new();
    members.iter().all(|Member { path, is_folder: own, .. }| {
        let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
        let has_place = if path.is_empty() { *own } else { is_folder.get(parent) == Some(&true) };
        has_place && is_folder.insert(&path[..], *own).is_none()
    })
}

impl Directory {
    pub fn into_json(self, version: u8) -> Vec<u8> {
        let member = |Member { path, is_folder, mode, parts }| {
            to_text(MemberJson { path, mode, parts: (!is_folder).then_some(parts) })
        };
        let json = DirectoryJson {
            source: self.source.to_string().into(),
            complete: self.is_complete,
            base: self.base_name,
            members: self.members.into_iter().map(member).collect(),
            parts: self.parts.into_iter().map(|part| part.into_json(version)).collect(),
        };
        serde_json::to_vec(&json).expect("every key is a string")
    }

    pub fn parse(text: &[u8], version: u8) -> Result<Self> {
        let mut object: RawObject = serde_json::from_slice(text).map_err(|_| damaged())?;
        if version == 1 {
            object.retain(|key, _| key != "base" && key != "members");
        }
        let json = DirectoryJson::<&RawValue>::deserialize(object.into_deserializer())
            .map_err(|_| damaged())?;
        let member = |text| {
            let MemberJson { path, mode, parts } = from_object(text)?.0;
            Ok(Member { path, is_folder: parts.is_none(), mode, parts: parts.unwrap_or(0) })
        };
        let members: Vec<_> = json.members.into_iter().map(member).collect::<Result<_>>()?;
        let parts: Vec<_> =
            json.parts.into_iter().map(|text| Part::parse(text, version)).collect::<Result<_>>()?;
        // A kind of file that a later version adds still has the same parts, so it is read as raw.
        let mut files = [Source::Npy, Source::Safetensors, Source::Npz, Source::Torch].into_iter();
        let source = match members.iter().try_fold(0, |sum, member| member.parts.checked_add(sum)) {
            _ if members.is_empty() => {
                files.find(|known| known.to_string() == json.source).unwrap_or(Source::Raw)
            }
            Some(sum) if sum == parts.len() && is_tree(&members) => Source::Folder,
            _ => return Err(damaged()),
        };
        if json.base.is_none() && parts.iter().any(|part| part.base.is_some()) {
            return Err(damaged());
        }
        Ok(Self { source, is_complete: json.complete, base_name: json.base, members, parts })
    }
}

impl Part {
    fn into_json(self, version: u8) -> Box<RawValue> {
        let entry =
            |&ArrayEntry { decoded_bytes, coded_bytes, checksum, coder, copy_of }: &ArrayEntry| {
                let mut fields = vec![json!(decoded_bytes), json!(coded_bytes), json!(checksum)];
                fields.extend((version > 1).then(|| json!(CODERS[coder as usize].0)));
                fields.extend(copy_of.map(Value::from));
                fields
            };
        let tensor =
            self.tensor.map(|Tensor { name, aliases, type_name, shape, fortran_order, .. }| {
                let fortran_order = fortran_order.then_some(Value::Bool(true));
                TensorJson { fortran_order, name, aliases, shape, type_name }
            });
        let base = self.base.map(|hash| hash.to_string());
        to_text(PartJson { arrays: self.arrays.iter().map(entry).collect(), base, tensor })
    }

    fn parse(text: &RawValue, version: u8) -> Result<Self> {
        let (json, object): (PartJson<Vec<Value>>, _) = from_object(text)?;
        // serde turns a malformed tensor into `None`, but a part with a name must be a whole tensor.
        if object.contains_key("name") && json.tensor.is_none() {
            return Err(damaged());
        }
        let arrays: Vec<_> =
            json.arrays.iter().map(|fields| parse_entry(fields, version)).collect::<Result<_>>()?;
        let base = match arrays.iter().any(|entry| entry.coder.needs_base()) {
            true => Some(json.base.and_then(|hash| hash.parse().ok()).ok_or_else(damaged)?),
            false => None,
        };
        let tensor = json.tensor.map(|tensor| Tensor {
            name: tensor.name,
            aliases: tensor.aliases,
            type_name: tensor.type_name,
            shape: tensor.shape,
            fortran_order: tensor.fortran_order == Some(Value::Bool(true)),
            decoded_bytes: arrays.iter().map(|entry| entry.decoded_bytes).sum(),
            coded_bytes: arrays.iter().map(|entry| entry.coded_bytes).sum(),
        });
        Ok(Self { tensor, arrays, base })
    }
}

fn parse_entry(fields: &[Value], version: u8) -> Result<ArrayEntry> {
    let number = |value: &Value, most: u64| {
        value.as_u64().filter(|&number| number <= most).ok_or_else(damaged)
    };
    let [decoded_bytes, coded_bytes, checksum, rest @ ..] = fields else { return Err(damaged()) };
    let (coder, copy_of) = match (version, rest) {
        (1, []) => (Coder::Rans, None),
        (2, [Value::String(name), details @ ..]) => {
            let known = CODERS.iter().find(|known| known.0 == name);
            match (
                known.ok_or_else(|| Error::unknown(format_args!("the coder {name:?}")))?.1,
                details,
            ) {
                (coder, []) => (coder, None),
                (coder @ (Coder::Rans | Coder::Delta), [earlier]) => {
                    (coder, Some(number(earlier, u32::MAX.into())? as usize))
                }
                _ => return Err(damaged()),
            }
        }
        _ => return Err(damaged()),
    };
    let entry = ArrayEntry {
        decoded_bytes: number(decoded_bytes, MAX_ARRAY_BYTES)?,
        coded_bytes: number(coded_bytes, MAX_ARRAY_BYTES << u32::from(coder == Coder::Learned))?,
        checksum: number(checksum, u32::MAX.into())? as u32,
        coder,
        copy_of,
    };
    let takes_space = coder != Coder::Base && copy_of.is_none();
    (coder == Coder::Learned || takes_space == (entry.coded_bytes > 0))
        .then_some(entry)
        .ok_or_else(damaged)
}
