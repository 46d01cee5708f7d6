//! Decodes a region to scratch memory, and resizes, mirrors and turns it into a slot.

use super::view::decode_view;
use crate::codec::simd::{Level, on_level};
use crate::container::CodedImage;
use crate::error::Result;
use crate::image::Element;
use crate::image::digits::{for_size, load, low_bytes};
use crate::layout::{Filter, Resampling, Selection, Shape, Taps, WEIGHT_BITS};
use crate::memory::zeroed_bytes;

/// Takes the selection of the recipe's view, in its scratch layout. The slot must be packed.
pub(crate) fn resample_view(
    level: Level,
    view: &Selection<CodedImage>,
    recipe: &Resampling,
    shape: &Shape,
    slot: &mut [u8],
) -> Result<()> {
    let scratch = recipe.scratch.shape()?;
    let mut region = zeroed_bytes(scratch.image_stride.try_into().unwrap_or(usize::MAX))?;
    decode_view(level, view, &scratch, &mut region)?;
    let rows: Vec<_> = region.chunks(scratch.row_stride as usize).collect();

    let ([across, down], from) = (&recipe.taps, recipe.conversion.from);
    let channels = recipe.outputs.len();
    let mut blended = vec![0; scratch.width as usize * channels];
    let mut samples = vec![0; across.shown.len() * channels];
    let store = for_size!(recipe.conversion.to.bytes(), store_line);
    for line in 0..if recipe.transposes { shape.width } else { shape.height } as usize {
        if !down.shown.contains(&line) {
            store(recipe, shape, line, &[], slot);
            continue;
        }
        let (first, weights) = down.of(line);
        let rows = &rows[first..];
        match recipe.filter {
            Filter::Nearest => {
                for_size!(from.bytes(), pick)(across, rows[0], channels, &mut samples)
            }
            Filter::Integers => on_level!(
                level,
                _simd => blend_integers(from, rows, weights, across, &mut blended, &mut samples),
                blend_integers(from, rows, weights, across, &mut blended, &mut samples)
            ),
            Filter::Floats => blend_floats(rows, weights, across, &mut blended, &mut samples),
        }
        store(recipe, shape, line, &samples, slot);
    }
    Ok(())
}

/// Copies the nearest pixels of a row whose samples have `N` bytes.
fn pick<const N: usize>(across: &Taps, row: &[u8], channels: usize, samples: &mut [u64]) {
    let row = row.as_chunks::<N>().0;
    for (pixel, output) in samples.chunks_exact_mut(channels).zip(across.shown.clone()) {
        let source = &row[across.of(output).0 * channels..];
        pixel.iter_mut().zip(source).for_each(|(sample, source)| *sample = load(source));
    }
}

#[inline(always)]
fn blend_integers(
    from: Element,
    rows: &[&[u8]],
    weights: &[u32],
    across: &Taps,
    blended: &mut [u32],
    samples: &mut [u64],
) {
    // Flipping the sign bit adds a constant, which blending keeps.
    let sign = from.flipped_bits()[0] as u32;
    blended.fill(1 << (WEIGHT_BITS - 1));
    for (row, &weight) in rows.iter().zip(weights) {
        if from.bytes() == 1 {
            for (sum, &sample) in blended.iter_mut().zip(*row) {
                *sum = sum.wrapping_add((u32::from(sample) ^ sign).wrapping_mul(weight << 8));
            }
        } else {
            for (sum, &sample) in blended.iter_mut().zip(row.as_chunks().0) {
                let sample = u32::from(u16::from_le_bytes(sample));
                *sum = sum.wrapping_add((sample ^ sign).wrapping_mul(weight));
            }
        }
    }
    blended.iter_mut().for_each(|sum| *sum >>= WEIGHT_BITS);

    let shift = WEIGHT_BITS + 16 - from.bits();
    let add = |sum: u32, value: u32, weight: u32| sum.wrapping_add(value.wrapping_mul(weight));
    let finish = |sum: u32| ((sum >> shift) ^ sign).into();
    blend_row(across, blended, samples, 1 << (shift - 1), add, finish);
}

