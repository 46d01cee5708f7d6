//! Makes overviews by halving.

use crate::image::digits::{for_size, load, low_bytes};
use crate::image::{Element, MAX_OVERVIEWS, RasterSpec};
use crate::options::Downsampling;
use rayon::prelude::*;

/// Adds the sizes of the overviews that follow a raster's smallest level.
pub(super) fn add_sizes(spec: &mut RasterSpec) {
    while let Some((width, height)) = spec.levels().last()
        && (width, height) != (1, 1)
        && spec.overviews.len() < MAX_OVERVIEWS
    {
        spec.overviews.push(((width / 2).max(1), (height / 2).max(1)));
    }
}

/// Fills `halved` with rows of the next level, given the `rows` of `level` that lie under them.
pub(super) fn halve(
    spec: &RasterSpec,
    level: u32,
    downsampling: Downsampling,
    rows: &[u8],
    halved: &mut [u8],
) {
    let [row_bytes, halved_bytes] = [level, level + 1].map(|level| spec.row_bytes(level) as usize);
    let halve_row = for_size!(spec.element.bytes(), halve_row);
    rows.par_chunks(2 * row_bytes).zip(halved.par_chunks_mut(halved_bytes)).for_each(
        |(pair, halved)| {
            // Where a level has only one row, that row counts twice.
            halve_row(
                spec,
                downsampling,
                [&pair[..row_bytes], &pair[pair.len() - row_bytes..]],
                halved,
            );
        },
    );
}

fn halve_row<const N: usize>(
    spec: &RasterSpec,
    downsampling: Downsampling,
    rows: [&[u8]; 2],
    halved: &mut [u8],
) {
    let (bands, element) = (spec.bands as usize, spec.element);
    let [upper, lower] = rows.map(|row| row.as_chunks::<N>().0);
    // Where a level has only one column, that column counts twice.
    let right = if upper.len() > bands { bands } else { 0 };
    let (ordered, unordered) = (element.ordered(), element.unordered());
    for (x, pixel) in halved.as_chunks_mut::<N>().0.chunks_exact_mut(bands).enumerate() {
        for (sample, at) in pixel.iter_mut().zip(2 * x * bands..) {
            let four = [&upper[at], &upper[at + right], &lower[at], &lower[at + right]].map(load);
            *sample = low_bytes(match downsampling {
                Downsampling::Nearest => four[0],
                Downsampling::Mean if element.is_float() => mean_of_floats(element, four),
                Downsampling::Mean => {
                    let sum: u128 = four.map(|bits| u128::from(ordered(bits))).iter().sum();
                    unordered(((sum + 2) / 4) as u64)
                }
            });
        }
    }
}

/// Takes and gives the bits of floats. It leaves out NaNs, and gives the first float if there is no mean.
fn mean_of_floats(element: Element, four: [u64; 4]) -> u64 {
    let value = |bits| {
        if element == Element::F64 { f64::from_bits(bits) } else { element.value_of(bits).into() }
    };
    let numbers = four.map(value).into_iter().filter(|value| !value.is_nan());
    // Quarters are added, so that the sum of the largest floats does not overflow.
    let (count, sum) =
        numbers.fold((0.0, -0.0), |(count, sum), value| (count + 0.25, sum + value / 4.0));
    match sum / count {
        mean if f64::is_nan(mean) || four == [four[0]; 4] => four[0],
        mean if element == Element::F64 => mean.to_bits(),
        mean => element.bits_of(mean as f32),
    }
}
