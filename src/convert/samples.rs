//! Samples as other formats lay them out: big-endian, or packed into fewer bits than their type has.

use crate::error::{Error, Result};
use crate::image::{Element, RasterSpec, RowPosition, RowSource};
use crate::memory::zeroed_bytes;

/// A writer asks for about this many bytes of rows at a time.
const BATCH_BYTES: u64 = 4 << 20;

/// Gives the value of a little-endian sample.
pub(super) fn value_of(sample: &[u8]) -> u64 {
    sample.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Reverses the bytes of each sample, which has `size` of them.
pub(super) fn swap_bytes(samples: &mut [u8], size: usize) {
    match size {
        1 => {}
        2 => samples.as_chunks_mut::<2>().0.iter_mut().for_each(|sample| sample.reverse()),
        _ => samples.chunks_exact_mut(size).for_each(<[u8]>::reverse),
    }
}

/// Fills `samples`, of `size` bytes each, from a row that has 1 to 32 `bits` for each, the highest bit first.
pub(super) fn unpack(packed: &[u8], bits: u32, samples: &mut [u8], size: usize) {
    let (mut bytes, mut held, mut count) = (packed.iter(), 0u64, 0);
    for sample in samples.chunks_exact_mut(size) {
        while count < bits {
            (held, count) = (held << 8 | u64::from(*bytes.next().unwrap_or(&0)), count + 8);
        }
        count -= bits;
        sample.copy_from_slice(&(held >> count & ((1 << bits) - 1)).to_le_bytes()[..size]);
    }
}

/// Undoes [`unpack`]. Each sample must fit its bits, and zeros fill the last byte.
pub(super) fn pack(samples: &[u8], size: usize, bits: u32) -> Vec<u8> {
    let (mut packed, mut held, mut count) = (Vec::new(), 0u64, 0);
    for sample in samples.chunks_exact(size) {
        (held, count) = (held << bits | value_of(sample), count + bits);
        while count >= 8 {
            count -= 8;
            packed.push((held >> count) as u8);
        }
    }
    packed.extend((count > 0).then(|| (held << (8 - count)) as u8));
    packed
}

/// Gives the largest sample that a raster of unsigned integers may have.
pub(super) fn maximum_of(spec: &RasterSpec) -> u64 {
    let full = u64::MAX >> (64 - spec.depth);
    spec.metadata.max_sample.map_or(full, |stated| full.min(stated.into()))
}

/// Records the maximum of unsigned samples: as the depth if there is such a depth, and else in the metadata.
pub(super) fn set_maximum(spec: &mut RasterSpec, maximum: u32) {
    if (spec.element, spec.bands) == (Element::U8, 1) && matches!(maximum, 1 | 3 | 15) {
        spec.depth = maximum.count_ones() as u8;
    } else if u64::from(maximum) != spec.element.mask() {
        spec.metadata.max_sample = Some(maximum);
    }
}

/// Fails if a sample is above the maximum.
pub(super) fn check_maximum(samples: &[u8], element: Element, maximum: u64) -> Result<()> {
    if maximum >= element.mask() {
        return Ok(());
    }
    match samples.chunks(element.bytes()).map(value_of).find(|&sample| sample > maximum) {
        Some(sample) => {
            Err(Error::corrupt(format!("the sample {sample} is above the maximum of {maximum}")))
        }
        None => Ok(()),
    }
}

/// Reads a page from top to bottom, and hands `take` each batch of rows with the number of its first. All
/// batches but the last have a multiple of `unit` rows.
pub(super) fn for_each_batch(
    source: &mut dyn RowSource,
    (level, page): (u32, u32),
    unit: u32,
    mut take: impl FnMut(u32, &mut [u8]) -> Result<()>,
) -> Result<()> {
    let (row_bytes, height) = (source.spec().row_bytes(level), source.spec().size_of(level).1);
    let step = ((BATCH_BYTES / row_bytes) as u32 / unit).max(1).saturating_mul(unit).min(height);
    let mut batch = zeroed_bytes((row_bytes * u64::from(step)).try_into().unwrap_or(usize::MAX))?;
    for row in (0..height).step_by(step as usize) {
        let rows = &mut batch[..row_bytes as usize * step.min(height - row) as usize];
        source.read_rows(RowPosition::new(level, page, row), rows)?;
        take(row, rows)?;
    }
    Ok(())
}
