//! `dense` mode: each patch is flat, raw, predicted or painted, whichever suits it. Piece 0 of the payload is
//! the value table, and each later piece is a row of patches.

mod excerpt;
mod packed;
mod painted;
mod plain;
mod reference;
mod simd;
pub(crate) mod syntax;
mod table_choice;
mod tuning;

use super::grid::Grid;
use super::interface::{
    Choices, ImageCodec, PatchRun, Preview, RowBytes, RowEncoder, ShaderEncoder, ShaderEntry,
    decode_by_reference,
};
use super::payload::{Payload, Pieces, RangedPayload};
use super::simd::depth::{Eight, Sixteen};
use super::simd::pixels::prefetch;
use super::simd::{Level, on_level};
use super::value_table::{self, ValueTable};
use super::wgsl::{Library, add_files};
use crate::error::Result;
use crate::image::PixelType;
use crate::options::EncodeOptions;
use std::ops::Range;
use syntax::{Coded, Entry, Header, Kind, PATCH_HEIGHT, PATCH_WIDTH};

pub(super) struct Dense;

/// `ranks` gives each sample's place in the value table, and is empty if there is none.
fn encode_row(
    level: Level,
    header: &Header,
    ranks: &[u16],
    patch_row: usize,
    rows: &[u8],
) -> Pieces {
    prefetch(rows);
    let scalar = || {
        let mut pieces = Pieces::default();
        pieces.push(|piece| reference::encode_row(header, ranks, patch_row, rows, piece));
        pieces
    };
    match header.pixel_type.bytes_per_sample() {
        1 => {
            on_level!(level, simd => simd::encode_row::<_, Eight>(simd, header, ranks, patch_row, rows), scalar())
        }
        _ => {
            on_level!(level, simd => simd::encode_row::<_, Sixteen>(simd, header, ranks, patch_row, rows), scalar())
        }
    }
}

/// Gives the value table that an image is to have, which is empty unless one pays.
pub(crate) fn choose_table(
    level: Level,
    grid: Grid,
    preview: &mut dyn Preview,
) -> Result<ValueTable> {
    let try_row = |header: &Header, ranks: &[u16], row, pixels: &[u8]| {
        encode_row(level, header, ranks, row, pixels)
    };
    Ok(table_choice::choose(grid, preview, try_row)?.unwrap_or_default())
}

pub(crate) fn encoder(level: Level, grid: Grid, table: ValueTable) -> RowEncoder {
    let mut shared = Pieces::default();
    shared.push(|piece| table.write(piece));
    let header = Header { grid, value_count: table.values.len() };
    let encode_row =
        move |row, pixels: &[u8]| encode_row(level, &header, &table.ranks, row, pixels);
    RowEncoder { shared, encode_row: Box::new(encode_row) }
}

/// Gives the entries of some patches, and the bytes that all of their row's entries take.
fn entries_of(
    payload: &Payload,
    PatchRun { row, columns }: PatchRun,
) -> Option<(Vec<Entry>, usize)> {
    let coded = Coded::new(payload);
    syntax::parse_entries(&coded.header, row, coded.row(row), columns)
}

/// A shader's entry holds the byte at which the stream starts, and then its length above two bits of its kind.
/// Here the stream is counted from byte `origin` of its row.
fn shader_entry(entry: &Entry, origin: usize) -> ShaderEntry {
    [(entry.stream.start - origin) as u32, 4 * entry.stream.len() as u32 + entry.kind as u32]
}

fn define_kinds(library: &mut Library) {
    for (name, kind) in ["FLAT", "RAW", "PREDICTED", "PAINTED"].into_iter().zip(Kind::ALL) {
        library.number(name, kind as u32);
    }
}

impl ImageCodec for Dense {
    fn choose(&self, _: &EncodeOptions, _: PixelType) -> Choices {
        Choices { patch_width: PATCH_WIDTH as u32, patch_height: PATCH_HEIGHT as u32, flags: 0 }
    }

    fn allows_patches(&self, width: u32, height: u32) -> bool {
        (width as usize, height as usize) == (PATCH_WIDTH, PATCH_HEIGHT)
    }

    /// Each patch decides for itself whether green is subtracted.
    fn allowed_flags(&self, _: PixelType) -> u16 {
        0
    }

