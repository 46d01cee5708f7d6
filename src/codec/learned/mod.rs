//! `learned` mode: a small network, which the file carries, predicts each sample's distribution for an rANS coder. Piece 0
//! of the payload is the value table, piece 1 is the network, and each later piece is a patch.

mod context;
pub(crate) mod fit;
mod mixture;
mod network;
mod on_gpu;
mod reference;
pub(crate) mod reuse;
mod simd;
mod stream;

pub(crate) use context::SIDE;
pub(crate) use network::{Network, SIZES, Shape};
pub use reuse::Fit;

use super::bits::Damaged;
use super::grid::Grid;
use super::interface::{
    Choices, ImageCodec, PatchRun, Preview, RowBytes, RowEncoder, ShaderConstants, ShaderEncoder,
    ShaderEntry, ShaderNeeds, decode_by_reference,
};
use super::patch::Patch;
use super::payload::{Payload, Pieces, RangedPayload, look_up};
use super::simd::{Level, on_level};
use super::value_table::{self, ValueTable};
use super::wgsl::{Library, add_files};
use crate::error::{Error, Result};
use crate::image::PixelType;
use crate::options::EncodeOptions;
use context::{Pixel, Samples, stored_channel};
use std::ops::Range;
use std::sync::Arc;

const NETWORK_PIECE: usize = 1;
const FIRST_PATCH: usize = 2;

pub(super) struct Learned;

/// Rows of an image, whose samples are to be coded as their ranks in a value table.
pub(crate) struct RankedPixels<'a> {
    pub grid: Grid,
    pub rows: &'a [u8],
    /// It is empty if samples stand for themselves.
    pub ranks: &'a [u16],
}

impl RankedPixels<'_> {
    pub fn count(&self) -> u64 {
        (self.rows.len() / self.grid.pixel_type.bytes_per_pixel()) as u64
    }

    fn rank(&self, sample: u16) -> u16 {
        *self.ranks.get(usize::from(sample)).unwrap_or(&sample)
    }

    #[inline(always)]
    fn get(&self, x: usize, y: usize) -> Pixel {
        let size = self.grid.pixel_type.bytes_per_pixel();
        let (bytes, rest) =
            (&self.rows[(y * self.grid.width as usize + x) * size..], 64 - 8 * size);
        let word = match bytes.first_chunk() {
            Some(eight) => u64::from_le_bytes(*eight) << rest >> rest,
            None => bytes[..size].iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        let bits = self.grid.pixel_type.coded_bits() as usize;
        let mut pixel =
            [0, 1, 2, 3].map(|channel| (word >> (channel * bits)) as i32 & ((1 << bits) - 1));
        if !self.ranks.is_empty() {
            let samples = pixel[..self.grid.channels()].iter_mut();
            samples.for_each(|sample| *sample = self.rank(*sample as u16).into());
        }
        pixel.swap(0, stored_channel(0, self.grid.channels()));
        pixel
    }
}

impl Network {
    fn samples(&self, grid: &Grid) -> Samples {
        let (channels, bits) = (grid.channels(), grid.pixel_type.coded_bits());
        Samples { channels, bits, subtracts_green: self.subtracts_green }
    }

    fn of(payload: &Payload) -> Result<Self> {
        Self::parse(payload.piece(NETWORK_PIECE), payload.grid.channels())
            .map_err(|Damaged| Error::corrupt("the image's network is damaged"))
    }

    /// Gives the pieces that come before the first patch.
    fn shared_pieces(&self, table: &ValueTable) -> Pieces {
        let mut pieces = Pieces::default();
        pieces.push(|piece| table.write(piece));
        pieces.push(|piece| self.write(piece));
        pieces
    }

    /// Prepares to encode an image of 8 or 16 bits with this network.
    pub fn encoder(self: Arc<Self>, level: Level, grid: Grid, table: ValueTable) -> RowEncoder {
        let shared = self.shared_pieces(&table);
        let matrices = simd::Matrices::new(&self, self.samples(&grid));
        let encode_row = move |row, rows: &[u8]| {
            let pixels = RankedPixels { grid, rows, ranks: &table.ranks };
            let rects: Vec<_> =
                grid.patches_in(row..row + 1).map(|patch| grid.patch_rect(patch)).collect();
            let scalar = || {
                let mut pieces = Pieces::default();
                for &rect in &rects {
                    let mut patch = Patch::load(&grid, rect, rect.width, rows);
                    patch.map_samples(|sample| pixels.rank(sample as u16).into());
                    pieces.push(|piece| reference::encode(&self, &grid, rect, &patch, piece));
                }
                pieces
            };
            on_level!(level, simd => simd::encode_row(simd, &matrices, &pixels, &rects), scalar())
        };
        RowEncoder { shared, encode_row: Box::new(encode_row) }
    }
}

