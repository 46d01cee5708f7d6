use super::{Error, Method, Mode, PixelType, Result, Window, dense, word_at};
use std::ops::Range;

pub(crate) const MAGIC: [u8; 4] = *b"\x89L3\n";
pub(super) const VERSION: u8 = 1;

const FLAG_SUBTRACT_GREEN: u16 = 1;

/// The pixels that a patch covers within its row of patches, cut to the image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rect {
    pub left: usize,
    pub width: usize,
    pub height: usize,
}

impl Rect {
    /// Its bytes within a row of pixels.
    pub fn bytes(self, header: &Header) -> Range<usize> {
        let size = header.pixel_type.bytes_per_pixel();
        self.left * size..(self.left + self.width) * size
    }
}

/// What a decoder must know before it reads a patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub method: Method,
    pub pixel_type: PixelType,
    pub width: u32,
    pub height: u32,
    pub patch_width: u32,
    pub patch_height: u32,
    /// For `paeth`; `dense` decides for each patch.
    pub subtract_green: bool,
    /// The entries in a `dense` image's value table. It follows from the index.
    pub value_count: usize,
}

impl Header {
    /// The bytes that these fields take at the start of a file, magic and version included.
    pub(super) const BYTES: usize = 20;

    pub(super) fn to_bytes(self) -> Vec<u8> {
        let mode = match self.method {
            Method::Paeth => 0,
            Method::Dense => 1,
        };
        let flags = if self.subtract_green { FLAG_SUBTRACT_GREEN } else { 0 };
        [
            &MAGIC[..],
            &[VERSION, mode, self.pixel_type.channels(), self.pixel_type.depth()],
            &self.width.to_le_bytes(),
            &self.height.to_le_bytes(),
            &[self.patch_width as u8, self.patch_height as u8],
            &flags.to_le_bytes(),
        ]
        .concat()
    }

    /// Reads the fields after the magic and version, which the caller has checked.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let method = match bytes[5] {
            0 => Method::Paeth,
            1 => Method::Dense,
            other => return Err(Error::unknown(format!("mode {other}"))),
        };
        let flags = u16::from_le_bytes([bytes[18], bytes[19]]);
        if flags & !FLAG_SUBTRACT_GREEN != 0 {
            return Err(Error::unknown(format!("the flag word {flags:#06x}")));
        }
        let header = Self {
            method,
            pixel_type: PixelType::new(bytes[6], bytes[7])?,
            width: word_at(bytes, 8),
            height: word_at(bytes, 12),
            patch_width: bytes[16].into(),
            patch_height: bytes[17].into(),
            subtract_green: flags & FLAG_SUBTRACT_GREEN != 0,
            value_count: 0,
        };
        header.check().map_err(Error::corrupt)?;
        Ok(header)
    }

    /// Says which fields, if any, do not fit together.
    pub fn check(&self) -> Result<(), String> {
        let Self { method, patch_width, patch_height, .. } = *self;
        let mode = Mode::from(method);
        let patch = (patch_width as usize, patch_height as usize);
        let is_allowed = match method {
            Method::Dense => patch == (dense::PATCH_WIDTH, dense::PATCH_HEIGHT),
            Method::Paeth => matches!(patch, (32, 32) | (64, 64) | (128, 128)),
        };
        if !is_allowed {
            return Err(format!("{mode} mode has no {patch_width}x{patch_height} patches"));
        }
        if self.subtract_green && (self.channels() < 3 || method != Method::Paeth) {
            return Err(format!("a {mode} {} image has no subtract-green flag", self.pixel_type));
        }
        Ok(())
    }

    /// The bits that a sample takes where `dense` writes it out in full.
    pub fn sample_bits(&self) -> u32 {
        match self.value_count {
            0 => self.pixel_type.depth().into(),
            count => (count - 1).ilog2() + 1,
        }
    }

    /// The bytes of a `paeth` patch whose deltas are as wide as samples. Each 8 rows of a channel
    /// have a word of widths and 8 bases.
    pub fn longest_paeth_patch(&self) -> usize {
        let (side, size) = (self.patch_width as usize, self.pixel_type.bytes_per_sample());
        self.channels() * (side * side * size + side / 8 * (4 + 8 * size))
    }

    /// The pieces that the index cuts the payload into.
    pub(super) fn piece_count(&self) -> usize {
        self.pieces_in(0..self.patch_rows()).end
    }

    /// The pieces that hold some rows of patches.
    pub fn pieces_in(&self, patch_rows: Range<usize>) -> Range<usize> {
        match self.method {
            Method::Dense => patch_rows.start + 1..patch_rows.end + 1,
            Method::Paeth => self.patches_in(patch_rows),
        }
    }

    pub fn channels(&self) -> usize {
        self.pixel_type.channels().into()
    }

    /// The bytes of one decoded row of pixels.
    pub fn row_bytes(&self) -> usize {
        self.width as usize * self.pixel_type.bytes_per_pixel()
    }

    /// The bytes of one decoded row of patches, unless it is the last.
    pub fn patch_row_bytes(&self) -> usize {
        self.row_bytes() * self.patch_height as usize
    }

    pub fn image_bytes(&self) -> usize {
        self.row_bytes() * self.height as usize
    }

    pub fn patches_across(&self) -> usize {
        self.width.div_ceil(self.patch_width) as usize
    }

    pub fn patch_rows(&self) -> usize {
        self.height.div_ceil(self.patch_height) as usize
    }

    /// The bytes of the decoded image that some rows of patches cover.
    pub fn bytes_in(&self, patch_rows: Range<usize>) -> Range<usize> {
        let at = |patch_row: usize| self.image_bytes().min(patch_row * self.patch_row_bytes());
        at(patch_rows.start)..at(patch_rows.end)
    }

    /// The numbers of the patches in some rows of patches.
    pub fn patches_in(&self, patch_rows: Range<usize>) -> Range<usize> {
        patch_rows.start * self.patches_across()..patch_rows.end * self.patches_across()
    }

    /// Every patch.
    pub fn window(&self) -> Window {
        Window { columns: 0..self.patches_across(), rows: 0..self.patch_rows() }
    }

    pub fn patch_rect(&self, patch: usize) -> Rect {
        let left = patch % self.patches_across() * self.patch_width as usize;
        let top = patch / self.patches_across() * self.patch_height as usize;
        Rect {
            left,
            width: (self.width as usize - left).min(self.patch_width as usize),
            height: (self.height as usize - top).min(self.patch_height as usize),
        }
    }
}
