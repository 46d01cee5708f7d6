//! A TIFF's directory of tags, in memory.

use crate::convert::input::io_error;
use crate::convert::samples::swap_bytes;
use crate::error::{Error, Result};
use crate::image::TiffTag;
use crate::image::tags::{LONG, LONG8, RATIONAL, SHORT, SIGNED_RATIONAL};
use crate::read_at::ReadSeek;
use std::collections::BTreeMap;
use std::io::Cursor;
use tiff::TiffError;

// These are the numbers of tags.
pub(super) const SUBFILE_TYPE: u16 = 254;
pub(super) const WIDTH: u16 = 256;
pub(super) const HEIGHT: u16 = 257;
pub(super) const BITS: u16 = 258;
pub(super) const COMPRESSION: u16 = 259;
pub(super) const PHOTOMETRIC: u16 = 262;
pub(super) const FILL_ORDER: u16 = 266;
pub(super) const DESCRIPTION: u16 = 270;
pub(super) const STRIP_OFFSETS: u16 = 273;
pub(super) const ORIENTATION: u16 = 274;
pub(super) const BANDS: u16 = 277;
pub(super) const ROWS_PER_STRIP: u16 = 278;
pub(super) const STRIP_LENGTHS: u16 = 279;
pub(super) const X_RESOLUTION: u16 = 282;
pub(super) const Y_RESOLUTION: u16 = 283;
pub(super) const PLANAR: u16 = 284;
pub(super) const SOFTWARE: u16 = 305;
pub(super) const PREDICTOR: u16 = 317;
pub(super) const COLOR_MAP: u16 = 320;
pub(super) const TILE_WIDTH: u16 = 322;
pub(super) const TILE_HEIGHT: u16 = 323;
pub(super) const TILE_OFFSETS: u16 = 324;
pub(super) const TILE_LENGTHS: u16 = 325;
pub(super) const SUB_DIRECTORIES: u16 = 330;
pub(super) const EXTRA_SAMPLES: u16 = 338;
pub(super) const SAMPLE_FORMAT: u16 = 339;
pub(super) const JPEG_TABLES: u16 = 347;
pub(super) const SUBSAMPLING: u16 = 530;
pub(super) const XMP: u16 = 700;
pub(super) const IMAGE_DEPTH: u16 = 32997;
pub(super) const TILE_DEPTH: u16 = 32998;
pub(super) const ICC_PROFILE: u16 = 34675;
pub(super) const NO_DATA: u16 = 42113;

// These are values of `PHOTOMETRIC`.
pub(super) const WHITE_IS_ZERO: u64 = 0;
pub(super) const BLACK_IS_ZERO: u64 = 1;
pub(super) const RGB: u64 = 2;
pub(super) const PALETTE: u64 = 3;
pub(super) const YCBCR: u64 = 6;

pub(super) type Decoder<'a> = tiff::decoder::Decoder<Box<dyn ReadSeek + 'a>>;

/// A file is damaged only if its own structure shows it.
pub(super) fn error(error: TiffError) -> Error {
    match error {
        TiffError::IoError(cause) => io_error("TIFF", cause),
        TiffError::FormatError(_) => Error::corrupt(format!("damaged TIFF: {error}")),
        TiffError::LimitsExceeded | TiffError::IntSizeError => {
            Error::too_large("a part of the TIFF exceeds the limits")
        }
        _ => Error::unsupported(format!("this kind of TIFF is not supported: {error}")),
    }
}

pub(super) fn not_supported(what: impl std::fmt::Display, advice: &str) -> Error {
    Error::unsupported(format!("TIFFs with {what} are not supported; {advice}"))
}

/// How a file spells its numbers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flavor {
    pub is_big_endian: bool,
    /// Whether it is a BigTIFF, whose offsets have 64 bits.
    pub is_big: bool,
}

impl Flavor {
    /// The header of either size fits this many bytes.
    pub const HEADER_BYTES: u64 = 16;

    pub fn offset_bytes(self) -> usize {
        if self.is_big { 8 } else { 4 }
    }

    /// The bytes of a directory's number of entries.
    pub fn count_bytes(self) -> usize {
        if self.is_big { 8 } else { 2 }
    }

    /// The bytes from the start of a directory with this many entries to its link to the next one.
    pub fn link_at(self, entries: usize) -> u64 {
        (self.count_bytes() + entries * (4 + 2 * self.offset_bytes())) as u64
    }

    pub fn number(self, value: u64, size: usize) -> Vec<u8> {
        let mut bytes = value.to_le_bytes()[..size].to_vec();
        self.reorder(&mut bytes, size);
        bytes
    }

