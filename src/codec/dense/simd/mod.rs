//! `dense` mode with vectors. The oracle is `reference::dense`.
//!
//! Within a predicted patch each sample waits for the one to its left. So the decoder first expands
//! the residuals of 16 patches, and then predicts them together, a patch in each lane.

mod emit;
mod encode;
mod expand;
mod paint;
mod rebuild;

pub(super) use encode::encode_row;

use crate::codec::bits::Damaged;
use crate::codec::dense::syntax::Coded;
use crate::codec::dense::syntax::{self as dense, Kind};
use crate::codec::simd::depth::Depth;
use crate::codec::simd::pixels::with_channels;
use crate::error::{Error, Result};
use expand::Expander;
use fearless_simd::Simd;
use rebuild::Batch;
use std::ops::Range;

/// Decodes some patches of one row into `rows`, whose rows start with the first of those patches,
/// `stride` bytes apart.
#[inline(always)]
pub(super) fn decode_row<S: Simd, D: Depth>(
    simd: S,
    coded: &Coded,
    patch_row: usize,
    columns: &Range<usize>,
    rows: &mut [u8],
    stride: usize,
) -> Result<()> {
    let (header, piece) = (&coded.header, coded.row(patch_row));
    let numbers = header.patches_at(patch_row, columns);
    let entries = dense::entries(header, patch_row, piece, columns);
    let (entries, _) = entries.ok_or_else(|| Error::damaged_patch(numbers.start))?;
    // Rows of masks and screens often have no use for these.
    let mut predicted = None;
    for (entry, number) in entries.into_iter().zip(numbers.clone()) {
        let (rect, stream) = (header.rect_within(number, columns), &piece[entry.stream]);
        let decoded = if entry.kind == Kind::Predicted {
            let (expander, batch) =
                predicted.get_or_insert_with(|| (Expander::new(), Batch::new(header, rect.height)));
            with_channels!(header.channels(), C => expander.expand::<S, D, C>(simd, header, rect, stream, batch))
        } else {
            paint::decode(coded, rect, entry.kind, stream, rows, stride)
        };
        decoded.map_err(|Damaged| Error::damaged_patch(number))?;
        if let Some((_, batch)) = &mut predicted
            && (batch.is_full() || number + 1 == numbers.end)
        {
            batch.rebuild::<S, D>(simd, coded, rows, stride);
        }
    }
    Ok(())
}
