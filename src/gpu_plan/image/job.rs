//! What the host tells a shader about one rectangle of output, and how many workgroups it takes.

use super::upload::{UploadedBand, UploadedImage};
use crate::codec::dense::syntax as dense;
use crate::codec::wgsl::shared_struct;
use crate::layout::{Area, VisibleArea};

// `src/shaders/common.wgsl` explains lanes and strips.
pub(super) const LANE_COLUMNS: u32 = 16;
pub(super) const STRIP_LANES: u32 = 16;
/// A wave on AMD has 64 lanes, so fewer would leave part of it idle.
pub(super) const WORKGROUP_LANES: u32 = 64;

/// A dispatch's plan starts with the number of its jobs, and has the batch's token at this word.
pub(super) const TOKEN_AT: u32 = 1;
/// The jobs start at this word of the plan, and their tables follow them.
pub(super) const JOBS_AT: u32 = 2;
pub(super) const JOB_WORDS: u32 = size_of::<DecodeJob>() as u32 / 4;

const STRIP_COLUMNS: u32 = STRIP_LANES * LANE_COLUMNS;
const WORKGROUP_STRIPS: u32 = WORKGROUP_LANES / STRIP_LANES;

shared_struct! {
    /// Names a rectangle of patches to decode, which is its *window*, and says where its visible pixels go.
    struct DecodeJob {
        /// This is the first of the dispatch's workgroups that works on the job.
        first_workgroup,
        /// The first patch's two index words lie at this word of `coded`. Rows of that index are
        /// `index_stride` patches apart.
        index_at,
        index_stride,
        /// The sizes of the window and of a patch are in pixels.
        width,
        height,
        patch_width,
        patch_height,
        /// The window's first patch has this number in the image, which is `patches_across` patches wide.
        first_patch,
        patches_across,
        /// This is the value of `ImageCodec::shader_parameter`, whose meaning is the codec's.
        codec_parameter,
        /// The words of `ImageCodec::shader_constants` start at this word of `plan`.
        constants_at,
        /// This is the image's number in the batch, which selects its two words of `status`.
        status_at,
        /// These four give the part of the window that is shown, in pixels.
        skip_left,
        skip_top,
        columns,
        rows,
        /// It is 1 if that part is mirrored.
        flip,
        /// These three give the part's place in a buffer, in bytes.
        output_at,
        row_stride,
        plane_stride,
        /// It has a bit for each plane that the job writes.
        planes,
        /// These three give the part's place in a texture.
        texel_x,
        texel_y,
        layer,
        /// The first channel's table starts at this word of `plan`. Tables are `table_stride` words apart, and
        /// `last_entry` is the last index of each.
        tables_at,
        table_stride,
        last_entry,
    }
}

impl DecodeJob {
    /// Fills in the fields that say what to decode. The visible area must lie within the band.
    pub fn decoding(
        image: &UploadedImage,
        band: &UploadedBand,
        visible: &VisibleArea,
        status_at: u32,
    ) -> Self {
        let header = &image.header;
        let window = visible.window(header);
        let columns = header.pixel_columns(&window.columns);
        let top = window.rows.start as u32 * header.patch_height;
        let index_stride = band.window.columns.len();
        let first_entry = (window.rows.start - band.window.rows.start) * index_stride
            + (window.columns.start - band.window.columns.start);
        Self {
            index_at: band.index_at + 2 * first_entry as u32,
            index_stride: index_stride as u32,
            width: columns.len() as u32,
            height: header.height.min(window.rows.end as u32 * header.patch_height) - top,
            patch_width: header.patch_width,
            patch_height: header.patch_height,
            first_patch: header.patches_at(window.rows.start, &window.columns).start as u32,
            patches_across: header.patches_across() as u32,
            codec_parameter: image.shader_parameter,
            status_at,
            skip_left: visible.source.columns.start - columns.start as u32,
            skip_top: visible.source.rows.start - top,
            columns: visible.source.columns.len() as u32,
            rows: visible.source.rows.len() as u32,
            flip: visible.flip.into(),
            ..Self::default()
        }
    }

    /// Fills in the same fields for padding, which is cut into patches only to share it among workgroups.
    pub fn filling(area: &Area, status_at: u32) -> Self {
        let (width, height) = (area.columns.len() as u32, area.rows.len() as u32);
        Self {
            width,
            height,
            patch_width: dense::PATCH_WIDTH as u32,
            patch_height: dense::PATCH_HEIGHT as u32,
            status_at,
            columns: width,
            rows: height,
            ..Self::default()
        }
    }

    pub fn workgroups(&self) -> u32 {
        let strips = self.width.div_ceil(STRIP_COLUMNS) * self.height.div_ceil(self.patch_height);
        strips.div_ceil(WORKGROUP_STRIPS)
    }

    /// Gives how many rows of patches fit in this many workgroups, but at least one.
    pub fn patch_rows_for(&self, workgroups: u32) -> u32 {
        (workgroups * WORKGROUP_STRIPS / self.width.div_ceil(STRIP_COLUMNS)).max(1)
    }
}
