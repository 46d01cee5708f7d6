//! Joins the digits of decoded parts into samples, converts those, and writes them to a slot.

use super::view::{Patches, Scratch, SlotRows};
use crate::codec::simd::Level;
use crate::error::Result;
use crate::image::digits::{for_size, load, low_bytes};
use crate::layout::{Assembly, Shape};

pub(super) fn write(
    level: Level,
    rows: SlotRows,
    assembly: &Assembly,
    shape: &Shape,
    scratch: &mut Scratch,
) -> Result<()> {
    let SlotRows { visible, parts, mut planes } = rows;
    let (conversion, shown) = (assembly.conversion, visible.destination());
    let (digits, unordered) = (conversion.from.digits(), conversion.from.unordered());
    let gather = if conversion.from.bytes() == 1 { gather::<1> } else { gather::<2> };
    let scatter = for_size!(conversion.to.bytes(), scatter);

    // Outputs are taken group by group, so that the scratch buffers hold only one group at a time.
    let mut outputs: Vec<_> = assembly.outputs.iter().enumerate().collect();
    let first_part =
        |number: usize| assembly.outputs[number].source.map(|source| source.first_part);
    outputs.sort_by_key(|&(number, _)| first_part(number));
    let mut line = vec![0; shape.width as usize];
    for outputs in outputs.chunk_by(|one, next| first_part(one.0) == first_part(next.0)) {
        let group = first_part(outputs[0].0).and_then(|first| parts.get(first..first + digits));
        let decode = |(part, scratch)| Patches::decode(level, part, &visible, scratch);
        let decoded: Vec<_> = group
            .unwrap_or_default()
            .iter()
            .zip(&mut *scratch)
            .map(decode)
            .collect::<Result<_>>()?;
        for y in 0..planes[0].len() as u32 {
            for &(number, output) in outputs {
                let columns = shown.columns.start as usize..shown.columns.end as usize;
                let columns = if shown.rows.contains(&y) { columns } else { 0..0 };
                line[..columns.start].fill(output.pad);
                line[columns.end..].fill(output.pad);
                let samples = &mut line[columns];
                if let Some(source) = output.source.filter(|_| !samples.is_empty()) {
                    samples.fill(0);
                    for (digit, patches) in decoded.iter().enumerate() {
                        let channels = patches.pixel.channels().into();
                        gather(
                            patches.row(y - shown.rows.start),
                            source.channel,
                            channels,
                            16 * digit,
                            samples,
                        );
                    }
                    samples.iter_mut().for_each(|sample| *sample = unordered(*sample));
                    if !conversion.keeps_bits() {
                        samples.iter_mut().for_each(|sample| {
                            *sample = conversion.apply(*sample, output.mean, output.deviation)
                        });
                    }
                    if visible.flip {
                        samples.reverse();
                    }
                } else {
                    samples.fill(output.opaque);
                }
                let (plane, position) = if shape.pixel.planar { (number, 0) } else { (0, number) };
                scatter(&line, position, planes[plane][y as usize]);
            }
        }
    }
    Ok(())
}

/// Puts the digits of one channel of a row, which have `N` bytes each, into the samples at bit `shift`.
fn gather<const N: usize>(
    row: &[u8],
    channel: usize,
    channels: usize,
    shift: usize,
    samples: &mut [u64],
) {
    let digits = row.as_chunks::<N>().0;
    if channels == 1 {
        // The compiler vectorises this loop, and not the general one.
        samples.iter_mut().zip(digits).for_each(|(sample, digit)| *sample |= load(digit) << shift);
    } else {
        let pixels = samples.iter_mut().zip(digits.chunks_exact(channels));
        pixels.for_each(|(sample, pixel)| *sample |= load(&pixel[channel]) << shift);
    }
}

/// Writes each number, in `N` bytes, at this position within its pixel of a row.
fn scatter<const N: usize>(numbers: &[u64], position: usize, row: &mut [u8]) {
    let row = row.as_chunks_mut::<N>().0;
    match row.len() / numbers.len() {
        1 => row.iter_mut().zip(numbers).for_each(|(bytes, &number)| *bytes = low_bytes(number)),
        step => row
            .chunks_exact_mut(step)
            .zip(numbers)
            .for_each(|(pixel, &number)| pixel[position] = low_bytes(number)),
    }
}
