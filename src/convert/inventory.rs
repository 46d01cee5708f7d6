//! Accounts for everything in a source file, so that a conversion can say what it leaves behind.
//!
//! A reader *claims* the bytes that it understood, and names whatever it saw and did not keep. Bytes that
//! nobody claimed are then reported too, so a kind of content that no reader foresaw is not lost in silence.

use super::format::{Format, HEAD_BYTES};
use super::input::Input;
use crate::error::Result;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ops::Range;

/// A file may end in fewer than this many zeros or bytes of white space, which only pad it.
const LONGEST_PADDING: u64 = 8;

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

#[derive(Default)]
pub(super) struct Inventory {
    claimed: RefCell<Vec<Range<u64>>>,
    left_out: RefCell<Vec<String>>,
    pub lost_samples: Cell<Option<LostSamples>>,
    /// Whether the file describes several pages, and holds only one of them.
    pub lacks_pages: Cell<bool>,
    /// Whether the file's compression has discarded detail, as JPEG's does.
    pub is_lossy: Cell<bool>,
}

impl Inventory {
    /// Marks bytes of a file in memory as understood. The range may pass the file's end.
    pub fn claim(&self, bytes: Range<usize>) {
        self.claim_at(bytes.start as u64, bytes.len() as u64);
    }

    /// Marks `length` bytes from `start` on as understood. They may pass the file's end.
    pub fn claim_at(&self, start: u64, length: u64) {
        let (mut claimed, end) = (self.claimed.borrow_mut(), start.saturating_add(length));
        match claimed.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ if length > 0 => claimed.push(start..end),
            _ => {}
        }
    }

    /// Names something that the image does not carry, with a phrase such as "its comments".
    pub fn leave_out(&self, what: impl Into<String>) {
        self.left_out.borrow_mut().push(what.into());
    }

    /// The ranges of a file of this length that nobody has claimed, in order.
    pub fn unclaimed(&self, length: u64) -> Vec<Range<u64>> {
        let mut claimed = self.claimed.borrow().clone();
        claimed.sort_unstable_by_key(|bytes| bytes.start);
        claimed.push(length..length);
        let (mut gaps, mut end) = (Vec::new(), 0);
        for bytes in claimed {
            let start = bytes.start.min(length);
            if start > end {
                gaps.push(end..start);
            }
            end = end.max(bytes.end);
        }
        gaps
    }

    /// Adds the unclaimed bytes to the account, and gives all that is left out, each thing once.
    pub fn close(&self, input: &Input, format: Format) -> Result<Vec<String>> {
        let (mut first_at, mut total) = (None, 0);
        for gap in self.unclaimed(input.length) {
            let length = gap.end - gap.start;
            let padding =
                input.count_while(gap.clone(), |byte| byte == 0 || byte.is_ascii_whitespace())?;
            let is_trailer = gap.end == input.length;
            // Within a file, any number of zeros may align what follows them.
            let is_alignment = !is_trailer && input.is_zeros(gap.clone())?;
            if is_alignment || (padding == length && padding < LONGEST_PADDING) {
                continue;
            }
            let head = input.up_to(gap.start + padding, HEAD_BYTES)?;
            if is_trailer && Format::from_content(&head) == Ok(format) {
                self.lost_samples.update(|lost| lost.or(Some(LostSamples::FurtherImage)));
            }
            first_at.get_or_insert(gap.start);
            total += length;
        }
        if let Some(at) = first_at {
            self.leave_out(format!("{total} bytes that are no part of the image, from byte {at}"));
        }
        let (mut left_out, mut seen) = (self.left_out.take(), HashSet::new());
        left_out.retain(|what| seen.insert(what.clone()));
        Ok(left_out)
    }
}
