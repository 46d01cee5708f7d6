//! Does what the scalar `mixture` does, for 16 samples.

use crate::codec::learned::mixture::{ALL_MASS, LOGISTIC_TOP, LOWER_HALF, REACH, SEGMENT, scaled};
use crate::codec::simd::pairs::dot_pairs;
use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, u8x16, u8x64, u32x16};

/// Multiplies as the scalar `scaled` does, with the exponent's two parts worked out once.
#[derive(Clone, Copy)]
pub(super) struct Scale<S: Simd> {
    factor: i32x16<S>,
    shift: i32x16<S>,
}

impl<S: Simd> Scale<S> {
    #[inline(always)]
    pub fn new(exponent: i32x16<S>) -> Self {
        let lost = look_up(&FACTOR_LOSSES, (exponent & 15).bitcast()) & 255;
        Self { factor: -lost.bitcast::<i32x16<S>>() + 256, shift: exponent >> 4 }
    }

    #[inline(always)]
    pub fn of(self, number: i32x16<S>) -> i32x16<S> {
        (number * self.factor) >> self.shift
    }
}

/// For each of an exponent's 16 fractions, this is 256 less its factor.
const FACTOR_LOSSES: [u8; 16] = {
    let (mut losses, mut fraction) = ([0; 16], 0);
    while fraction < 16 {
        losses[fraction] = (256 - scaled(1, fraction as i32)) as u8;
        fraction += 1;
    }
    losses
};

/// These are the low bytes of `LOWER_HALF`, and then its high bytes.
const TABLE_BYTES: [[u8; 16]; 2] = {
    let (mut bytes, mut entry) = ([[0; 16]; 2], 0);
    while entry < 16 {
        [bytes[0][entry], bytes[1][entry]] = LOWER_HALF[entry].to_le_bytes();
        entry += 1;
    }
    bytes
};

#[inline(always)]
fn look_up<S: Simd>(table: &[u8; 16], indices: u8x64<S>) -> u32x16<S> {
    let table = u8x64::block_splat(u8x16::load_array_ref(indices.simd, table));
    table.swizzle_dyn_within_blocks(indices).bitcast()
}

#[inline(always)]
pub(super) fn logistic<S: Simd>(argument: i32x16<S>) -> u32x16<S> {
    let place: u32x16<S> = (-argument.abs().min(REACH) + REACH).bitcast();
    // Each lane looks up an entry and the next. After the last entry that finds any number, which is multiplied by 0.
    let entry = place >> SEGMENT.ilog2();
    let twice = entry | (entry << 8);
    let indices = (twice + (twice << 16) + 0x0101_0000).bitcast();
    let entries = (look_up(&TABLE_BYTES[0], indices) & 0x00ff_00ff)
        | (look_up(&TABLE_BYTES[1], indices) & 0xff00_ff00);
    let part = place & (SEGMENT as u32 - 1);
    let weights = (part << 16) - part + SEGMENT as u32;
    let lower: u32x16<S> = dot_pairs(entries.bitcast(), weights.bitcast()).bitcast();
    let top = u32x16::splat(argument.simd, LOGISTIC_TOP * SEGMENT as u32);
    argument.simd_gt(0).select(top - lower, lower)
}

/// The odds that a sample lies below an edge double when the edge moves up by about this many scales.
const SCALES_PER_OCTAVE: f32 = 0.6;

#[derive(Clone, Copy)]
pub(super) struct Mixture<S: Simd> {
    bits: u32,
    means: [i32x16<S>; 2],
    exponents: [i32x16<S>; 2],
    scales: [Scale<S>; 2],
    share: u32x16<S>,
}

impl<S: Simd> Mixture<S> {
    #[inline(always)]
    pub fn new(
        bits: u32,
        means: [i32x16<S>; 2],
        exponents: [i32x16<S>; 2],
        share: u32x16<S>,
    ) -> Self {
        let scales = [Scale::new(exponents[0]), Scale::new(exponents[1])];
        Self { bits, means, exponents, scales, share }
    }

