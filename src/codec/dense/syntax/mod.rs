//! What every `dense` coder must agree on. docs/format.md has the specification.

mod color;
mod entries;
mod header;
mod predicted;

pub(crate) use color::{Canvas, Color, ColorRow, Opening, plane_order, put_color, take_color};
pub(crate) use entries::{Entry, Kind, RowWriter, parse_entries, parse_leading_entries, raw_bytes};
pub(crate) use header::{Coded, Header, PATCH_HEIGHT, PATCH_WIDTH};
pub(crate) use predicted::{
    FIRST_CODE, GROUP, Head, LOWEST_WEIGHTS, Predictor, ROUNDING, WEIGHT_BITS, meaning,
};
