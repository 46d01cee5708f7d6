//! Does what `Context::new` and the reference's `code_pixel` do, for 16 pixels.

use super::LANES;
use super::layer::Group;
use super::mixture::{Mixture, Scale, logistic};
use crate::codec::learned::context::Samples;
use crate::codec::learned::mixture::SCALES;
use crate::codec::learned::network::{Network, OUTPUTS, SIZES, TAPS, Unit};
use crate::codec::learned::reference::{FARTHEST_MEAN, LARGEST_RESIDUAL};
use crate::codec::simd::pairs::{dot_pairs, pair};
use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16};

/// A network, with its weights in the order in which they are used.
pub(crate) struct Matrices {
    pub(super) samples: Samples,
    linear: Group<4>,
    /// Each four units have their weights for the taps, and those for the hints.
    trunk: Vec<[Group<4>; 2]>,
    heads: Vec<(Vec<Group<4>>, Group<OUTPUTS>)>,
}

impl Matrices {
    pub(in super::super) fn new(network: &Network, samples: Samples) -> Self {
        fn whole<const N: usize>(units: &[Unit]) -> Group<N> {
            Group::new(units, 0..units[0].weights.len())
        }
        let (taps, hints) = (network.shape.taps(), network.shape.hints());
        let of_trunk = |units| [Group::new(units, 0..taps), Group::new(units, taps..taps + hints)];
        let heads = (0..samples.channels).map(|channel| network.head(channel));
        Self {
            samples,
            linear: whole(network.linear()),
            trunk: network.trunk().chunks(4).map(of_trunk).collect(),
            heads: heads
                .map(|(hidden, outputs)| (hidden.chunks(4).map(whole).collect(), whole(outputs)))
                .collect(),
        }
    }
}

/// A number for each of the 16 pixels.
pub(super) type Numbers = [i32; LANES];

/// No layer has more pairs of inputs than this.
const MOST_PAIRS: usize = 8 * *SIZES.end() + 2;

/// The float's exponent and top three bits are the scalar `log`, because the conversion is exact.
#[inline(always)]
fn log<S: Simd>(number: i32x16<S>) -> i32x16<S> {
    (number.to_float::<f32x16<S>>().bitcast::<i32x16<S>>() >> 20) - 8 * 127
}

/// Runs the network: `start` once for each 16 pixels, and then `mixture` and `observe` for each channel.
pub(super) struct Predictor<'a, S: Simd> {
    simd: S,
    matrices: &'a Matrices,
    /// The caller fills in each channel's neighbours before `start`.
    pub west: [i32x16<S>; 4],
    pub near: [[i32x16<S>; TAPS]; 4],
    level: i32x16<S>,
    shift: i32x16<S>,
    green_change: i32x16<S>,
    linear: [i32x16<S>; 4],
    /// These hold pairs. Until the heads run, `hidden` holds the taps.
    seen: [i32x16<S>; 2],
    trunk: [i32x16<S>; MOST_PAIRS],
    hidden: [i32x16<S>; MOST_PAIRS],
}

