//! The network, with a column of its matrix in each lane.
//!
//! Nearly all of its work is one instruction, which multiplies pairs of 16-bit numbers and adds each pair's products.

use super::Parts;
use super::sources::Sources;
use crate::codec::pac::contexts::History;
use crate::codec::pac::network::*;
use crate::codec::pac::range::Bounds;
use crate::codec::simd::pairs::{dot_pairs, pair};
use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i16x32, i32x16};

/// Two rows of 16-bit numbers, with the two of each column side by side.
type Pairs = [i16; 32];

/// The embeddings of the recent bytes, with a position in each column. The newest is first.
pub(super) type Window = [Pairs; 2];

pub(super) struct Network {
    parameters: Box<[Row; ROWS]>,
    /// Each gradient's size has a running mean here.
    sizes: Box<[Row; ROWS]>,
    has_mask: bool,
    // The rest is derived from the parameters after each step.
    /// These are the weights, up to the first row of biases.
    weights: Box<[Pairs; HIDDEN_BIASES / 2]>,
    /// Each position has its weight twice.
    mask: Pairs,
    /// For each head and each pair of its columns, this has a hidden unit in each column.
    turned_heads: [[Pairs; 8]; 3],
    /// For each part of an embedding and each pair of hidden units, this has a position in each column.
    turned_window: [[Pairs; 8]; 4],
}

/// What the network has computed for a byte. Where there are two of something, each nibble has one.
#[derive(Default)]
pub(super) struct Activations {
    masked: Window,
    /// This is the window's part of the hidden units' sums.
    window_sums: Row,
    hidden: [Row; 2],
    // Only a learner has the rest.
    features: [[[i16; 4]; SOURCES]; 2],
    hidden_errors: [Row; 2],
    head_errors: [[Row; 3]; 2],
}

#[inline(always)]
fn row<S: Simd>(simd: S, row: &Row) -> i32x16<S> {
    i32x16::load_array_ref(simd, row)
}

#[inline(always)]
fn pairs_of<S: Simd>(low: i32x16<S>, high: i32x16<S>) -> Pairs {
    pair(low, high).bitcast::<i16x32<S>>().to_array()
}

/// Multiplies the two rows by the two factors, and adds them.
#[inline(always)]
fn scaled<S: Simd>(simd: S, rows: &Pairs, factors: [i16; 2]) -> i32x16<S> {
    dot_pairs(
        i16x32::load_array_ref(simd, rows).bitcast(),
        i32x16::splat(simd, bytemuck::cast(factors)),
    )
}

/// Multiplies a matrix by a vector.
#[inline(always)]
fn product<S: Simd>(simd: S, matrix: &[Pairs], vector: &[i16]) -> i32x16<S> {
    let mut sums = i32x16::splat(simd, 0);
    for (rows, &factors) in matrix.iter().zip(vector.as_chunks().0) {
        sums += scaled(simd, rows, factors);
    }
    sums
}

#[inline(always)]
fn narrowed<S: Simd>(values: i32x16<S>) -> [i16; 16] {
    let (low, high) = values.split();
    low.saturating_narrow(high).to_array()
}

#[inline(always)]
fn add_to<S: Simd>(sums: &mut Row, terms: i32x16<S>) {
    (row(terms.simd, sums) + terms).store_array(sums);
}

impl Network {
    pub fn new(parts: Parts) -> Self {
        let parameters: Box<[Row; ROWS]> = first_parameters().try_into().expect("it has the rows");
        let weight =
            |pair: usize, at: usize| weight_of(parameters[2 * pair + at % 2][at / 2]) as i16;
        let mut network = Self {
            weights: Box::new(std::array::from_fn(|pair| {
                std::array::from_fn(|at| weight(pair, at))
            })),
            parameters,
            sizes: Box::new([[0; 16]; ROWS]),
            has_mask: parts.ordered_mask,
            mask: [64; 32],
            turned_heads: Default::default(),
            turned_window: Default::default(),
        };
        network.turn();
        network
    }

    /// Derives the mask and the matrices that carry errors backwards.
    #[inline(always)]
    fn turn(&mut self) {
        if self.has_mask {
            self.mask = std::array::from_fn(|at| weight_of(self.parameters[MASK][at / 2]) as i16);
        }
        let weight = |row: usize, column: usize| self.weights[row / 2][2 * column + row % 2];
        for pair in 0..8 {
            for at in 0..32 {
                let (own, column) = (at / 2, 2 * pair + at % 2);
                for head in 0..3 {
                    self.turned_heads[head][pair][at] =
                        weight(HEAD_WEIGHTS + 16 * head + own, column);
                }
                for part in 0..4 {
                    self.turned_window[part][pair][at] =
                        weight(HIDDEN_WEIGHTS + 4 * own + part, column);
                }
            }
        }
    }

