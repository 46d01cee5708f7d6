//! The length of a sample's code, and its gradient with respect to a head's outputs. It follows `mixture` in floats.

use super::examples::{BLOCK, Row, Target};
use crate::codec::learned::mixture::{SEGMENT, SEGMENT_IN_NATURAL_UNITS};
use crate::codec::learned::network::OUTPUTS;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16, i32x16};
use std::f32::consts::{LN_2, LOG2_E};

/// A sample that lies one scale from the mean has this argument in 1 / (1 + e^-x).
const SLOPE: f32 = SEGMENT_IN_NATURAL_UNITS * 1024.0 / SEGMENT as f32;
/// A sample that neither distribution reaches has no gradient of its own, so it widens the second this strongly.
const OUTLIER_PULL: f32 = 0.5;
/// Every output is drawn toward 0 this weakly. Without that, a distribution with a small share drifts off and never returns.
const HOMEWARD_PULL: f32 = 0.0002;

/// It is accurate to five digits.
#[inline(always)]
fn exp2<S: Simd>(exponent: f32x16<S>) -> f32x16<S> {
    let exponent = exponent.max(-40.0).min(40.0);
    let (whole, part) = (exponent.floor(), exponent - exponent.floor());
    let power = part.mul_add(0.013534, 0.052011).mul_add(part, 0.241443);
    let power = power.mul_add(part, 0.693012).mul_add(part, 1.0);
    (power.bitcast::<i32x16<S>>() + (whole.to_int::<i32x16<S>>() << 23)).bitcast()
}

/// It is accurate to two decimals.
#[inline(always)]
fn log2<S: Simd>(number: f32x16<S>) -> f32x16<S> {
    let rough = number.bitcast::<i32x16<S>>().to_float::<f32x16<S>>() / 8_388_608.0 - 127.0;
    let part = rough - rough.floor();
    rough + part * (-part + 1.0) * 0.346
}

#[inline(always)]
fn sigmoid<S: Simd>(argument: f32x16<S>) -> f32x16<S> {
    f32x16::splat(argument.simd, 1.0) / (exp2(argument * -LOG2_E) + 1.0)
}

/// One channel of a block.
pub(super) struct Loss<'a> {
    pub sample_bits: u32,
    pub target: &'a Target,
    pub activity: &'a Row,
    /// These are the samples less the linear path's prediction, in units of the activity.
    pub residuals: &'a Row,
}

impl Loss<'_> {
    /// Replaces the outputs by their gradients, and gives the block's length in bits.
    pub fn differentiate(&self, outputs: &mut [Row]) -> f32 {
        dispatch!(Level::new(), simd => self.differentiate_on(simd, outputs))
    }

    #[inline(always)]
    fn differentiate_on<S: Simd>(&self, simd: S, outputs: &mut [Row]) -> f32 {
        let least = if self.sample_bits == 8 { 1.0 / 65536.0 } else { 1.0 / 16_777_216.0 };
        let (one, ends) = (f32x16::splat(simd, 1.0), self.target.end.map(f32::from));
        let mut bits = f32x16::splat(simd, 0.0);
        for at in (0..BLOCK).step_by(16) {
            let lanes = at..at + 16;
            let activity = f32x16::from_slice(simd, &self.activity[lanes.clone()]);
            let residual = f32x16::from_slice(simd, &self.residuals[lanes.clone()]);
            let end = f32x16::from_slice(simd, &ends[lanes.clone()]);
            let half = one / (activity + activity);
            let (below, above) = (end.min(0.0) * 1e6 - half, end.max(0.0) * 1e6 + half);

            let (mut masses, mut by_mean, mut by_scale) = ([one; 2], [one; 2], [one; 2]);
            for part in 0..2 {
                let distance = residual - f32x16::from_slice(simd, &outputs[part][lanes.clone()]);
                let wanted = exp2(-f32x16::from_slice(simd, &outputs[2 + part][lanes.clone()]));
                let sharpness = wanted.min(activity * 16.0);
                let low = ((distance + below) * sharpness * SLOPE).max(-30.0).min(30.0);
                let high = ((distance + above) * sharpness * SLOPE).max(-30.0).min(30.0);
                let (start, end) = (sigmoid(low), sigmoid(high));
                let (start_slope, end_slope) = (start * (one - start), end * (one - end));
                masses[part] = (end - start).max(0.0);
                by_mean[part] = (end_slope - start_slope) * sharpness * SLOPE;
                let slope = (end_slope * high - start_slope * low) * LN_2;
                // Past the sharpest scale that the format has, the output is led back to it.
                by_scale[part] = wanted.simd_gt(sharpness).select(slope.min(0.0) - 0.001, slope);
            }
            let logit = f32x16::from_slice(simd, &outputs[4][lanes.clone()]);
            let wanted_share = sigmoid(logit * SLOPE);
            let share = wanted_share.max(1.0 / 256.0).min(255.0 / 256.0);
            let mass = share * masses[0] + (one - share) * masses[1] + least;
            bits -= log2(mass);

            let (inverse, mut gradients) = (one / mass, [one; OUTPUTS]);
            for (part, weight) in [share * inverse, (one - share) * inverse].into_iter().enumerate()
            {
                (gradients[part], gradients[2 + part]) =
                    (weight * by_mean[part], weight * by_scale[part]);
            }
            // This is nearly 1 for an outlier, and its square is nearly 0 for any other sample.
            let unreached = inverse * least;
            gradients[3] -= unreached * unreached * OUTLIER_PULL;
            let by_logit = inverse * (masses[1] - masses[0]) * share * (one - share) * SLOPE;
            let leaves_range = ((wanted_share - share) * by_logit).simd_lt(0.0);
            gradients[4] = leaves_range.select(logit * HOMEWARD_PULL, by_logit);
            for (row, gradient) in outputs.iter_mut().zip(gradients) {
                let output = &mut row[lanes.clone()];
                f32x16::from_slice(simd, output)
                    .mul_add(HOMEWARD_PULL, gradient)
                    .store_slice(output);
            }
        }
        bits.reduce_sum()
    }
}
