//! Decides whether a `dense` image is coded as ranks in a table of the values that it uses. That pays for
//! scaled or quantised data, where most values never occur.

use super::syntax::Header;
use crate::codec::grid::Grid;
use crate::codec::interface::Preview;
use crate::codec::payload::Pieces;
use crate::codec::value_table::ValueTable;
use crate::error::Result;
use rayon::prelude::*;

/// Lists the values that occur. It gives up once there are too many for a table to help.
fn used_values(grid: &Grid, preview: &mut dyn Preview) -> Result<Option<Vec<u16>>> {
    let mut is_used = [false; 1 << 16];
    let possible = 1 << grid.pixel_type.depth();
    let mut are_few = true;
    let mut note = |bytes: &[u8], step: usize| {
        if grid.pixel_type.depth() == 16 {
            let samples =
                bytes.as_chunks().0.iter().step_by(step).map(|sample| u16::from_le_bytes(*sample));
            for sample in samples {
                is_used[usize::from(sample)] = true;
            }
        } else {
            for &sample in bytes.iter().step_by(step) {
                is_used[usize::from(sample)] = true;
            }
        }
        let count: u32 = is_used[..possible].iter().map(|&is_used| u32::from(is_used)).sum();
        are_few = count as usize <= possible * 7 / 8;
        are_few
    };
    // A photograph shows enough values in a few samples from all over it.
    let mut look =
        |_, pixels: &[u8]| note(pixels, 1021) && pixels.chunks(1 << 16).all(|bytes| note(bytes, 1));
    preview.show(grid, &mut look)?;
    let values = (0..possible).filter(|&value| is_used[value]).map(|value| value as u16);
    Ok(are_few.then(|| values.collect()))
}

/// Tries a table on some rows of patches, and keeps it if the file shrinks by a sixteenth: it costs
/// decoders a lookup for each sample.
pub(crate) fn choose(
    grid: Grid,
    preview: &mut dyn Preview,
    encode_row: impl Fn(&Header, &[u16], usize, &[u8]) -> Pieces + Sync,
) -> Result<Option<ValueTable>> {
    let Some(mut values) = used_values(&grid, preview)? else { return Ok(None) };
    let span = usize::from(values[values.len() - 1] - values[0]) + 1;
    // Without gaps, ranks only help by being shorter to write out.
    if values.len() > (span * 7 / 8).max(16) {
        return Ok(None);
    }
    let mut ranks = vec![0; 1 << grid.pixel_type.depth()];
    for (rank, &value) in values.iter().enumerate() {
        ranks[usize::from(value)] = rank as u16;
    }
    values.resize(values.len().next_multiple_of(2), values[values.len() - 1]);

    let step = (grid.patch_rows() / 4).clamp(1, 8);
    let (mut with, mut without) = (2 * values.len(), 0);
    preview.show(&grid, &mut |patch_rows, pixels| {
        let estimate = |value_count: usize, ranks: &[u16]| -> usize {
            let header = Header { grid, value_count };
            let rows =
                patch_rows.clone().into_par_iter().zip(pixels.par_chunks(grid.patch_row_bytes()));
            let tried = rows.filter(|(row, _)| row % step == step / 2);
            tried
                .map(|(row, pixels)| encode_row(&header, ranks, row, pixels).bytes.len() * step)
                .sum()
        };
        with += estimate(values.len(), &ranks);
        without += estimate(0, &[]);
        true
    })?;
    Ok((with <= without - without.div_ceil(16)).then_some(ValueTable { values, ranks }))
}
