//! What the container and the backends ask of an image codec.

use super::grid::Grid;
use super::payload::{Payload, Pieces, RangedPayload};
use super::simd::Level;
use super::wgsl::Library;
use crate::error::Result;
use crate::image::PixelType;
use crate::memory::zeroed_bytes;
use crate::options::EncodeOptions;
use std::ops::Range;
use std::sync::Arc;

/// The header's fields that a codec chooses.
pub(crate) struct Choices {
    pub patch_width: u32,
    pub patch_height: u32,
    pub flags: u16,
}

/// Some neighbouring patches of one row of patches.
#[derive(Clone, Copy)]
pub(crate) struct PatchRun<'a> {
    pub row: usize,
    pub columns: &'a Range<usize>,
}

/// The two words with which a shader finds a patch's stream. Their meaning is the codec's.
pub(crate) type ShaderEntry = [u32; 2];

/// The bytes of the payload that a run of patches depends on.
pub(crate) struct RowBytes {
    /// These say where the streams lie. The range is empty if the index does, or if it is within `streams`.
    pub entries: Range<usize>,
    /// These are whole words, and hold the patches' streams.
    pub streams: Range<usize>,
    /// A codec that had to read the entries to find the streams may keep them here, to read them only once.
    pub parsed_entries: Option<Vec<ShaderEntry>>,
}

impl RowBytes {
    /// Gives the words at which each of these pieces starts and ends, once `streams` is at byte `at` of a buffer.
    pub fn word_bounds(
        &self,
        payload: &Payload,
        pieces: Range<usize>,
        at: usize,
    ) -> impl Iterator<Item = ShaderEntry> {
        pieces.map(move |number| {
            let piece = payload.index.bytes_of(number..number + 1);
            [piece.start, piece.end].map(|byte| ((byte - self.streams.start + at) / 4) as u32)
        })
    }
}

/// Words about a whole image that a shader reads. Their meaning is the codec's.
pub(crate) struct ShaderConstants {
    pub words: Arc<[u32]>,
    /// The shader is compiled with this as `VARIANT`. It counts from 1.
    pub variant: u32,
}

/// What a mode's decoder asks of the plan and of the shared shaders.
#[derive(Clone, Copy)]
pub(crate) struct ShaderNeeds {
    /// A pass decodes this many times fewer bytes, so that a slow kernel ends before a driver's watchdog stops it.
    /// Where there are variants, it is multiplied by the variant's number.
    pub slowdown: u64,
    /// It is set if the decoder leaves only 4624 bytes of workgroup memory for staging its output.
    pub shares_workgroup_memory: bool,
}

impl Default for ShaderNeeds {
    fn default() -> Self {
        Self { slowdown: 1, shares_workgroup_memory: false }
    }
}

/// Encodes the row of patches that has this number and these pixels.
pub(crate) type EncodeRow = Box<dyn Fn(usize, &[u8]) -> Pieces + Sync>;

/// Encodes one image, with its rows of patches in any order and on any threads.
pub(crate) struct RowEncoder {
    /// The pieces that come before the first row.
    pub shared: Pieces,
    pub encode_row: EncodeRow,
}

/// Lets an encoder look through an image before it codes it.
pub(crate) trait Preview {
    /// Shows the image from top to bottom, some whole rows of patches at a time, for as long as `look` gives
    /// `true`. `look` gets the numbers of those rows and their pixels.
    fn show(
        &mut self,
        grid: &Grid,
        look: &mut dyn FnMut(Range<usize>, &[u8]) -> bool,
    ) -> Result<()>;
}

impl Preview for &[u8] {
    fn show(
        &mut self,
        grid: &Grid,
        look: &mut dyn FnMut(Range<usize>, &[u8]) -> bool,
    ) -> Result<()> {
        look(0..grid.patch_rows(), self);
        Ok(())
    }
}

/// A mode of the `.l3` container. Each lives in a folder of its own, beside this file.
pub(crate) trait ImageCodec: Sync {
    /// Picks the patch size and the flags for a new image.
    fn choose(&self, options: &EncodeOptions, pixel_type: PixelType) -> Choices;

    /// Whether the mode has patches of this size. The shared shaders need a width of 16, 32, 64 or 128, and the
    /// header holds a height of at most 255.
    fn allows_patches(&self, width: u32, height: u32) -> bool;

    /// The flags that an image of this type may have. A new flag also goes into `payload::KNOWN_FLAGS`.
    fn allowed_flags(&self, pixel_type: PixelType) -> u16;

    /// Whether red and blue may be coded as differences from green.
    fn has_color_transform(&self, pixel_type: PixelType, flags: u16) -> bool;