    /// Moves the newest byte into the window, and starts the hidden units' sums.
    #[inline(always)]
    pub fn embed<S: Simd>(
        &self,
        simd: S,
        history: &History,
        window: &mut Window,
        activations: &mut Activations,
    ) {
        let byte = usize::from(history[history.len() - 1]);
        for (half, window) in window.iter_mut().enumerate() {
            let newest =
                self.weights[EMBEDDINGS / 2 + byte / 16 * 2 + half].as_chunks::<2>().0[byte % 16];
            let older: i32x16<S> = i16x32::load_array_ref(simd, window).bitcast();
            let moved: i16x32<S> =
                older.shift_elements_right::<1>(bytemuck::cast(newest)).bitcast();
            moved.store_array(window);
            let masked = (moved * i16x32::load_array_ref(simd, &self.mask) + 32) >> 6;
            masked.max(-127).min(127).store_array(&mut activations.masked[half]);
        }
        let mut sums = i32x16::splat(simd, 0);
        for position in 0..WINDOW {
            for half in 0..2 {
                let inputs = activations.masked[half].as_chunks().0[position];
                sums +=
                    scaled(simd, &self.weights[HIDDEN_WEIGHTS / 2 + 2 * position + half], inputs);
            }
        }
        sums.store_array(&mut activations.window_sums);
    }

    /// `half` is 0 for the high nibble, and 1 for the low one.
    #[inline(always)]
    pub fn predict<S: Simd>(
        &self,
        simd: S,
        (half, state): (usize, usize),
        sources: &Sources,
        activations: &mut Activations,
    ) -> Bounds {
        let feature_weights = &self.weights[HIDDEN_WEIGHTS / 2 + 2 * WINDOW..];
        let sums = product(simd, feature_weights, sources.features.as_flattened())
            + row(simd, &activations.window_sums);
        let bias = row(simd, &self.parameters[HIDDEN_BIASES + state]) >> 10;
        let hidden = ((sums + bias + 32) >> 6).max(0).min(127);
        hidden.store_array(&mut activations.hidden[half]);

        let (hidden, mut heads) = (narrowed(hidden), [sums; 3]);
        for (head, outputs) in heads.iter_mut().enumerate() {
            let bias = row(simd, &self.parameters[HEAD_BIASES + 3 * state + head]) >> 9;
            *outputs =
                (product(simd, &self.weights[HEAD_WEIGHTS / 2 + 8 * head..], &hidden) + bias + 8)
                    >> 4;
        }
        let scores = (heads[0] << 1)
            + (product(simd, &sources.evidence, &pairs_of(heads[1], heads[2])) >> 5);

        let below = i32x16::splat(simd, scores.reduce_max()) - scores;
        let fraction = below & 255;
        let curve = (fraction * (i32x16::splat(simd, 44_032) - fraction * 44)) >> 8;
        let powers =
            ((i32x16::splat(simd, 65_536) - curve) >> (below >> 8).min(31)).cast_unsigned();
        let factor = (65_520 << 16) / powers.reduce_sum();
        let mut ends = ((powers * factor) >> 16) + 1;
        ends += ends.shift_elements_right::<1>(0);
        ends += ends.shift_elements_right::<2>(0);
        ends += ends.shift_elements_right::<4>(0);
        ends += ends.shift_elements_right::<8>(0);
        let mut bounds = [0; 17];
        ends.store_slice(&mut bounds[1..]);
        bounds
    }

    /// Finds the errors for one nibble, and adds the gradients of its biases.
    #[inline(always)]
    pub fn propagate<S: Simd>(
        &self,
        simd: S,
        (half, state): (usize, usize),
        sources: &Sources,
        (bounds, nibble): (&Bounds, usize),
        activations: &mut Activations,
        gradients: &mut [Row; ROWS],
    ) {
        let bounds: &[i32] = bytemuck::cast_slice(bounds);
        let frequencies =
            i32x16::from_slice(simd, &bounds[1..]) - i32x16::from_slice(simd, &bounds[..16]);
        let wanted =
            i32x16::from_fn(simd, |lane| lane as i32).simd_eq(nibble as i32).to_vector() & 65_536;
        let of_scores = (frequencies - wanted + 8) >> 4;
        let of_heads = &mut activations.head_errors[half];
        of_scores.store_array(&mut of_heads[0]);
        for (kind, errors) in [of_scores & 0xffff, of_scores << 16].into_iter().enumerate() {
            for (source, evidence) in sources.evidence.iter().enumerate() {
                let products = i16x32::load_array_ref(simd, evidence)
                    .pairwise_dot_product(errors.bitcast::<i16x32<S>>());
                of_heads[1 + kind][source] = (products.reduce_sum() + 32) >> 6;
            }
        }

        let mut sums = i32x16::splat(simd, 0);
        for (head, errors) in of_heads.iter().enumerate() {
            sums += product(simd, &self.turned_heads[head], &narrowed(row(simd, errors)));
            add_to(&mut gradients[HEAD_BIASES + 3 * state + head], row(simd, errors) << 5);
        }
        let hidden = row(simd, &activations.hidden[half]);
        let is_live = hidden.simd_gt(0) & (hidden.simd_lt(127) | sums.simd_gt(0));
        let errors =
            ((sums + 64) >> 7).max(-MAX_HIDDEN_ERROR).min(MAX_HIDDEN_ERROR) & is_live.to_vector();
        errors.store_array(&mut activations.hidden_errors[half]);
        add_to(&mut gradients[HIDDEN_BIASES + state], errors << 5);
        activations.features[half] = sources.features;
    }

