//! A whole file: header, metadata, body (index and payload) and the body's checksums.

use super::array::{ARCHIVE_MAGIC, ARRAY_MAGIC};
use super::header::{MAGIC, VERSION};
use super::index::Index;
use super::{Error, Header, Image, Limits, Metadata, Method, Mode, PixelType, Result, word_at};
use std::ops::Range;

const METADATA_LENGTH_AT: usize = Header::BYTES;
pub(super) const PAYLOAD_WORDS_AT: usize = 24;
pub(super) const HEAD_CHECKSUM_AT: usize = 28;
const METADATA_AT: usize = 32;

/// The body bytes under one checksum. Separate checksums let threads share an image's check, and
/// let a reader of a few patches skip the rest.
pub(super) const CHECKSUM_BLOCK: usize = 4 << 10;

/// What a file holds, read without decoding it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// The version of the format that the file is written in; 0 for an `LLL.` file.
    pub version: u8,
    /// How the patches are coded.
    pub mode: Mode,
    /// Width in pixels.
    pub width: u32,
    /// Height in pixels.
    pub height: u32,
    /// Channels and depth.
    pub pixel_type: PixelType,
    /// The width of a patch in pixels.
    pub patch_width: u32,
    /// The height of a patch in pixels.
    pub patch_height: u32,
    /// Whether red and blue may be coded as differences from green.
    pub color_transform: bool,
    /// Palette, colour space and the like.
    pub metadata: Metadata,
}

impl Info {
    /// The bytes that the decoded pixels take.
    pub fn decoded_bytes(&self) -> u64 {
        u64::from(self.width) * u64::from(self.height) * self.pixel_type.bytes_per_pixel() as u64
    }
}

/// A file whose header, metadata, length and index are sound. The body's checksums are the
/// decoder's to verify, so that it can share the work among threads.
pub(crate) struct CodedImage<'a> {
    pub header: Header,
    pub metadata: Metadata,
    pub index: Index<'a>,
    pub payload: &'a [u8],
    /// A `dense` image's value table, which is often empty.
    pub values: &'a [[u8; 2]],
    body: &'a [u8],
    checksums: &'a [u8],
}

impl<'a> CodedImage<'a> {
    pub fn parse(file: &'a [u8], limits: &Limits) -> Result<Self> {
        let (head, rest) = split_head(file, limits)?;
        let mut header = Header::parse(head)?;
        limits.check_image(header.width, header.height, header.pixel_type)?;
        let metadata = Metadata::from_sections(&head[METADATA_AT..], header.pixel_type)?;

        let payload_words = word_at(head, PAYLOAD_WORDS_AT);
        let index_bytes = Index::bytes_for(header.piece_count());
        let body_bytes = index_bytes + 4 * u64::from(payload_words);
        let length = head.len() as u64 + body_bytes + checksum_bytes(body_bytes);
        require_exactly(file, length, "image")?;
        let (body, checksums) = rest.split_at(body_bytes as usize);
        let (index, payload) = body.split_at(index_bytes as usize);
        let index = Index::parse(index, payload_words)?;
        let values = match header.method {
            Method::Dense => payload[index.bytes_of(0..1)].as_chunks().0,
            Method::Paeth => &[],
        };
        let largest = header.pixel_type.max_sample();
        let fits = |value: &[u8; 2]| u32::from(u16::from_le_bytes(*value)) <= largest;
        if values.len() > largest as usize + 1 || !values.iter().all(fits) {
            return Err(Error::corrupt("the value table does not suit the depth"));
        }
        header.value_count = values.len();
        Ok(Self { header, metadata, index, payload, values, body, checksums })
    }

    /// Where the payload starts in the body.
    pub(super) fn payload_at(&self) -> usize {
        self.body.len() - self.payload.len()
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

    pub fn paeth_patch(&self, patch: usize) -> &'a [u8] {
        &self.payload[self.index.bytes_of(patch..patch + 1)]
    }

    pub fn dense_row(&self, patch_row: usize) -> &'a [u8] {
        &self.payload[self.index.bytes_of(self.header.pieces_in(patch_row..patch_row + 1))]
    }

    pub fn info(&self) -> Info {
        Info {
            version: VERSION,
            mode: self.header.method.into(),
            width: self.header.width,
            height: self.header.height,
            pixel_type: self.header.pixel_type,
            patch_width: self.header.patch_width,
            patch_height: self.header.patch_height,
            color_transform: self.header.subtract_green
                || (self.header.method == Method::Dense && self.header.channels() >= 3),
            metadata: self.metadata.clone(),
        }
    }

    /// Joins decoded pixels with the file's metadata.
    pub fn image_from(&self, pixels: Vec<u8>) -> Result<Image> {
        let Header { width, height, pixel_type, .. } = self.header;
        Image::new(width, height, pixel_type, pixels)?.with_metadata(self.metadata.clone())
    }
}

/// Splits a file after its metadata, having checked magic, version and the head's checksum.
fn split_head<'a>(file: &'a [u8], limits: &Limits) -> Result<(&'a [u8], &'a [u8])> {
    check_start(file, MAGIC, VERSION, "an L3 image")?;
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

/// Checks the magic and the version, which comes first as a later one may move everything else.
pub(crate) fn check_start(file: &[u8], magic: [u8; 4], version: u8, what: &str) -> Result<()> {
    if file.is_empty() {
        return Err(Error::corrupt("the file is empty"));
    }
    if !file.starts_with(&magic) && !magic.starts_with(file) {
        let other = match file.first_chunk() {
            Some(&MAGIC) => ", but an L3 image",
            Some(&ARRAY_MAGIC) => ", but a coded array",
            Some(&ARCHIVE_MAGIC) => ", but an archive of compressed tensors or bytes",
            _ => "",
        };
        return Err(Error::corrupt(format!("not {what}{other}")));
    }
    match file.get(4) {
        Some(&other) if other != version => {
            Err(Error::unknown(format_args!("format version {other}")))
        }
        _ => Ok(()),
    }
}

pub(super) fn require_exactly(file: &[u8], length: u64, what: &str) -> Result<()> {
    require_length(file, length)?;
    match file.len() as u64 - length {
        0 => Ok(()),
        extra => Err(Error::corrupt(format!("{extra} stray bytes follow the {what}"))),
    }
}

pub(super) fn require_length(file: &[u8], length: u64) -> Result<()> {
    if (file.len() as u64) < length {
        return Err(Error::corrupt(format!(
            "the file is truncated: it has {} bytes and needs {length}",
            file.len()
        )));
    }
    Ok(())
}

pub(super) fn head_checksum(head: &[u8]) -> u32 {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&head[..HEAD_CHECKSUM_AT]);
    checksum.update(&head[METADATA_AT..]);
    checksum.finalize()
}

fn checksum_bytes(body_bytes: u64) -> u64 {
    4 * body_bytes.div_ceil(CHECKSUM_BLOCK as u64)
}
