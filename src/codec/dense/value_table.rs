//! Decides whether a `dense` image is coded as ranks in a table of the values that it uses. That pays for
//! scaled or quantised data, where most values never occur.

use super::syntax::Header;
use crate::codec::grid::Grid;
use crate::codec::payload::Pieces;
use rayon::prelude::*;

#[derive(Default)]
pub(crate) struct ValueTable {
    /// They ascend, and the last is repeated if that fills a word.
    pub values: Vec<u16>,
    /// This gives each possible sample's place in `values`.
    pub ranks: Vec<u16>,
}

/// Lists the values that occur. It gives up once there are too many for a table to help.
fn used_values(grid: &Grid, pixels: &[u8]) -> Option<Vec<u16>> {
    let mut is_used = [false; 1 << 16];
    let possible = 1 << grid.pixel_type.depth();
    for bytes in pixels.chunks(1 << 16) {
        if grid.pixel_type.depth() == 16 {
            let samples = bytes.as_chunks().0.iter().map(|sample| u16::from_le_bytes(*sample));
            for sample in samples {
                is_used[usize::from(sample)] = true;
            }
        } else {
            for &sample in bytes {
                is_used[usize::from(sample)] = true;
            }
        }
        let count: u32 = is_used[..possible].iter().map(|&is_used| u32::from(is_used)).sum();
        if count as usize > possible * 7 / 8 {
            return None;
        }
    }
    Some((0..possible).filter(|&value| is_used[value]).map(|value| value as u16).collect())
}

/// Tries a table on some rows of patches, and keeps it if the file shrinks by a sixteenth: it costs
/// decoders a lookup for each sample.
pub(crate) fn choose(
    grid: Grid,
    pixels: &[u8],
    encode_row: impl Fn(&Header, &[u16], usize) -> Pieces + Sync,
) -> Option<ValueTable> {
    let mut values = used_values(&grid, pixels)?;
    let span = usize::from(values[values.len() - 1] - values[0]) + 1;
    // Without gaps, ranks only help by being shorter to write out.
    if values.len() > (span * 7 / 8).max(16) {
        return None;
    }
    let mut ranks = vec![0; 1 << grid.pixel_type.depth()];
    for (rank, &value) in values.iter().enumerate() {
        ranks[usize::from(value)] = rank as u16;
    }
    values.resize(values.len().next_multiple_of(2), values[values.len() - 1]);

    let step = (grid.patch_rows() / 4).clamp(1, 8);
    let estimate = |value_count: usize, ranks: &[u16]| {
        let header = Header { grid, value_count };
        let rows = (step / 2..header.patch_rows()).into_par_iter().step_by(step);
        let bytes: usize = rows.map(|row| encode_row(&header, ranks, row).bytes.len()).sum();
        bytes * step + 2 * value_count
    };
    let (with, without) = (estimate(values.len(), &ranks), estimate(0, &[]));
    if with <= without - without.div_ceil(16) { Some(ValueTable { values, ranks }) } else { None }
}