/// Gives the pieces of some patches.
fn pieces_of(grid: &Grid, PatchRun { row, columns }: PatchRun) -> Range<usize> {
    let patches = grid.patches_at(row, columns);
    FIRST_PATCH + patches.start..FIRST_PATCH + patches.end
}

impl ImageCodec for Learned {
    fn choose(&self, _: &EncodeOptions, _: PixelType) -> Choices {
        Choices { patch_width: SIDE as u32, patch_height: SIDE as u32, flags: 0 }
    }

    fn allows_patches(&self, width: u32, height: u32) -> bool {
        [width, height] == [SIDE as u32; 2]
    }

    /// The network says whether green is subtracted.
    fn allowed_flags(&self, _: PixelType) -> u16 {
        0
    }

    fn has_color_transform(&self, pixel_type: PixelType, _: u16) -> bool {
        pixel_type.channels() >= 3
    }

    fn pieces_in(&self, grid: &Grid, patch_rows: Range<usize>) -> Range<usize> {
        let patches = grid.patches_in(patch_rows);
        FIRST_PATCH + patches.start..FIRST_PATCH + patches.end
    }

    fn parse_shared(&self, payload: &Payload) -> Result<Range<usize>> {
        if payload.grid.pixel_type.depth() < 8 {
            return Err(Error::corrupt("learned mode has no samples of fewer than 8 bits"));
        }
        Network::of(payload)?;
        value_table::parse(payload)
    }

    fn row_bytes(&self, payload: &Payload, patches: PatchRun) -> RowBytes {
        let streams = payload.index.bytes_of(pieces_of(&payload.grid, patches));
        RowBytes { entries: 0..0, streams, parsed_entries: None }
    }

    fn excerpt(
        &self,
        payload: &dyn RangedPayload,
        patches: PatchRun,
        pieces: &mut Pieces,
    ) -> Result<()> {
        payload.copy_pieces(pieces_of(&payload.grid(), patches), pieces)
    }

    /// It needs options that bring a network. Fitting one, and choosing between it and `dense`, is up to
    /// `encoder::learned`.
    fn encoder(
        &self,
        level: Level,
        grid: Grid,
        options: &EncodeOptions,
        _: Option<&mut dyn Preview>,
    ) -> Result<RowEncoder> {
        Ok(options.given_network(grid.pixel_type)?.encoder(level, grid, ValueTable::default()))
    }

    fn decode_reference(
        &self,
        payload: &Payload,
        patches: PatchRun,
        rows: &mut [u8],
    ) -> Result<()> {
        let (grid, network) = (&payload.grid, Network::of(payload)?);
        for number in grid.patches_at(patches.row, patches.columns) {
            let rect = grid.patch_rect(number);
            let mut patch =
                reference::decode(&network, grid, rect, payload.piece(FIRST_PATCH + number))
                    .map_err(|Damaged| Error::damaged_patch(number))?;
            if !payload.values.is_empty() {
                patch.map_samples(|rank| look_up(payload.values, rank as u16).into());
            }
            patch.store(grid, rect, rows);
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
        let network = Network::of(payload)?;
        let matrices = &simd::Matrices::new(&network, network.samples(&payload.grid));
        let scalar = |rows| decode_by_reference(self, payload, patches, rows, stride);
        on_level!(level, simd => simd::decode_row(simd, matrices, payload, patches, rows, stride), scalar(rows))
    }

    fn shader_parts(&self, library: &mut Library) {
        add_files!(library, "shaders/", ["decode.wgsl", "history.wgsl", "strip.wgsl"]);
        on_gpu::add_shared_parts(library);
    }

    /// A pass then takes about 10 ms on an H200. A shorter one would leave most of such a GPU idle.
    fn shader_needs(&self) -> ShaderNeeds {
        ShaderNeeds { slowdown: 4, shares_workgroup_memory: true }
    }

    fn shader_encoder(&self) -> Option<&dyn ShaderEncoder> {
        Some(self)
    }

    fn shader_parameter(&self, _: &Payload) -> u32 {
        0
    }

    fn shader_constants(&self, payload: &Payload) -> Option<ShaderConstants> {
        Some(on_gpu::constants_of(&Network::of(payload).expect("`parse_shared` has checked it")))
    }

    /// An entry holds the words of the buffer at which the patch's piece starts and ends.
    fn shader_entries(
        &self,
        payload: &Payload,
        patches: PatchRun,
        bytes: &RowBytes,
        at: usize,
        entries: &mut Vec<ShaderEntry>,
    ) {
        entries.extend(bytes.word_bounds(payload, pieces_of(&payload.grid, patches), at));
    }
}