    /// The pieces that hold these rows of patches. Every patch depends on the pieces before those of row 0.
    fn pieces_in(&self, grid: &Grid, patch_rows: Range<usize>) -> Range<usize>;

    /// Checks the pieces that every patch depends on, and gives the bytes of the value table among them. The
    /// range is empty if there is no table.
    fn parse_shared(&self, payload: &Payload) -> Result<Range<usize>>;

    /// Finds the bytes that must be verified and uploaded for some patches. It may read bytes that are not
    /// yet verified; if those are damaged, they lie within the result and fail their checksum.
    fn row_bytes(&self, payload: &Payload, patches: PatchRun) -> RowBytes;

    /// Reads some patches, and appends the pieces that they would be in an image which had only their columns.
    fn excerpt(
        &self,
        payload: &dyn RangedPayload,
        patches: PatchRun,
        pieces: &mut Pieces,
    ) -> Result<()>;

    /// Prepares to encode an image. Every level gives the same bytes, and `Level::Scalar` is the reference.
    fn encoder(
        &self,
        level: Level,
        grid: Grid,
        options: &EncodeOptions,
        preview: Option<&mut dyn Preview>,
    ) -> Result<RowEncoder>;

    /// Decodes with the reference into `rows`, the whole rows of pixels that the patches lie in.
    fn decode_reference(&self, payload: &Payload, patches: PatchRun, rows: &mut [u8])
    -> Result<()>;

    /// Decodes into `rows`, which start at the first patch's left edge and lie `stride` bytes apart.
    fn decode(
        &self,
        level: Level,
        payload: &Payload,
        patches: PatchRun,
        rows: &mut [u8],
        stride: usize,
    ) -> Result<()>;

    /// Adds the mode's WGSL files and constants to those of `src/shaders/`. The file `decode.wgsl` must be
    /// among them, with the entry point `main`.
    fn shader_parts(&self, library: &mut Library);

    fn shader_needs(&self) -> ShaderNeeds {
        ShaderNeeds::default()
    }

    /// Gives the mode's encoder for the GPU, if it has one.
    fn shader_encoder(&self) -> Option<&dyn ShaderEncoder>;

    /// A number about the whole image that the shader needs. Its meaning is the codec's.
    fn shader_parameter(&self, payload: &Payload) -> u32;

    /// Gives what the shader needs beside that number, if the mode has variants.
    fn shader_constants(&self, _: &Payload) -> Option<ShaderConstants> {
        None
    }

    /// Appends an entry for each patch, given that `bytes.streams` is uploaded to byte `at` of a buffer.
    fn shader_entries(
        &self,
        payload: &Payload,
        patches: PatchRun,
        bytes: &RowBytes,
        at: usize,
        entries: &mut Vec<ShaderEntry>,
    );
}

/// What all patches of a frame share when a GPU encodes it.
#[derive(Default)]
pub(crate) struct SharedParts {
    /// These come before the first row.
    pub pieces: Pieces,
    pub constants: Option<ShaderConstants>,
}

/// Encodes a mode on the GPU. A shader *packs* each patch into whole words, and the host makes pieces of those.
pub(crate) trait ShaderEncoder: Sync {
    /// Adds the mode's WGSL files and constants to those of `src/shaders/encoder/`. The file `encode.wgsl` must be
    /// among them, with the entry point `pack`.
    fn shader_parts(&self, library: &mut Library);

    /// The most bytes that a packed patch takes.
    fn longest_patch(&self, grid: &Grid) -> usize;

    fn shared(&self, options: &EncodeOptions, grid: &Grid) -> Result<SharedParts>;

    /// Appends the pieces of a row of packed patches. They take no more bytes than those patches do.
    fn write_row(&self, patches: &[&[u8]], pieces: &mut Pieces);
}

/// Does what [`ImageCodec::decode`] must at `Level::Scalar`, by way of the codec's reference.
pub(super) fn decode_by_reference(
    codec: &impl ImageCodec,
    payload: &Payload,
    patches: PatchRun,
    rows: &mut [u8],
    stride: usize,
) -> Result<()> {
    let grid = &payload.grid;
    let mut whole_rows = zeroed_bytes(grid.bytes_in(patches.row..patches.row + 1).len())?;
    codec.decode_reference(payload, patches, &mut whole_rows)?;
    let (columns, size) = (grid.pixel_columns(patches.columns), grid.pixel_type.bytes_per_pixel());
    let wanted = columns.start * size..columns.end * size;
    for (row, whole) in rows.chunks_mut(stride).zip(whole_rows.chunks(grid.row_bytes())) {
        row[..wanted.len()].copy_from_slice(&whole[wanted.clone()]);
    }
    Ok(())
}
