//! What the host tells a shader about one band, and how many workgroups the band takes.

use crate::format::Header;

/// Twins of the constants in `shaders/common.wgsl`.
pub(super) const LANE_COLUMNS: u32 = 16;
pub(super) const STRIP_LANES: u32 = 16;
pub(super) const WORKGROUP_LANES: u32 = 32;

/// Twin of `Job` in `shaders/common.wgsl`, which describes the fields.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Job {
    pub first_workgroup: u32,
    pub index_at: u32,
    pub payload_at: u32,
    pub pixels_at: u32,
    pub width: u32,
    pub height: u32,
    pub patch_width: u32,
    pub patch_height: u32,
    pub first_patch: u32,
    pub subtract_green: u32,
    pub max_sample: u32,
    pub sample_bits: u32,
    pub values_at: u32,
    pub value_count: u32,
    pub status_at: u32,
}

pub(super) fn workgroups_for(header: &Header, patch_rows: usize) -> u32 {
    let strips = header.width.div_ceil(STRIP_LANES * LANE_COLUMNS) * patch_rows as u32;
    strips.div_ceil(WORKGROUP_LANES / STRIP_LANES)
}
