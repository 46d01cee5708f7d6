//! The host's share of encoding `dense` on a GPU, which `shaders/encode/encode.wgsl` describes.

use super::syntax::{
    FIRST_CODE, GROUP, Kind, LOWEST_WEIGHTS, PATCH_HEIGHT, PATCH_WIDTH, ROUNDING, RowWriter,
    WEIGHT_BITS,
};
use super::{Dense, painted, tuning};
use crate::bytes::word_at;
use crate::codec::grid::Grid;
use crate::codec::interface::{ShaderEncoder, SharedParts};
use crate::codec::payload::Pieces;
use crate::codec::wgsl::{Library, add_files};
use crate::error::Result;
use crate::options::EncodeOptions;

impl ShaderEncoder for Dense {
    fn shader_parts(&self, library: &mut Library) {
        add_files!(library, "shaders/encode/", ["encode.wgsl", "fit.wgsl", "patch.wgsl"]);
        add_files!(library, "shaders/encode/", ["rice.wgsl", "stream.wgsl", "strokes.wgsl"]);
        super::define_kinds(library);
        let [a, b, c, d] = LOWEST_WEIGHTS;
        library.define(
            "LOWEST_WEIGHTS",
            format!("const LOWEST_WEIGHTS = vec4({a}, {b}, {c}, {d});\n"),
        );
        for (name, value) in [
            ("PATCH_WIDTH", PATCH_WIDTH as u32),
            ("PATCH_HEIGHT", PATCH_HEIGHT as u32),
            ("GROUP", GROUP as u32),
            ("FIRST_CODE", FIRST_CODE),
            ("ROUNDING", ROUNDING as u32),
            ("FEW_STROKES", tuning::FEW_STROKES as u32),
            ("GRAY_STROKE_BITS", tuning::STROKE_BITS[0] as u32),
            ("COLOR_STROKE_BITS", tuning::STROKE_BITS[1] as u32),
            ("LARGEST_TERM", tuning::LARGEST_TERM as u32),
            ("MOMENT_BITS", tuning::MOMENT_BITS),
            ("FACTOR_BITS", tuning::FACTOR_BITS),
            ("WEIGHT_BITS", WEIGHT_BITS),
            ("ORDER_BITS", painted::ORDER_BITS),
            ("CODE_SCALE_LOW", tuning::CODE_SCALES[0]),
            ("CODE_SCALE_HIGH", tuning::CODE_SCALES[1]),
        ] {
            library.number(name, value);
        }
    }

    fn longest_patch(&self, grid: &Grid) -> usize {
        4 + PATCH_WIDTH * PATCH_HEIGHT * grid.pixel_type.bytes_per_pixel()
    }

    /// The value table is empty, because choosing one would take another pass over the image.
    fn shared(&self, _: &EncodeOptions, _: &Grid) -> Result<SharedParts> {
        let mut shared = SharedParts::default();
        shared.pieces.push(|_| ());
        Ok(shared)
    }

    fn write_row(&self, patches: &[&[u8]], pieces: &mut Pieces) {
        let mut writer = RowWriter::with_capacity(patches.iter().map(|patch| patch.len()).sum());
        for patch in patches {
            let head = word_at(patch, 0) as usize;
            writer.push(Kind::ALL[head % 4], &patch[4..][..head / 4]);
        }
        pieces.push(|piece| writer.finish(piece));
    }
}
