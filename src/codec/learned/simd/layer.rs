//! Multiplies a layer's weights with its inputs. A lane holds two 16-bit inputs, which one instruction multiplies and adds.

use crate::codec::learned::network::Unit;
use crate::codec::simd::pairs::dot_pairs;
use fearless_simd::i32x16;
use fearless_simd::prelude::*;
use std::ops::Range;

/// Some weights of `N` units, whose sums all fit in registers.
pub(super) struct Group<const N: usize> {
    /// For each pair of inputs, this has each unit's pair of weights.
    weights: Vec<[i32; N]>,
    /// These are already multiplied by 32.
    pub biases: [i32; N],
}

impl<const N: usize> Group<N> {
    /// Takes the weights for these `inputs`. Missing units and inputs get zeros.
    pub fn new(units: &[Unit], inputs: Range<usize>) -> Self {
        let weight = |unit: usize, input| {
            *units.get(unit).and_then(|unit| unit.weights.get(input)).unwrap_or(&0)
        };
        let pairs = |input| {
            std::array::from_fn(|unit| weight(unit, input) & 0xffff | weight(unit, input + 1) << 16)
        };
        Self {
            weights: inputs.step_by(2).map(pairs).collect(),
            biases: std::array::from_fn(|unit| units.get(unit).map_or(0, |unit| 32 * unit.bias)),
        }
    }

    /// Gives each unit's sum without its bias. There may be more `pairs` of inputs than are needed.
    #[inline(always)]
    pub fn dots<S: Simd>(&self, simd: S, pairs: &[i32x16<S>]) -> [i32x16<S>; N] {
        let mut sums = [i32x16::splat(simd, 0); N];
        for (weights, &inputs) in self.weights.iter().zip(pairs) {
            for (sum, &weight) in sums.iter_mut().zip(weights) {
                *sum += dot_pairs(inputs, i32x16::splat(simd, weight));
            }
        }
        sums
    }
}

impl Group<4> {
    /// Adds the biases to the units' sums, and gives their activations as two pairs.
    #[inline(always)]
    pub fn activate<S: Simd>(&self, mut sums: [i32x16<S>; 4]) -> [i32x16<S>; 2] {
        for (sum, bias) in sums.iter_mut().zip(self.biases) {
            *sum = ((*sum + (bias + 16)) >> 5).max(0).min(255);
        }
        [sums[0] | (sums[1] << 16), sums[2] | (sums[3] << 16)]
    }
}
