//! Parses a file.

use super::header::{
    CHECKSUM_BLOCK, HEAD_CHECKSUM_AT, Header, METADATA_AT, METADATA_LENGTH_AT, PAYLOAD_WORDS_AT,
    Version, head_checksum,
};
use crate::bytes::{require_exactly, require_length, word_at};
use crate::codec::interface::{PatchRun, RowBytes};
use crate::codec::lll;
use crate::codec::payload::{Index, Payload};
use crate::error::{Error, Result};
use crate::image::{Image, Metadata};
use crate::info::Info;
use crate::limits::Limits;
use crate::magic::FileKind;
use std::ops::Range;

/// An image in either container.
#[allow(clippy::large_enum_variant, reason = "it is matched at once, and never stored")]
pub(crate) enum ImageFile<'a> {
    L3(CodedImage<'a>),
    /// An `LLL.` file is parsed as it is decoded.
    Lll(&'a [u8]),
}

impl<'a> ImageFile<'a> {
    pub fn parse(file: &'a [u8], limits: &Limits) -> Result<Self> {
        match FileKind::of(file) {
            Some(FileKind::Lll) => Ok(Self::Lll(file)),
            _ => CodedImage::parse(file, limits).map(Self::L3),
        }
    }

    pub fn info(&self, limits: &Limits) -> Result<Info> {
        match self {
            Self::L3(coded) => Ok(coded.info()),
            Self::Lll(file) => Ok(lll::parse(file, limits)?.0),
        }
    }
}

/// A file whose header, metadata, length and index are valid. Its backend verifies the body's checksums, so
/// that it can share that work among threads or skip what a crop does not need.
pub(crate) struct CodedImage<'a> {
    pub header: Header,
    pub metadata: Metadata,
    pub payload: Payload<'a>,
    /// The body is the index and the payload.
    body: &'a [u8],
    checksums: &'a [u8],
}

impl<'a> CodedImage<'a> {
    pub fn parse(file: &'a [u8], limits: &Limits) -> Result<Self> {
        match Version::of(file)? {
            Version::V1 => Self::parse_version_1(file, limits),
        }
    }

    fn parse_version_1(file: &'a [u8], limits: &Limits) -> Result<Self> {
        let (head, rest) = split_head(file, limits)?;
        let header = Header::parse(Version::V1, head)?;
        limits.check_image(header.width, header.height, header.pixel_type)?;
        let metadata = Metadata::from_sections(&head[METADATA_AT..], Some(header.pixel_type))?;

        let payload_words = word_at(head, PAYLOAD_WORDS_AT);
        let index_bytes = Index::bytes_for(header.piece_count());
        let body_bytes = index_bytes + 4 * u64::from(payload_words);
        let length = head.len() as u64 + body_bytes + checksum_bytes(body_bytes);
        require_exactly(file, length, "image")?;
        let (body, checksums) = rest.split_at(body_bytes as usize);
        let (index, bytes) = body.split_at(index_bytes as usize);
        let index = Index::parse(index, payload_words)?;
        let mut payload =
            Payload { grid: header.grid, flags: header.flags, index, bytes, values: &[] };
        payload.values = header.codec().parse_shared(&payload)?;
        Ok(Self { header, metadata, payload, body, checksums })
    }

    /// Finds the bytes of the payload that some patches depend on.
    pub fn row_bytes(&self, row: usize, columns: &Range<usize>) -> RowBytes {
        self.header.codec().row_bytes(&self.payload, PatchRun { row, columns })
    }

    /// Where the payload starts in the body.
    pub(super) fn payload_at(&self) -> usize {
        self.body.len() - self.payload.bytes.len()
    }

    pub fn checksum_blocks(&self) -> Range<usize> {
        0..self.checksums.len() / 4
    }

    pub fn verify_block(&self, block: usize) -> Result<()> {
        let start = block * CHECKSUM_BLOCK;
        let bytes = &self.body[start..self.body.len().min(start + CHECKSUM_BLOCK)];
        if crc32fast::hash(bytes) != word_at(self.checksums, 4 * block) {
            return Err(Error::corrupt(format!("checksum mismatch in data block {block}")));
        }
        Ok(())
    }

    pub fn info(&self) -> Info {
        Info {
            version: self.header.version as u8,
            mode: self.header.mode,
            width: self.header.width,
            height: self.header.height,
            pixel_type: self.header.pixel_type,
            patch_width: self.header.patch_width,
            patch_height: self.header.patch_height,
            color_transform: self
                .header
                .codec()
                .has_color_transform(self.header.pixel_type, self.header.flags),
            metadata: self.metadata.clone(),
        }
    }

    /// Joins decoded pixels with the file's metadata.
    pub fn image_from(&self, pixels: Vec<u8>) -> Result<Image> {
        let grid = self.header.grid;
        Image::new(grid.width, grid.height, grid.pixel_type, pixels)?
            .with_metadata(self.metadata.clone())
    }
}

/// Splits a file after its metadata, and checks the head's checksum.
fn split_head<'a>(file: &'a [u8], limits: &Limits) -> Result<(&'a [u8], &'a [u8])> {
    require_length(file, METADATA_AT as u64)?;
    let metadata_bytes = u64::from(word_at(file, METADATA_LENGTH_AT));
    require_length(file, METADATA_AT as u64 + metadata_bytes)?;
    let (head, rest) = file.split_at(METADATA_AT + metadata_bytes as usize);
    if head_checksum(head) != word_at(head, HEAD_CHECKSUM_AT) {
        return Err(Error::corrupt("checksum mismatch in the header"));
    }
    limits.check_metadata(metadata_bytes)?;
    Ok((head, rest))
}

fn checksum_bytes(body_bytes: u64) -> u64 {
    4 * body_bytes.div_ceil(CHECKSUM_BLOCK as u64)
}