    fn has_color_transform(&self, pixel_type: PixelType, _: u16) -> bool {
        pixel_type.channels() >= 3
    }

    fn pieces_in(&self, _: &Grid, patch_rows: Range<usize>) -> Range<usize> {
        1 + patch_rows.start..1 + patch_rows.end
    }

    fn parse_shared(&self, payload: &Payload) -> Result<Range<usize>> {
        value_table::parse(payload)
    }

    fn row_bytes(&self, payload: &Payload, patches: PatchRun) -> RowBytes {
        let piece =
            payload.index.bytes_of(self.pieces_in(&payload.grid, patches.row..patches.row + 1));
        if patches.columns.len() < payload.grid.patches_across()
            && let Some((entries, entry_bytes)) = entries_of(payload, patches)
            && let (Some(first), Some(last)) = (entries.first(), entries.last())
        {
            let (start, end) = (first.stream.start / 4 * 4, last.stream.end.next_multiple_of(4));
            return RowBytes {
                entries: piece.start..piece.start + entry_bytes,
                streams: piece.start + start..piece.start + end,
                parsed_entries: Some(
                    entries.into_iter().map(|entry| shader_entry(&entry, start)).collect(),
                ),
            };
        }
        RowBytes { entries: 0..0, streams: piece, parsed_entries: None }
    }

    fn excerpt(
        &self,
        payload: &dyn RangedPayload,
        patches: PatchRun,
        pieces: &mut Pieces,
    ) -> Result<()> {
        excerpt::append_row(payload, patches, pieces)
    }

    fn encoder(
        &self,
        level: Level,
        grid: Grid,
        _: &EncodeOptions,
        preview: Option<&mut dyn Preview>,
    ) -> Result<RowEncoder> {
        let table = preview.map(|preview| choose_table(level, grid, preview)).transpose()?;
        Ok(encoder(level, grid, table.unwrap_or_default()))
    }

    fn decode_reference(
        &self,
        payload: &Payload,
        patches: PatchRun,
        rows: &mut [u8],
    ) -> Result<()> {
        reference::decode_row(&Coded::new(payload), patches.row, patches.columns, rows)
    }

    fn decode(
        &self,
        level: Level,
        payload: &Payload,
        patches: PatchRun,
        rows: &mut [u8],
        stride: usize,
    ) -> Result<()> {
        let (coded, PatchRun { row, columns }) = (&Coded::new(payload), patches);
        let scalar = |rows| decode_by_reference(self, payload, patches, rows, stride);
        match payload.grid.pixel_type.bytes_per_sample() {
            1 => {
                on_level!(level, simd => simd::decode_row::<_, Eight>(simd, coded, row, columns, rows, stride), scalar(rows))
            }
            _ => {
                on_level!(level, simd => simd::decode_row::<_, Sixteen>(simd, coded, row, columns, rows, stride), scalar(rows))
            }
        }
    }

    fn shader_parts(&self, library: &mut Library) {
        add_files!(library, "shaders/", ["bits.wgsl", "canvas.wgsl", "decode.wgsl"]);
        add_files!(library, "shaders/", ["painted.wgsl", "predicted.wgsl"]);
        define_kinds(library);
    }

    fn shader_encoder(&self) -> Option<&dyn ShaderEncoder> {
        Some(self)
    }

    /// It is the bits of a sample that is written out in full.
    fn shader_parameter(&self, payload: &Payload) -> u32 {
        Coded::new(payload).header.sample_bits()
    }

    fn shader_entries(
        &self,
        payload: &Payload,
        patches: PatchRun,
        bytes: &RowBytes,
        at: usize,
        entries: &mut Vec<ShaderEntry>,
    ) {
        let moved = |[start, length_and_kind]: ShaderEntry| [start + at as u32, length_and_kind];
        if let Some(parsed) = &bytes.parsed_entries {
            entries.extend(parsed.iter().copied().map(moved));
        } else if let Some((parsed, _)) = entries_of(payload, patches) {
            entries.extend(parsed.iter().map(|entry| moved(shader_entry(entry, 0))));
        } else {
            // No valid stream is empty, so the shader will report the row's first patch as damaged.
            entries.extend(patches.columns.clone().map(|_| [0, Kind::Flat as u32]));
        }
    }
}
