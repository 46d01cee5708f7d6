//! Accounts for everything in a source file, so that a conversion can say what it leaves behind.
//!
//! A reader *claims* the bytes that it understood, and names whatever it saw and did not keep. Bytes that
//! nobody claimed are then reported too, so a kind of content that no reader foresaw is not lost in silence.

use super::format::Format;
use std::cell::{Cell, RefCell};
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;

/// A file may end in fewer than this many zeros or bytes of white space, which only pad it.
const LONGEST_PADDING: usize = 8;

/// Samples of a file that are not in the image that was read from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LostSamples {
    /// Another image follows the first, as in a stereo or HDR photograph.
    FurtherImage,
    /// The compressed data goes on past the last row that the header declares.
    FurtherRows,
    /// Four inks were turned into RGB.
    Cmyk,
}

pub(super) struct Inventory<'a> {
    pub file: &'a [u8],
    claimed: RefCell<Vec<Range<usize>>>,
    left_out: RefCell<Vec<String>>,
    pub lost_samples: Cell<Option<LostSamples>>,
    /// Whether the file's compression has discarded detail, as JPEG's does.
    pub is_lossy: Cell<bool>,
}

impl<'a> Inventory<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        let (claimed, left_out, lost_samples, is_lossy) = Default::default();
        Self { file, claimed, left_out, lost_samples, is_lossy }
    }

    /// Marks bytes of the file as understood. The range may pass the file's end.
    pub fn claim(&self, bytes: Range<usize>) {
        let mut claimed = self.claimed.borrow_mut();
        match claimed.last_mut() {
            Some(last) if last.end == bytes.start => last.end = bytes.end,
            _ => claimed.push(bytes),
        }
    }

    /// Names something that the image does not carry, with a phrase such as "its comments".
    pub fn leave_out(&self, what: impl Into<String>) {
        self.left_out.borrow_mut().push(what.into());
    }

    /// Gives a reader of the file that claims every byte that it hands out.
    pub fn claiming_reader(&self) -> ClaimingReader<'_> {
        ClaimingReader { inventory: self, cursor: Cursor::new(self.file) }
    }

    /// The ranges that nobody has claimed, in order.
    pub fn unclaimed(&self) -> Vec<Range<usize>> {
        let mut claimed = self.claimed.borrow().clone();
        claimed.sort_unstable_by_key(|bytes| bytes.start);
        claimed.push(self.file.len()..self.file.len());
        let (mut gaps, mut end) = (Vec::new(), 0);
        for bytes in claimed {
            let start = bytes.start.min(self.file.len());
            if start > end {
                gaps.push(end..start);
            }
            end = end.max(bytes.end);
        }
        gaps
    }

    /// Adds the unclaimed bytes to the account, and gives all that is left out, each thing once.
    pub fn close(&self, format: Format) -> Vec<String> {
        let (mut first_at, mut total) = (None, 0);
        for gap in self.unclaimed() {
            let bytes = &self.file[gap.clone()];
            let padding =
                bytes.iter().take_while(|byte| **byte == 0 || byte.is_ascii_whitespace()).count();
            let is_trailer = gap.end == self.file.len();
            // Within a file, any number of zeros may align what follows them.
            let is_alignment = !is_trailer && bytes.iter().all(|&byte| byte == 0);
            if is_alignment || (padding == bytes.len() && padding < LONGEST_PADDING) {
                continue;
            }
            if is_trailer && Format::from_content(&bytes[padding..]) == Ok(format) {
                self.lost_samples.update(|lost| lost.or(Some(LostSamples::FurtherImage)));
            }
            first_at.get_or_insert(gap.start);
            total += bytes.len();
        }
        if let Some(at) = first_at {
            self.leave_out(format!("{total} bytes that are no part of the image, from byte {at}"));
        }
        let (mut left_out, mut seen) = (self.left_out.take(), std::collections::HashSet::new());
        left_out.retain(|what| seen.insert(what.clone()));
        left_out
    }
}

/// See [`Inventory::claiming_reader`].
pub(super) struct ClaimingReader<'a> {
    inventory: &'a Inventory<'a>,
    cursor: Cursor<&'a [u8]>,
}

impl ClaimingReader<'_> {
    pub fn file_bytes(&self) -> usize {
        self.inventory.file.len()
    }
}

impl Read for ClaimingReader<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let start = self.cursor.position() as usize;
        let count = self.cursor.read(bytes)?;
        if count > 0 {
            self.inventory.claim(start..start + count);
        }
        Ok(count)
    }
}

impl Seek for ClaimingReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.cursor.seek(to)
    }
}