    /// Guesses the edge between samples that lies nearest to a slot of the high byte, by taking the mixture for one
    /// distribution. It is only where a search starts, so it may use floats.
    #[inline(always)]
    pub fn likely_edge(&self, slot: u32x16<S>) -> i32x16<S> {
        // A float's bits are about 2^23 times its logarithm, plus a constant.
        let slot = slot.bitcast::<i32x16<S>>().to_float::<f32x16<S>>();
        let odds = (slot + 0.5).bitcast::<i32x16<S>>() - (-slot + 65535.5).bitcast::<i32x16<S>>();
        let distance = odds.to_float::<f32x16<S>>() * (SCALES_PER_OCTAVE / 8_388_608.0);
        let mut edges = [slot; 2];
        for (part, edge) in edges.iter_mut().enumerate() {
            let scale: f32x16<S> = ((self.exponents[part] + 16 * (127 - 4)) << 19).bitcast();
            *edge =
                distance.mul_add(scale, self.means[part].to_float::<f32x16<S>>() * (1.0 / 64.0));
        }
        let share = self.share.bitcast::<i32x16<S>>().to_float::<f32x16<S>>() * (1.0 / 256.0);
        share.mul_add(edges[0] - edges[1], edges[1] + 1.0).to_int()
    }

    /// The edge must lie between two samples.
    #[inline(always)]
    fn mass_within(&self, edge: u32x16<S>) -> u32x16<S> {
        let place = (edge << 6).bitcast::<i32x16<S>>() - 32;
        let first = logistic(self.scales[0].of(place - self.means[0]));
        let second = logistic(self.scales[1].of(place - self.means[1]));
        self.share * (first - second) + (second << 8) + edge
    }

    #[inline(always)]
    fn mass_below(&self, edge: u32x16<S>) -> u32x16<S> {
        let mass = edge.simd_eq(0).select(edge, self.mass_within(edge));
        edge.simd_eq(1 << self.bits).select(u32x16::splat(edge.simd, ALL_MASS), mass)
    }

    #[inline(always)]
    pub fn high_byte(&self) -> ByteSlots<'_, S> {
        ByteSlots { mixture: self, low: None }
    }

    #[inline(always)]
    pub fn low_byte(&self, high: u32x16<S>) -> ByteSlots<'_, S> {
        let first = high << 8;
        let below = self.mass_below(first);
        let span = self.mass_below(first + 256) - below;
        let (mut shift, mut factor) = (span, span);
        for (lane, span) in span.to_array().into_iter().enumerate() {
            shift[lane] = span.leading_zeros();
            factor[lane] = (65280 << 15) / (span << span.leading_zeros() >> 16);
        }
        ByteSlots { mixture: self, low: Some(LowByte { first, below, shift, factor }) }
    }
}

#[derive(Clone, Copy)]
struct LowByte<S: Simd> {
    /// This is the least sample with the known high byte, and the mass below it.
    first: u32x16<S>,
    below: u32x16<S>,
    shift: u32x16<S>,
    factor: u32x16<S>,
}

/// The slots of the values of one of a sample's bytes.
pub(super) struct ByteSlots<'a, S: Simd> {
    mixture: &'a Mixture<S>,
    low: Option<LowByte<S>>,
}

impl<S: Simd> ByteSlots<'_, S> {
    /// Gives the first slot of a value from 1 to 255.
    #[inline(always)]
    pub fn first_within(&self, byte: u32x16<S>) -> u32x16<S> {
        let edge = match &self.low {
            None => byte << (self.mixture.bits - 8),
            Some(low) => low.first + byte,
        };
        let mass = self.mixture.mass_within(edge);
        match &self.low {
            None => (mass >> 16) + byte,
            Some(low) => (((((mass - low.below) << low.shift) >> 16) * low.factor) >> 15) + byte,
        }
    }

    /// Gives the first slot of a value from 0 to 256.
    #[inline(always)]
    pub fn first(&self, byte: u32x16<S>) -> u32x16<S> {
        (byte & 255).simd_eq(0).select(byte << 8, self.first_within(byte))
    }
}
