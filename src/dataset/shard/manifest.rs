//! The manifest, a JSON object that is a shard's first member.

use crate::dataset::pairing::fields;
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A version of the shard format that can be read. The default is the one that is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(into = "u64")]
pub(crate) enum ShardVersion {
    V1 = 1,
    #[default]
    V2 = 2,
}

impl From<ShardVersion> for u64 {
    fn from(version: ShardVersion) -> Self {
        version as Self
    }
}

/// The keys are written in the order of these fields, which must stay alphabetical.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The checksum of the list of class names, if the user gave them. The first shard holds the list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class_names: Option<u32>,
    /// Whether the first folder in a sample's key is its class.
    pub classes: bool,
    pub fields: Vec<String>,
    /// The number of the dataset's files that the shard holds.
    pub files: u64,
    /// The `source` of the shard before this one, or 0 in the first. It ties a set of shards together.
    pub previous: u64,
    /// The shard's number in its set.
    pub shard: u64,
    /// A checksum of the files and the options that the shard was made from.
    pub source: u64,
    /// `parse` reads this first and by itself, because a later version may change every other key.
    #[serde(skip_deserializing)]
    pub version: ShardVersion,
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let damaged = || Error::corrupt("the manifest is damaged");
        let json = Value::Object(serde_json::from_slice(bytes).map_err(|_| damaged())?);
        let version = match json["version"].as_u64() {
            Some(1) | None => ShardVersion::V1,
            Some(2) => ShardVersion::V2,
            Some(other) => {
                // No checksum in the shard covers the manifest, so damage can look like a later version.
                let unknown = Error::unknown(format_args!("shard version {other}"));
                return Err(unknown.followed_by(", or else its manifest is damaged"));
            }
        };
        let manifest = Self { version, ..Self::deserialize(json).map_err(|_| damaged())? };
        if manifest.fields.is_empty() || fields::check_names(&manifest.fields).is_err() {
            return Err(damaged());
        }
        Ok(manifest)
    }

    /// Whether this shard was packed in the same set as `before`, and directly after it.
    pub fn follows(&self, before: &Self) -> bool {
        self.previous == before.source
            && self.fields == before.fields
            && self.classes == before.classes
            && self.class_names == before.class_names
    }
}