    /// Adds the gradients of all but the biases, for both nibbles at once.
    #[inline(always)]
    pub fn add_gradients<S: Simd>(
        &self,
        simd: S,
        history: &History,
        window: &Window,
        Activations { masked, hidden, features, hidden_errors, head_errors, .. }: &Activations,
        gradients: &mut [Row; ROWS],
    ) {
        let hidden = pairs_of(row(simd, &hidden[0]), row(simd, &hidden[1]));
        for head in 0..3 {
            let errors =
                pairs_of(row(simd, &head_errors[0][head]), row(simd, &head_errors[1][head]));
            for (unit, &factors) in hidden.as_chunks().0.iter().enumerate() {
                add_to(
                    &mut gradients[HEAD_WEIGHTS + 16 * head + unit],
                    scaled(simd, &errors, factors),
                );
            }
        }
        let (high, low) = (row(simd, &hidden_errors[0]), row(simd, &hidden_errors[1]));
        let (errors, mut both) = (pairs_of(high, low), [[0; 2]; 4 * SOURCES]);
        for (at, pair) in both.iter_mut().enumerate() {
            *pair = [features[0].as_flattened()[at], features[1].as_flattened()[at]];
        }
        for (sums, factors) in gradients[HIDDEN_WEIGHTS + 4 * WINDOW..].iter_mut().zip(both) {
            add_to(sums, scaled(simd, &errors, factors));
        }

        let (sum, zero) = (high + low, i32x16::splat(simd, 0));
        let (errors, by_unit) = ([pairs_of(sum, zero), pairs_of(zero, sum)], narrowed(sum));
        for part in 0..4 {
            for (position, &factors) in masked[part / 2].as_chunks().0.iter().enumerate() {
                add_to(
                    &mut gradients[HIDDEN_WEIGHTS + 4 * position + part],
                    scaled(simd, &errors[part % 2], factors),
                );
            }
            let sums = product(simd, &self.turned_window[part], &by_unit);
            let of_inputs = ((sums + 128) >> 8).max(-MAX_INPUT_ERROR).min(MAX_INPUT_ERROR);
            let only_part = [[1, 0], [0, 1]][part % 2];
            add_to(&mut gradients[MASK], of_inputs * scaled(simd, &window[part / 2], only_part));
            let of_embeddings = (of_inputs * scaled(simd, &self.mask, only_part)).to_array();
            for (&byte, error) in history.iter().rev().zip(of_embeddings) {
                gradients[EMBEDDINGS + usize::from(byte / 16 * 4) + part]
                    [usize::from(byte % 16)] += error;
            }
        }
    }

    /// Takes the threads' gradients, and leaves them as zeros.
    #[inline(always)]
    pub fn learn<S: Simd>(&mut self, simd: S, step: usize, gradients: &mut [[Row; ROWS]]) {
        let (rate, memory_bits) = (rate_at(step), memory_bits_at(step));
        for (number, (parameters, sizes)) in
            self.parameters.iter_mut().zip(&mut *self.sizes).enumerate()
        {
            let mut gradient = i32x16::splat(simd, 0);
            for own in &mut *gradients {
                gradient += row(simd, &std::mem::take(&mut own[number]));
            }
            let magnitude = gradient.abs();
            add_to(sizes, (magnitude - row(simd, sizes)) >> memory_bits);
            let moved = quotients(magnitude, (row(simd, sizes) >> 4) + (magnitude >> 7) + 8) * rate;
            let moved = row(simd, parameters) + gradient.simd_lt(0).select(moved, -moved);
            moved.max(-MAX_PARAMETER).min(MAX_PARAMETER).store_array(parameters);
        }
        for (pairs, [low, high]) in self.weights.iter_mut().zip(self.parameters.as_chunks().0) {
            *pairs =
                pairs_of((row(simd, low) + (1 << 15)) >> 16, (row(simd, high) + (1 << 15)) >> 16);
        }
        self.turn();
    }
}

/// Divides exactly, where the quotients are at most 128. No vector instruction divides integers, but an estimate in floats is
/// then off by at most one, and its remainder tells which way.
#[inline(always)]
fn quotients<S: Simd>(dividends: i32x16<S>, divisors: i32x16<S>) -> i32x16<S> {
    let estimates: i32x16<S> =
        (dividends.to_float::<f32x16<S>>() / divisors.to_float::<f32x16<S>>()).to_int();
    let remainders = dividends - estimates * divisors;
    // A comparison gives -1 where it holds.
    estimates + remainders.simd_lt(0).to_vector() - remainders.simd_ge(divisors).to_vector()
}
