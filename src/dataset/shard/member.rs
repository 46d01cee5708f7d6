//! A member of a shard: where its content lies, and which file of the dataset it holds.

use super::names::{SampleField, escape, unescape};
use crate::convert::Format;
use crate::dataset::storage::ranged::OpenFile;
use crate::error::{Error, Result};
use std::io::{self, Write};

/// `Span::copy` reads at most this many bytes at a time.
const COPY_BYTES: u64 = 1 << 20;

/// A file of the dataset in a shard.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    /// This is `None` for a file that is in no sample.
    pub sample: Option<SampleField>,
    pub origin: Origin,
    pub span: Span,
    /// The number in the `KEY.cls` that follows a sample's last file. No checksum covers it.
    pub class: Option<usize>,
}

/// A range of a shard's bytes, and the CRC-32 that they should have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub offset: u64,
    pub length: u64,
    pub checksum: u32,
}

impl Span {
    pub fn check(&self, checksum: u32) -> Result<()> {
        if checksum != self.checksum {
            return Err(Error::corrupt("checksum mismatch"));
        }
        Ok(())
    }

    /// Reads the bytes and checks them.
    pub fn read(&self, shard: &dyn OpenFile) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        shard.read_range(self.offset, self.length, &mut bytes)?;
        self.check(crc32fast::hash(&bytes))?;
        Ok(bytes)
    }

    /// Copies the bytes piece by piece, and checks them at the end.
    pub fn copy(&self, shard: &dyn OpenFile, mut output: impl Write) -> Result<()> {
        let mut checksum = crc32fast::Hasher::new();
        let mut piece = Vec::new();
        for done in (0..self.length).step_by(COPY_BYTES as usize) {
            shard.read_range(self.offset + done, COPY_BYTES.min(self.length - done), &mut piece)?;
            checksum.update(&piece);
            output.write_all(&piece).map_err(Error::from_io)?;
        }
        self.check(checksum.finalize())
    }

    /// Checks the bytes without keeping them.
    pub fn verify(&self, shard: &dyn OpenFile) -> Result<()> {
        self.copy(shard, io::sink())
    }
}

/// The file that a member was made from. It is stored as the comment in the member's extended header.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub path: String,
    /// The format that it had, if it is now an L3 image.
    pub format: Option<Format>,
    /// Whether it is an image that did not decode, and so was packed unchanged.
    pub was_damaged: bool,
}

impl Origin {
    /// Formats the comment. `checksum` is the content's. The comment opens with a checksum of its own, which
    /// also covers the member's name, because tar does not protect an extended header.
    pub fn comment(&self, name: &str, checksum: u32) -> String {
        let kept = if self.was_damaged { "damaged" } else { "bytes" };
        let format = self.format.map_or(kept.into(), |format| format.to_string().to_lowercase());
        let text = format!("{checksum:08x} {format} {}", escape(&self.path));
        format!("{:08x} {text}", crc32fast::hash(format!("{name} {text}").as_bytes()))
    }

    /// Gives the checksum that a comment states for its member's content, even if the comment is damaged.
    pub fn content_checksum(comment: &str) -> Option<u32> {
        u32::from_str_radix(comment.split(' ').nth(1)?, 16).ok()
    }

    /// Gives the origin and the content's checksum, if the comment is valid.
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
