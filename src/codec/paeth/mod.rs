//! `paeth` mode, the method of the L3 paper: a custom Paeth filter, then base-delta packing of each row of
//! each channel. Each patch is one piece of the payload.

mod reference;
mod simd;
pub(crate) mod syntax;

use super::bits::Damaged;
use super::grid::Grid;
use super::interface::{
    Choices, ImageCodec, PatchRun, Preview, RowBytes, RowEncoder, ShaderEncoder, ShaderEntry,
    SharedParts, decode_by_reference,
};
use super::payload::{FLAG_SUBTRACT_GREEN, Payload, Pieces, RangedPayload};
use super::simd::depth::{Eight, Sixteen};
use super::simd::pixels::prefetch;
use super::simd::{Level, on_level};
use super::wgsl::{Library, add_files};
use crate::error::{Error, Result};
use crate::image::PixelType;
use crate::options::EncodeOptions;
use std::ops::Range;
use syntax::Header;

pub(super) struct Paeth;

fn encode_row(level: Level, header: &Header, patch_row: usize, rows: &[u8]) -> Pieces {
    prefetch(rows);
    let scalar = || {
        let mut pieces = Pieces::default();
        for number in header.patches_in(patch_row..patch_row + 1) {
            pieces.push(|piece| reference::encode(header, header.patch_rect(number), rows, piece));
        }
        pieces
    };
    match header.pixel_type.bytes_per_sample() {
        1 => {
            on_level!(level, simd => simd::encode_row::<_, Eight>(simd, header, patch_row, rows), scalar())
        }
        _ => {
            on_level!(level, simd => simd::encode_row::<_, Sixteen>(simd, header, patch_row, rows), scalar())
        }
    }
}

impl ImageCodec for Paeth {
    fn choose(&self, options: &EncodeOptions, pixel_type: PixelType) -> Choices {
        let flags = if options.color_transform { self.allowed_flags(pixel_type) } else { 0 };
        Choices { patch_width: options.patch_size, patch_height: options.patch_size, flags }
    }

    fn allows_patches(&self, width: u32, height: u32) -> bool {
        width == height && matches!(width, 32 | 64 | 128)
    }

    fn allowed_flags(&self, pixel_type: PixelType) -> u16 {
        if pixel_type.channels() >= 3 { FLAG_SUBTRACT_GREEN } else { 0 }
    }

    fn has_color_transform(&self, _: PixelType, flags: u16) -> bool {
        flags & FLAG_SUBTRACT_GREEN != 0
    }

    fn pieces_in(&self, grid: &Grid, patch_rows: Range<usize>) -> Range<usize> {
        grid.patches_in(patch_rows)
    }

    fn parse_shared(&self, _: &Payload) -> Result<Range<usize>> {
        Ok(0..0)
    }

    fn row_bytes(&self, payload: &Payload, PatchRun { row, columns }: PatchRun) -> RowBytes {
        let streams = payload.index.bytes_of(payload.grid.patches_at(row, columns));
        RowBytes { entries: 0..0, streams, parsed_entries: None }
    }

    fn excerpt(
        &self,
        payload: &dyn RangedPayload,
        PatchRun { row, columns }: PatchRun,
        pieces: &mut Pieces,
    ) -> Result<()> {
        payload.copy_pieces(payload.grid().patches_at(row, columns), pieces)
    }

    fn encoder(
        &self,
        level: Level,
        grid: Grid,
        options: &EncodeOptions,
        _: Option<&mut dyn Preview>,
    ) -> Result<RowEncoder> {
        let header = Header::new(grid, self.choose(options, grid.pixel_type).flags);
        let encode_row = move |row, pixels: &[u8]| encode_row(level, &header, row, pixels);
        Ok(RowEncoder { shared: Pieces::default(), encode_row: Box::new(encode_row) })
    }

    fn decode_reference(
        &self,
        payload: &Payload,
        patches: PatchRun,
        rows: &mut [u8],
    ) -> Result<()> {
        let header = &Header::new(payload.grid, payload.flags);
        for number in header.patches_at(patches.row, patches.columns) {
            let rect = header.patch_rect(number);
            let patch = reference::decode(header, rect, payload.piece(number));
            patch.map_err(|Damaged| Error::damaged_patch(number))?.store(header, rect, rows);
        }
        Ok(())
    }

    fn decode(
        &self,
        level: Level,
        payload: &Payload,
        patches: PatchRun,
        rows: &mut [u8],
        stride: usize,
    ) -> Result<()> {
        let PatchRun { row, columns } = patches;
        let scalar = |rows| decode_by_reference(self, payload, patches, rows, stride);
        match payload.grid.pixel_type.bytes_per_sample() {
            1 => {
                on_level!(level, simd => simd::decode_row::<_, Eight>(simd, payload, row, columns, rows, stride), scalar(rows))
            }
            _ => {
                on_level!(level, simd => simd::decode_row::<_, Sixteen>(simd, payload, row, columns, rows, stride), scalar(rows))
            }
        }
    }

    fn shader_parts(&self, library: &mut Library) {
        add_files!(library, "shaders/", ["format.wgsl", "decode.wgsl", "encode.wgsl"]);
        library.number("BLOCK_ROWS", syntax::BLOCK_ROWS as u32);
        library.number("RUN", syntax::RUN as u32);
    }

    fn shader_encoder(&self) -> Option<&dyn ShaderEncoder> {
        Some(self)
    }

    /// It is 1 if green is to be added back to red and blue.
    fn shader_parameter(&self, payload: &Payload) -> u32 {
        Header::new(payload.grid, payload.flags).subtract_green.into()
    }

    /// An entry holds the words of the buffer at which the patch's stream starts and ends.
    fn shader_entries(
        &self,
        payload: &Payload,
        patches: PatchRun,
        bytes: &RowBytes,
        at: usize,
        entries: &mut Vec<ShaderEntry>,
    ) {
        let pieces = payload.grid.patches_at(patches.row, patches.columns);
        entries.extend(bytes.word_bounds(payload, pieces, at));
    }
}

/// A packed patch is the patch's piece as it is.
impl ShaderEncoder for Paeth {
    fn shader_parts(&self, library: &mut Library) {
        ImageCodec::shader_parts(self, library);
    }

    fn longest_patch(&self, grid: &Grid) -> usize {
        Header::new(*grid, 0).longest_patch()
    }

    fn shared(&self, _: &EncodeOptions, _: &Grid) -> Result<SharedParts> {
        Ok(SharedParts::default())
    }

    fn write_row(&self, patches: &[&[u8]], pieces: &mut Pieces) {
        for patch in patches {
            pieces.push(|piece| piece.extend_from_slice(patch));
        }
    }
}
