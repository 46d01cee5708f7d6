//! Cuts some patches out of a row, in a file that is read a range at a time.
//!
//! A patch can be found only by adding up the entries before it. So a row's entries are parsed once and kept,
//! and from then on a patch costs the same in a row of any length.

use super::syntax::{Entry, Header, Kind, RowWriter, parse_leading_entries, raw_bytes};
use crate::bytes::word_at;
use crate::codec::interface::PatchRun;
use crate::codec::payload::{Pieces, RangedPayload};
use crate::error::{Error, Result};

/// A kept entry is a word for the start of its stream, two bytes for the length, and two for the kind.
const KEPT_BYTES: usize = 8;

fn keep(Entry { kind, stream }: &Entry) -> [u8; KEPT_BYTES] {
    (stream.start as u64 | (stream.len() as u64) << 32 | (*kind as u64) << 48).to_le_bytes()
}

fn recall(kept: &[u8; KEPT_BYTES]) -> Entry {
    let (start, rest) = (word_at(kept, 0) as usize, word_at(kept, 4) as usize);
    let kind = [Kind::Flat, Kind::Raw, Kind::Predicted, Kind::Painted][rest >> 16];
    Entry { kind, stream: start..start + (rest & 0xffff) }
}

/// Does what [`ImageCodec::excerpt`](crate::codec::interface::ImageCodec::excerpt) must.
pub(super) fn append_row(
    payload: &dyn RangedPayload,
    PatchRun { row, columns }: PatchRun,
    pieces: &mut Pieces,
) -> Result<()> {
    let header =
        Header { grid: payload.grid(), value_count: payload.offsets(0..1)?[1] as usize / 2 };
    let ends = payload.offsets(1 + row..2 + row)?;
    let (piece_at, piece_bytes) = (ends[0], ends[1] - ends[0]);
    let across = header.patches_across();
    let kept = payload.parsed_row(row, &|| {
        // No entry takes more than two bytes.
        let mut start = Vec::new();
        payload.append(piece_at..piece_at + piece_bytes.min(2 * across as u64), &mut start)?;
        let (entries, _) = parse_leading_entries(&header, row, &start, piece_bytes, &(0..across))
            .ok_or_else(|| Error::damaged_patch(row * across))?;
        Ok(entries.iter().map(keep).collect::<Vec<_>>().into_flattened())
    })?;
    let wanted = &kept.as_chunks().0[columns.clone()];
    let (first, last) =
        (recall(&wanted[0]).stream.start, recall(&wanted[wanted.len() - 1]).stream.end);
    let mut streams = Vec::new();
    payload.append(piece_at + first as u64..piece_at + last as u64, &mut streams)?;

    let mut writer = RowWriter::default();
    for (Entry { kind, stream }, patch) in
        wanted.iter().map(recall).zip(header.patches_at(row, columns))
    {
        // A raw entry implies its length, so it cannot stand for the repeat of a wider patch.
        if kind == Kind::Raw && stream.len() != raw_bytes(&header, header.patch_rect(patch)) {
            return Err(Error::damaged_patch(patch));
        }
        writer.push(kind, &streams[stream.start - first..stream.end - first]);
    }
    pieces.push(|piece| writer.finish(piece));
    Ok(())
}
