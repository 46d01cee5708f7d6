//! Decodes a row of patches.
//!
//! Within a predicted patch each sample waits for the one to its left. So the decoder first expands
//! the residuals of 16 patches, and then predicts them together, a patch in each lane.

use super::expand::Expander;
use super::paint;
use super::rebuild::PatchLanes;
use crate::codec::bits::Damaged;
use crate::codec::dense::syntax::{Coded, Kind, parse_entries};
use crate::codec::simd::depth::Depth;
use crate::codec::simd::pixels::with_channels;
use crate::error::{Error, Result};
use fearless_simd::Simd;
use std::cell::Cell;
use std::ops::Range;

thread_local! {
    /// Each thread keeps these 40 to 80 KiB, so that it need not clear new ones for each row.
    static BUFFERS: Cell<Option<(Box<Expander>, PatchLanes)>> = const { Cell::new(None) };
}

/// Decodes some patches of one row into `rows`, whose rows start with the first of those patches,
/// `stride` bytes apart.
#[inline(always)]
pub(crate) fn decode_row<S: Simd, D: Depth>(
    simd: S,
    coded: &Coded,
    patch_row: usize,
    columns: &Range<usize>,
    rows: &mut [u8],
    stride: usize,
) -> Result<()> {
    let (header, piece) = (&coded.header, coded.row(patch_row));
    let numbers = header.patches_at(patch_row, columns);
    let entries = parse_entries(header, patch_row, piece, columns);
    let (entries, _) = entries.ok_or_else(|| Error::damaged_patch(numbers.start))?;
    let (mut expander, mut lanes) =
        BUFFERS.take().unwrap_or_else(|| (Expander::new(), PatchLanes::default()));
    lanes.reset(header, header.patch_rect(numbers.start).height);
    for (entry, number) in entries.into_iter().zip(numbers.clone()) {
        let (rect, stream) = (header.rect_within(number, columns), &piece[entry.stream]);
        let decoded = if entry.kind == Kind::Predicted {
            with_channels!(header.channels(), C => expander.expand::<S, D, C>(simd, header, rect, stream, &mut lanes))
        } else {
            paint::decode(coded, rect, entry.kind, stream, rows, stride)
        };
        decoded.map_err(|Damaged| Error::damaged_patch(number))?;
        if lanes.is_full() || number + 1 == numbers.end {
            lanes.rebuild::<S, D>(simd, coded, rows, stride);
        }
    }
    BUFFERS.set(Some((expander, lanes)));
    Ok(())
}
