//! The scalar `learned` codec, one pixel at a time. Its arithmetic is plain, so a debug build checks it for overflow.

use super::context::{Context, Pixel, SIDE, Samples, stored_channel};
use super::mixture::{Mixture, SCALES, logistic, scaled};
use super::network::{Network, Unit};
use super::stream::{self, STRIP_COLUMNS, STRIPS, Slots, StripReader};
use crate::codec::bits::Damaged;
use crate::codec::grid::{Grid, Rect};
use crate::codec::patch::Patch;

/// A mean lies at most this many 64ths from the base, before the context's shift is undone.
pub(super) const FARTHEST_MEAN: i32 = 1 << 22;
/// A residual of more than this many 256ths is too large for any head to tell from a larger one.
pub(super) const LARGEST_RESIDUAL: i32 = 1 << 18;

fn dot<'a>(weights: &[i32], inputs: impl IntoIterator<Item = &'a i32>) -> i32 {
    weights.iter().zip(inputs).map(|(weight, input)| weight * input).sum()
}

/// Inputs are in 32nds, and so a bias is the weight of an input that is 1.
fn sum_of(unit: &Unit, inputs: &[i32], seen: &[i32]) -> i32 {
    dot(&unit.weights, inputs.iter().chain(seen)) + 32 * unit.bias
}

fn activation(sum: i32) -> i32 {
    ((sum + 16) >> 5).clamp(0, 255)
}

/// Runs the network for one pixel. `sample_of` gets each channel's distribution in turn, and gives its sample.
fn code_pixel(
    network: &Network,
    samples: Samples,
    context: &Context,
    mut sample_of: impl FnMut(usize, &Mixture) -> u32,
) -> Pixel {
    let Context { west, taps, shift, level, hints } = context;
    let (taps, range) = (taps.as_flattened(), 1 << samples.bits);
    let trunk_unit = |unit: &Unit| {
        let (of_taps, of_hints) = unit.weights.split_at(network.shape.taps());
        let normalized = (dot(of_taps, taps) * scaled(1024, *level)) >> 11;
        activation(normalized + dot(of_hints, hints) + 32 * unit.bias)
    };
    let trunk: Vec<_> = network.trunk().iter().map(trunk_unit).collect();

    let (mut pixel, mut seen) = ([0; 4], [0; 4]);
    for channel in 0..samples.channels {
        let (hidden, outputs) = network.head(channel);
        let hidden: Vec<_> =
            hidden.iter().map(|unit| activation(sum_of(unit, &trunk, &seen))).collect();
        let output = |number: usize| sum_of(&outputs[number], &hidden, &seen);
        let linear = dot(&network.linear()[channel].weights, taps);
        let base = samples.base(west, &pixel, channel);
        let mean = |number| {
            let offset = (linear >> 2) + scaled(output(number), 240 - level);
            let offset = offset.clamp(-FARTHEST_MEAN, FARTHEST_MEAN) << shift;
            (64 * base + offset).clamp(-32 * range, 96 * range)
        };
        let scale = |number| {
            ((output(number) >> 7) + level + 16 * *shift as i32 + 32).clamp(SCALES[0], SCALES[1])
        };
        let mixture = Mixture {
            bits: samples.bits,
            means: [0, 1].map(mean),
            scales: [2, 3].map(scale),
            share: (logistic(output(4) >> 1) >> 16).max(1),
        };
        pixel[channel] = sample_of(channel, &mixture) as i32;

        let residual = ((256 * (pixel[channel] - base)) >> shift) - linear;
        let residual = scaled(residual.clamp(-LARGEST_RESIDUAL, LARGEST_RESIDUAL), level + 144);
        let residual = residual.clamp(-127, 127);
        seen = [residual, residual.abs(), seen[0], seen[1]];
    }
    pixel
}

/// Gives a pixel of a patch, with its samples in the order in which they are coded.
fn pixel_of(patch: &Patch, x: usize, y: usize) -> Pixel {
    let channels = patch.planes.len();
    std::array::from_fn(|channel| {
        patch.planes.get(stored_channel(channel, channels)).map_or(0, |plane| plane[y][x] as i32)
    })
}

/// Appends the piece of a patch that has the size of `rect`.
pub(super) fn encode(
    network: &Network,
    grid: &Grid,
    rect: Rect,
    patch: &Patch,
    piece: &mut Vec<u8>,
) {
    let samples = network.samples(grid);
    let mut strips: [Vec<Slots>; STRIPS] = Default::default();
    for (y, x) in (0..rect.height).flat_map(|y| (0..rect.width).map(move |x| (y, x))) {
        let context = Context::new(samples, (x, y), rect.width, |x, y| pixel_of(patch, x, y));
        code_pixel(network, samples, &context, |channel, mixture| {
            let sample = pixel_of(patch, x, y)[channel] as u32;
            strips[x / STRIP_COLUMNS].extend(mixture.slots_of(sample).map(Slots::from));
            sample
        });
    }
    let strips = strips.map(|strip| stream::encode_strip(&strip));
    stream::write_patch(strips.each_ref().map(Vec::as_slice), piece);
}

pub(super) fn decode(
    network: &Network,
    grid: &Grid,
    rect: Rect,
    piece: &[u8],
) -> Result<Patch, Damaged> {
    let (samples, mut strips) = (network.samples(grid), StripReader::of_patch(piece)?);
    let mut patch = Patch { planes: vec![vec![vec![0; SIDE]; rect.height]; samples.channels] };
    for (y, x) in (0..rect.height).flat_map(|y| (0..rect.width).map(move |x| (y, x))) {
        let context = Context::new(samples, (x, y), rect.width, |x, y| pixel_of(&patch, x, y));
        let strip = &mut strips[x / STRIP_COLUMNS];
        let pixel = code_pixel(network, samples, &context, |_, mixture| {
            let high = strip.take(|byte| mixture.high_slot(byte));
            match samples.bits {
                8 => high,
                _ => 256 * high + strip.take(|byte| mixture.low_slot(high, byte)),
            }
        });
        for (channel, plane) in patch.planes.iter_mut().enumerate() {
            plane[y][x] = pixel[stored_channel(channel, samples.channels)] as u32;
        }
    }
    if strips.iter().all(StripReader::has_ended) { Ok(patch) } else { Err(Damaged) }
}
