//! The fixed fields at the start of a file, and what they say about one coded image.

use crate::bytes::word_at;
use crate::codec::grid::Grid;
use crate::codec::interface::{Choices, ImageCodec};
use crate::codec::payload::KNOWN_FLAGS;
use crate::error::{Error, Result};
use crate::image::PixelType;
use crate::magic::FileKind;
use crate::mode::Mode;
use crate::options::EncodeOptions;
use std::ops::Range;

// These are the places of the fields that describe the rest of the file, in bytes.
pub(super) const METADATA_LENGTH_AT: usize = 20;
pub(super) const PAYLOAD_WORDS_AT: usize = 24;
pub(super) const HEAD_CHECKSUM_AT: usize = 28;
pub(crate) const HEADER_BYTES: usize = 32;

/// The bytes of the body, which is the index and the payload, that one checksum covers. Separate checksums
/// let threads share an image's check, and let a reader of a few patches skip the rest.
pub(super) const CHECKSUM_BLOCK: usize = 4 << 10;

/// Computes the checksum of a file's head, which is all that comes before its index or directory.
pub(super) fn head_checksum(head: &[u8]) -> u32 {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&head[..HEAD_CHECKSUM_AT]);
    checksum.update(&head[HEADER_BYTES..]);
    checksum.finalize()
}

/// A version of the image format that this crate reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    V1 = 1,
    V2 = 2,
}

impl Version {
    /// Checks that a file is an L3 image, and reads its version.
    pub(super) fn of(file: &[u8]) -> Result<Self> {
        match FileKind::Image.version_of(file)? {
            Some(1) | None => Ok(Self::V1),
            Some(2) => Ok(Self::V2),
            Some(other) => Err(Error::unknown(format_args!("format version {other}"))),
        }
    }
}

/// What a decoder must know before it reads a patch. It dereferences to its grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    /// It is never `Mode::Lll`.
    pub mode: Mode,
    pub grid: Grid,
    pub flags: u16,
}

impl std::ops::Deref for Header {
    type Target = Grid;

    fn deref(&self) -> &Grid {
        &self.grid
    }
}

impl Header {
    /// Makes the header of a new image.
    pub fn new(
        options: &EncodeOptions,
        width: u32,
        height: u32,
        pixel_type: PixelType,
    ) -> Result<Self> {
        let mode = options.mode;
        let Some((_, codec)) = mode.in_container() else {
            return Err(Error::invalid(format!("an L3 image cannot have the mode {mode}")));
        };
        options.check_effort()?;
        let Choices { patch_width, patch_height, flags } = codec.choose(options, pixel_type);
        let grid = Grid { pixel_type, width, height, patch_width, patch_height };
        let header = Self { mode, grid, flags };
        header.check().map_err(Error::invalid)?;
        Ok(header)
    }

    fn mode_entry(&self) -> (u8, &'static dyn ImageCodec) {
        self.mode.in_container().expect("both constructors check the mode")
    }

    pub fn codec(&self) -> &'static dyn ImageCodec {
        self.mode_entry().1
    }

    /// Gives the bytes up to `METADATA_LENGTH_AT`. The versions differ in how they name the type of `samples`.
    pub(super) fn to_bytes(self, version: Version, samples: [u8; 2]) -> Vec<u8> {
        [
            &FileKind::Image.magic()[..],
            &[version as u8, self.mode_entry().0, samples[0], samples[1]],
            &self.width.to_le_bytes(),
            &self.height.to_le_bytes(),
            &[self.patch_width as u8, self.patch_height as u8],
            &self.flags.to_le_bytes(),
        ]
        .concat()
    }

    /// Reads the fields that follow the magic and the version, for samples that are coded as `pixel_type`.
    pub(super) fn parse(bytes: &[u8], pixel_type: PixelType) -> Result<Self> {
        let mode = Mode::from_number(bytes[5])
            .ok_or_else(|| Error::unknown(format!("mode {}", bytes[5])))?;
        let flags = u16::from_le_bytes([bytes[18], bytes[19]]);
        if flags & !KNOWN_FLAGS != 0 {
            return Err(Error::unknown(format!("the flag word {flags:#06x}")));
        }
        let grid = Grid {
            pixel_type,
            width: word_at(bytes, 8),
            height: word_at(bytes, 12),
            patch_width: bytes[16].into(),
            patch_height: bytes[17].into(),
        };
        let header = Self { mode, grid, flags };
        header.check().map_err(Error::corrupt)?;
        Ok(header)
    }

    /// Says which fields, if any, the mode does not allow.
    fn check(&self) -> Result<(), String> {
        let (mode, Grid { pixel_type, patch_width, patch_height, .. }) = (self.mode, self.grid);
        if !self.codec().allows_patches(patch_width, patch_height) {
            return Err(format!("{mode} mode has no {patch_width}x{patch_height} patches"));
        }
        if self.flags & !self.codec().allowed_flags(pixel_type) != 0 {
            return Err(format!("a {mode} {pixel_type} image has no subtract-green flag"));
        }
        Ok(())
    }

    /// Gives the header of another image that is coded in the same way.
    pub fn for_image(&self, width: u32, height: u32, pixel_type: PixelType) -> Self {
        let grid = Grid { pixel_type, width, height, ..self.grid };
        Self { mode: self.mode, grid, flags: self.flags & self.codec().allowed_flags(pixel_type) }
    }

    /// The pieces that hold some rows of patches.
    pub(super) fn pieces_in(&self, patch_rows: Range<usize>) -> Range<usize> {
        self.codec().pieces_in(&self.grid, patch_rows)
    }

    /// The number of pieces that the index cuts the payload into.
    pub(super) fn piece_count(&self) -> usize {
        self.pieces_in(0..self.patch_rows()).end
    }
}
