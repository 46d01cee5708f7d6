//! Writes one shard.

use super::manifest::Manifest;
use super::member::Origin;
use super::names::MANIFEST;
use std::io::{self, Read, Write};

/// Its methods take a member's time of modification as `modified`, in seconds since 1970.
pub(crate) struct ShardWriter<W: Write>(tar::Builder<W>);

impl<W: Write> ShardWriter<W> {
    pub fn new(output: W, manifest: &Manifest, modified: u64) -> io::Result<Self> {
        let mut writer = Self(tar::Builder::new(output));
        writer.add_text(MANIFEST, &serde_json::to_string(manifest)?, modified)?;
        Ok(writer)
    }

    /// Adds a member that is not a file of the dataset.
    pub fn add_text(&mut self, name: &str, text: &str, modified: u64) -> io::Result<()> {
        self.add(name, None, text.len() as u64, text.as_bytes(), modified)
    }

    /// Adds a member of `length` bytes. A file of the dataset comes with its origin and its content's checksum.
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
        let mut records = Vec::new();
        if !is_short {
            records.push(("path", name.as_bytes()));
        }
        if let Some(comment) = &comment {
            records.push(("comment", comment.as_bytes()));
        }
        self.0.append_pax_extensions(records)?;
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
