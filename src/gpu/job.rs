//! What the host tells a shader about one rectangle of output, and how many workgroups it takes.

use super::upload::{Band, Uploaded};
use crate::codec::dense::syntax as dense;
use crate::layout::{Area, Cut};

/// Twins of the constants in `shaders/common.wgsl`.
pub(super) const LANE_COLUMNS: u32 = 16;
pub(super) const STRIP_LANES: u32 = 16;
pub(super) const WORKGROUP_LANES: u32 = 32;
pub(super) const JOBS_AT: u32 = 2;
pub(super) const JOB_WORDS: u32 = size_of::<Job>() as u32 / 4;

const STRIP_COLUMNS: u32 = STRIP_LANES * LANE_COLUMNS;
const WORKGROUP_STRIPS: u32 = WORKGROUP_LANES / STRIP_LANES;

/// Twin of `Job` in `shaders/common.wgsl`, which describes the fields.
#[repr(C)]
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Job {
    pub first_workgroup: u32,
    pub index_at: u32,
    pub index_stride: u32,
    pub width: u32,
    pub height: u32,
    pub patch_width: u32,
    pub patch_height: u32,
    pub first_patch: u32,
    pub patches_across: u32,
    pub subtract_green: u32,
    pub sample_bits: u32,
    pub status_at: u32,
    pub skip_left: u32,
    pub skip_top: u32,
    pub columns: u32,
    pub rows: u32,
    pub flip: u32,
    pub output_at: u32,
    pub row_stride: u32,
    pub plane_stride: u32,
    pub planes: u32,
    pub texel_x: u32,
    pub texel_y: u32,
    pub layer: u32,
    pub tables_at: u32,
    pub table_stride: u32,
    pub last_entry: u32,
}

impl Job {
    /// The fields that say what to decode. The cut lies within the band.
    pub fn decoding(image: &Uploaded, band: &Band, cut: &Cut, status_at: u32) -> Self {
        let header = &image.header;
        let window = cut.window(header);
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
            subtract_green: image.shader_parameter,
            sample_bits: image.shader_parameter,
            status_at,
            skip_left: cut.source.columns.start - columns.start as u32,
            skip_top: cut.source.rows.start - top,
            columns: cut.source.columns.len() as u32,
            rows: cut.source.rows.len() as u32,
            flip: cut.flip.into(),
            ..Self::default()
        }
    }

    /// The same fields for padding, which is cut into patches only to share it among workgroups.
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

    /// The rows of patches that take at most so many workgroups; at least one.
    pub fn patch_rows_for(&self, workgroups: u32) -> u32 {
        (workgroups * WORKGROUP_STRIPS / self.width.div_ceil(STRIP_COLUMNS)).max(1)
    }
}