    /// Turns numbers of `size` bytes from little-endian to the file's order, or back.
    pub fn reorder(self, numbers: &mut [u8], size: usize) {
        if self.is_big_endian {
            swap_bytes(numbers, size);
        }
    }

    /// Like [`Self::reorder`], for the values of a tag.
    pub fn reorder_values(self, values: &mut [u8], field_type: u16) {
        let is_pair = matches!(field_type, RATIONAL | SIGNED_RATIONAL);
        self.reorder(
            values,
            if is_pair { 4 } else { TiffTag::bytes_of_type(field_type).unwrap_or(1) },
        );
    }

    /// Gives a file's header. It ends in the link to the first directory.
    pub fn header(self, first_directory: u64) -> Vec<u8> {
        let mut header = if self.is_big_endian { b"MM" } else { b"II" }.to_vec();
        let words: &[u64] = if self.is_big { &[43, 8, 0] } else { &[42] };
        header.extend(words.iter().flat_map(|&word| self.number(word, 2)));
        [header, self.number(first_directory, self.offset_bytes())].concat()
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Directory {
    pub tags: BTreeMap<u16, TiffTag>,
}

impl Directory {
    pub fn get(&self, number: u16) -> Option<&TiffTag> {
        self.tags.get(&number)
    }

    pub fn integers(&self, number: u16) -> Vec<u64> {
        self.get(number).into_iter().flat_map(TiffTag::integers).collect()
    }

    pub fn integer(&self, number: u16) -> Option<u64> {
        self.get(number)?.integers().next()
    }

    pub fn text(&self, number: u16) -> String {
        self.get(number).map(TiffTag::text).unwrap_or_default()
    }

    pub fn insert(&mut self, tag: TiffTag) {
        self.tags.insert(tag.number, tag);
    }

    /// Sets a tag of integers, in the narrowest type of at least 16 bits that holds them.
    pub fn set(&mut self, number: u16, values: &[u64]) {
        let (field_type, size) = match values.iter().max().unwrap_or(&0) {
            0..0x1_0000 if !matches!(number, SUBFILE_TYPE | SUB_DIRECTORIES | TILE_OFFSETS) => {
                (SHORT, 2)
            }
            0..0x1_0000_0000 => (LONG, 4),
            _ => (LONG8, 8),
        };
        let bytes = values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size));
        self.insert(TiffTag::new(number, field_type, bytes.collect()));
    }

    /// Gives the directory and its values as they lie from the even offset `at` on. Their length is even too, and
    /// the link to the next directory is 0. The crate's encoder has neither a choice of byte order, nor a way to
    /// write a directory for chunks that came earlier.
    pub fn to_bytes(&self, at: u64, flavor: Flavor) -> Vec<u8> {
        let size = flavor.offset_bytes();
        let values_at = at + flavor.link_at(self.tags.len()) + size as u64;
        let (mut entries, mut long_values) =
            (flavor.number(self.tags.len() as u64, flavor.count_bytes()), Vec::new());
        for TiffTag { number, field_type, values, .. } in self.tags.values() {
            let count = values.len() / TiffTag::bytes_of_type(*field_type).unwrap_or(1);
            let mut values = values.clone();
            flavor.reorder_values(&mut values, *field_type);
            if values.len() > size {
                let offset = flavor.number(values_at + long_values.len() as u64, size);
                long_values.extend(std::mem::replace(&mut values, offset));
                long_values.resize(long_values.len().next_multiple_of(2), 0);
            }
            values.resize(size, 0);
            entries.extend(
                [*number, *field_type].iter().flat_map(|&word| flavor.number(word.into(), 2)),
            );
            entries.extend([flavor.number(count as u64, size), values].concat());
        }
        [entries, vec![0; size], long_values].concat()
    }

    /// Opens the crate on a gray image that has these tags, and `data` as its only strip.
    pub fn open_with<'a>(mut self, data: &[u8], flavor: Flavor) -> Result<Decoder<'a>> {
        self.set(PHOTOMETRIC, &[BLACK_IS_ZERO]);
        self.set(STRIP_OFFSETS, &[Flavor::HEADER_BYTES]);
        self.set(STRIP_LENGTHS, &[data.len() as u64]);
        let at = Flavor::HEADER_BYTES + data.len() as u64;
        let (mut file, directory) = (flavor.header(at), self.to_bytes(at, flavor));
        file.resize(Flavor::HEADER_BYTES as usize, 0);
        crate::memory::reserve(&mut file, data.len() + directory.len())?;
        file.extend(data);
        file.extend(directory);
        let decoder = Decoder::new(Box::new(Cursor::new(file))).map_err(error)?;
        // Sizes are checked against the caller's limits.
        Ok(decoder.with_limits(tiff::decoder::Limits::unlimited()))
    }
}