fn blend_floats(
    rows: &[&[u8]],
    weights: &[u32],
    across: &Taps,
    blended: &mut [u32],
    samples: &mut [u64],
) {
    // Adding to minus zero changes no number, and a weight of 0 must not make a NaN of an infinity.
    let zero = (-0.0_f32).to_bits();
    let add = |sum: u32, value: u32, weight: u32| {
        let product = f32::from_bits(value) * (weight as f32 / (1 << WEIGHT_BITS) as f32);
        if weight == 0 { sum } else { (f32::from_bits(sum) + product).to_bits() }
    };
    blended.fill(zero);
    for (row, &weight) in rows.iter().zip(weights) {
        for (sum, &sample) in blended.iter_mut().zip(row.as_chunks().0) {
            *sum = add(*sum, u32::from_le_bytes(sample), weight);
        }
    }
    let finish =
        |sum: u32| if f32::from_bits(sum).is_nan() { Element::F32.quiet_nan() } else { sum.into() };
    blend_row(across, blended, samples, zero, add, finish);
}

/// Filters a row along its length. Each sum starts as `start`, `add` adds a value times a weight to it, and `finish`
/// makes a sample of it.
#[inline(always)]
fn blend_row(
    across: &Taps,
    row: &[u32],
    samples: &mut [u64],
    start: u32,
    add: impl Fn(u32, u32, u32) -> u32,
    finish: impl Fn(u32) -> u64,
) {
    let Some(channels) = samples.len().checked_div(across.shown.len()) else { return };
    for (pixel, output) in samples.chunks_exact_mut(channels).zip(across.shown.clone()) {
        let (first, weights) = across.of(output);
        let source = &row[first * channels..];
        // RGB is by far the most common, and its three sums can then stay in registers.
        if let [red, green, blue] = pixel {
            let mut sums = [start; 3];
            for (values, &weight) in source.as_chunks::<3>().0.iter().zip(weights) {
                sums = [0, 1, 2].map(|channel| add(sums[channel], values[channel], weight));
            }
            [*red, *green, *blue] = sums.map(&finish);
            continue;
        }
        for (channel, sample) in pixel.iter_mut().enumerate() {
            let values = source[channel..].iter().step_by(channels).zip(weights);
            *sample = finish(values.fold(start, |sum, (&value, &weight)| add(sum, value, weight)));
        }
    }
}

/// Converts the shown samples of a line to numbers of `N` bytes, and writes those and the line's padding. A line is
/// a row of the slot, or a column if the recipe transposes.
fn store_line<const N: usize>(
    recipe: &Resampling,
    shape: &Shape,
    line: usize,
    samples: &[u64],
    slot: &mut [u8],
) {
    let (channels, conversion) = (recipe.outputs.len(), recipe.conversion);
    let (to_column, to_row) = (shape.pixel.step() / N, shape.row_stride as usize / N);
    let to_channel = if shape.pixel.planar { shape.plane_stride as usize / N } else { 1 };
    let (start, step, length) = if recipe.transposes {
        (line * to_column, to_row, shape.height as usize)
    } else {
        (line * to_row, to_column, shape.width as usize)
    };
    let shown = if samples.is_empty() { 0..0 } else { recipe.taps[0].shown.clone() };
    for (channel, output) in recipe.outputs.iter().enumerate() {
        let numbers = &mut slot.as_chunks_mut::<N>().0[start + channel * to_channel..];
        for at in (0..shown.start).chain(shown.end..length) {
            numbers[at * step] = low_bytes(output.pad);
        }
        let pixels = samples.chunks_exact(channels).zip(shown.clone());
        let table = recipe.table.as_chunks::<256>().0.get(channel);
        if let Some(table) = table {
            for (pixel, at) in pixels {
                numbers[at * step] = low_bytes(table[usize::from(pixel[channel] as u8)].into());
            }
        } else {
            for (pixel, at) in pixels {
                numbers[at * step] =
                    low_bytes(conversion.apply(pixel[channel], output.mean, output.deviation));
            }
        }
    }
}