impl<'a, S: Simd> Predictor<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, matrices: &'a Matrices) -> Self {
        let zero = i32x16::splat(simd, 0);
        Self {
            simd,
            matrices,
            west: [zero; 4],
            near: [[zero; TAPS]; 4],
            level: zero,
            shift: zero,
            green_change: zero,
            linear: [zero; 4],
            seen: [zero; 2],
            trunk: [zero; MOST_PAIRS],
            hidden: [zero; MOST_PAIRS],
        }
    }

    /// Turns `near` into the taps, and finds the shift and the level.
    #[inline(always)]
    fn find_taps(&mut self) {
        let (samples, zero) = (self.matrices.samples, i32x16::splat(self.simd, 0));
        let spare = zero + (32 - samples.bits as i32);
        for channel in 0..samples.channels {
            let follows = zero - i32::from(samples.follows_green(channel));
            for tap in 0..TAPS {
                let difference =
                    self.near[channel][tap] - self.west[channel] - (self.near[0][tap] & follows);
                self.near[channel][tap] = (difference << spare) >> spare;
            }
        }
        let taps = self.near[..samples.channels].as_flattened_mut();
        if samples.bits == 16 {
            let mut used_bits = zero + 127;
            for &tap in &*taps {
                used_bits |= tap ^ (tap >> 31);
            }
            self.shift = (log(used_bits) >> 3) - 6;
            for tap in &mut *taps {
                *tap >>= self.shift;
            }
        }
        let mut energy = zero + 16 * samples.channels as i32;
        for (both, &[low, high]) in self.hidden.iter_mut().zip(taps.as_chunks().0) {
            *both = pair(low, high);
            energy += dot_pairs(*both, *both);
        }
        self.level = log(energy);
    }

    /// Gives the hints as pairs.
    #[inline(always)]
    fn hints(&self, x: i32x16<S>, y: i32x16<S>) -> [i32x16<S>; 7] {
        let (samples, mut pairs) = (self.matrices.samples, [x; 7]);
        pairs[0] = pair(((self.level + (self.shift << 4)) >> 1) - 48, ((x & 1) << 5) - 16);
        pairs[1] = pair(((y & 1) << 5) - 16, x.simd_eq(0).to_vector() & 32);
        pairs[2] = y.simd_eq(0).to_vector() & 32;
        for (channel, t) in self.near[..samples.channels].iter().enumerate() {
            let above = pair(t[1] - t[0] - t[5] + t[4], t[2] - t[1] - t[6] + t[5]);
            let left = pair(t[10] - t[8] - t[0], t[0] - t[10] - t[4] + t[11]);
            let roughness = log(dot_pairs(above, above) + dot_pairs(left, left) + 1);
            let west = self.west[channel];
            let brightness = if samples.bits == 8 { west >> 1 } else { log(west + 1) };
            pairs[2 + channel] = pair(pairs[2 + channel], brightness - 64);
            pairs[3 + channel] = roughness - self.level + 32;
        }
        pairs
    }

    /// `x` and `y` are the pixels' places in their patches.
    #[inline(always)]
    pub fn start(&mut self, x: i32x16<S>, y: i32x16<S>) {
        let (simd, matrices) = (self.simd, self.matrices);
        self.find_taps();
        let hints = self.hints(x, y);
        self.linear = matrices.linear.dots(simd, &self.hidden);
        let gain = Scale::new(self.level).of(i32x16::splat(simd, 1024));
        for (pairs, [of_taps, of_hints]) in
            self.trunk.as_chunks_mut().0.iter_mut().zip(&matrices.trunk)
        {
            let mut sums = of_taps.dots(simd, &self.hidden);
            for (sum, rest) in sums.iter_mut().zip(of_hints.dots(simd, &hints)) {
                *sum = ((*sum * gain) >> 11) + rest;
            }
            *pairs = of_hints.activate(sums);
        }
    }

    #[inline(always)]
    fn base(&self, channel: usize) -> i32x16<S> {
        match self.matrices.samples.follows_green(channel) {
            true => self.west[channel] + self.green_change,
            false => self.west[channel],
        }
    }

    #[inline(always)]
    pub fn mixture(&mut self, channel: usize) -> Mixture<S> {
        let (simd, Matrices { samples, trunk, heads, .. }) = (self.simd, self.matrices);
        let (hidden, of_outputs) = &heads[channel];
        self.trunk.as_chunks_mut().0[trunk.len()] = self.seen;
        self.hidden.as_chunks_mut().0[hidden.len()] = self.seen;
        for (pairs, group) in self.hidden.as_chunks_mut().0.iter_mut().zip(hidden) {
            *pairs = group.activate(group.dots(simd, &self.trunk));
        }
        let mut outputs = of_outputs.dots(simd, &self.hidden);
        for (output, bias) in outputs.iter_mut().zip(of_outputs.biases) {
            *output += bias;
        }

        let (base, range) = (self.base(channel), 1 << samples.bits);
        let activity = Scale::new(-self.level + 240);
        let (mut means, mut exponents) = ([base; 2], [base; 2]);
        for part in 0..2 {
            let offset = (self.linear[channel] >> 2) + activity.of(outputs[part]);
            let offset = offset.max(-FARTHEST_MEAN).min(FARTHEST_MEAN) << self.shift;
            means[part] = ((base << 6) + offset).max(-32 * range).min(96 * range);
            let exponent = (outputs[2 + part] >> 7) + self.level + (self.shift << 4) + 32;
            exponents[part] = exponent.max(SCALES[0]).min(SCALES[1]);
        }
        Mixture::new(samples.bits, means, exponents, (logistic(outputs[4] >> 1) >> 16).max(1))
    }

    /// Tells the later channels what a channel's samples are.
    #[inline(always)]
    pub fn observe(&mut self, channel: usize, samples: i32x16<S>) {
        let change = samples - self.base(channel);
        if channel == 0 {
            self.green_change = change;
        }
        let residual = ((change << 8) >> self.shift) - self.linear[channel];
        let residual = residual.max(-LARGEST_RESIDUAL).min(LARGEST_RESIDUAL);
        let residual = Scale::new(self.level + 144).of(residual).max(-127).min(127);
        self.seen = [pair(residual, residual.abs()), self.seen[0]];
    }
}
