//! Runs the network in floats on a block of pixels, forward and then backward.
//!
//! A layer's matrix has a row for each unit. Its last column holds the biases, except in the linear path.

use super::examples::{BLOCK, Block, Row};
use super::kernels::{Matrix, multiply_rows, rounded};
use super::loss::Loss;
use super::matrix::LeftMatrix;
use crate::codec::learned::network::{OUTPUTS, Shape};

/// These are the largest activation and the largest residual that the format has.
const MOST_ACTIVE: f32 = 255.0 / 32.0;
const MOST_SEEN: f32 = 127.0 / 32.0;

/// A layer's weights for both directions.
pub(super) struct Weights {
    forward: LeftMatrix,
    backward: LeftMatrix,
}

impl Weights {
    /// The gradient goes back to the first `inputs` columns.
    pub fn new(matrix: &Matrix, inputs: usize) -> Self {
        let backward = LeftMatrix::new(inputs, matrix.rows, |input, unit| matrix.get(unit, input));
        Self { forward: matrix.to_left(), backward }
    }
}

/// The inputs of a channel's two layers, and what the second gives.
struct Head {
    of_hidden: Vec<Row>,
    of_output: Vec<Row>,
    outputs: Vec<Row>,
}

/// The memory in which one thread works, and the sums of its gradients.
pub(super) struct Pass {
    shape: Shape,
    sample_bits: u32,
    pub gradients: Vec<Matrix>,
    inputs: Vec<Row>,
    residuals: Vec<Row>,
    heads: Vec<Head>,
    /// These hold the gradients with respect to the linear path, to a head's first inputs, and to its second ones.
    by_linear: Vec<Row>,
    by_trunk: Vec<Row>,
    by_hidden: Vec<Row>,
}

/// It rounds as the format does. A long fit would otherwise come to rely on precision that the decoder lacks.
fn activate(rows: &mut [Row]) {
    rows.as_flattened_mut()
        .iter_mut()
        .for_each(|sum| *sum = rounded(sum.clamp(0.0, MOST_ACTIVE), 32.0));
}

/// Stops the gradients of the units that `activate` has clamped.
fn mask(gradients: &mut [Row], activations: &[Row]) {
    for (gradient, &active) in
        gradients.as_flattened_mut().iter_mut().zip(activations.as_flattened())
    {
        *gradient = if (active > 0.0) & (active < MOST_ACTIVE) { *gradient } else { 0.0 };
    }
}

impl Pass {
    pub fn new(shape: Shape, sample_bits: u32, gradients: Vec<Matrix>) -> Self {
        // A row that is never written stays 1, which is the input of the biases.
        let rows = |count: usize| vec![[1.0; BLOCK]; count];
        let head = |seen: usize| Head {
            of_hidden: rows(shape.trunk() + seen + 1),
            of_output: rows(shape.head() + seen + 1),
            outputs: rows(OUTPUTS),
        };
        Self {
            shape,
            sample_bits,
            gradients,
            inputs: rows(shape.taps() + shape.hints() + 1),
            residuals: rows(shape.channels),
            heads: (0..shape.channels).map(Shape::seen).map(head).collect(),
            by_linear: rows(shape.channels),
            by_trunk: rows(shape.trunk() + 4),
            by_hidden: rows(shape.head() + 4),
        }
    }

    /// Adds a block's gradients to the sums, and gives its length in bits.
    pub fn run(&mut self, layers: &[Weights], block: &Block) -> f32 {
        let bits = self.forward(layers, block);
        self.backward(layers);
        bits
    }

    fn forward(&mut self, layers: &[Weights], block: &Block) -> f32 {
        let (trunk, head) = (self.shape.trunk(), self.shape.head());
        for (number, (row, bytes)) in self.inputs.iter_mut().zip(&block.inputs).enumerate() {
            let gains =
                if number < self.shape.taps() { &block.tap_gain } else { &[1.0 / 32.0; BLOCK] };
            for ((input, &byte), gain) in row.iter_mut().zip(bytes).zip(gains) {
                *input = f32::from(byte) * gain;
            }
        }
        multiply_rows::<false>(&layers[0].forward, &self.inputs, &mut self.residuals);
        multiply_rows::<false>(&layers[1].forward, &self.inputs, &mut self.heads[0].of_hidden);
        activate(&mut self.heads[0].of_hidden[..trunk]);

        let mut bits = 0.0;
        for (channel, target) in block.targets.iter().enumerate() {
            let (earlier, later) = self.heads.split_at_mut(channel);
            let Head { of_hidden, of_output, outputs } = &mut later[0];
            if let Some(last) = earlier.last() {
                of_hidden[..trunk].copy_from_slice(&last.of_hidden[..trunk]);
                // The format rounds these down.
                let seen = |residual: f32| {
                    rounded((residual - 0.5 / 32.0).clamp(-MOST_SEEN, MOST_SEEN), 32.0)
                };
                of_hidden[trunk] = self.residuals[channel - 1].map(seen);
                of_hidden[trunk + 1] = of_hidden[trunk].map(f32::abs);
            }
            if channel > 1 {
                of_hidden[trunk + 2..][..2]
                    .copy_from_slice(&earlier[channel - 1].of_hidden[trunk..][..2]);
            }
            of_output[head..].copy_from_slice(&of_hidden[trunk..]);
            multiply_rows::<false>(&layers[2 + 2 * channel].forward, of_hidden, of_output);
            activate(&mut of_output[..head]);
            multiply_rows::<false>(&layers[3 + 2 * channel].forward, of_output, outputs);

            let (residuals, activity) = (&mut self.residuals[channel], &block.activity);
            for ((linear, offset), activity) in
                residuals.iter_mut().zip(&target.offset).zip(activity)
            {
                *linear = offset / activity - *linear;
            }
            let loss = Loss { sample_bits: self.sample_bits, target, activity, residuals };
            bits += loss.differentiate(outputs);
        }
        bits
    }

    fn backward(&mut self, layers: &[Weights]) {
        let (trunk, head) = (self.shape.trunk(), self.shape.head());
        self.by_trunk.as_flattened_mut().fill(0.0);
        self.by_linear.as_flattened_mut().fill(0.0);
        for (channel, Head { of_hidden, of_output, outputs }) in self.heads.iter().enumerate() {
            let (hidden, output) = (2 + 2 * channel, 3 + 2 * channel);
            self.gradients[output].add_dot_products(outputs, of_output);
            multiply_rows::<false>(&layers[output].backward, outputs, &mut self.by_hidden);
            mask(&mut self.by_hidden[..head], of_output);
            self.gradients[hidden].add_dot_products(&self.by_hidden[..head], of_hidden);
            self.by_trunk[trunk..].copy_from_slice(&self.by_hidden[head..]);
            multiply_rows::<true>(&layers[hidden].backward, &self.by_hidden, &mut self.by_trunk);

            // The linear path moves both means, and what the later channels see.
            for ((sum, first), second) in
                self.by_linear[channel].iter_mut().zip(&outputs[0]).zip(&outputs[1])
            {
                *sum += first + second;
            }
            for back in 0..Shape::seen(channel) / 2 {
                let row = trunk + 2 * back;
                let by_seen = self.by_trunk[row].iter().zip(&self.by_trunk[row + 1]);
                let sums = self.by_linear[channel - 1 - back].iter_mut().zip(&of_hidden[row]);
                for ((sum, seen), (by_value, by_magnitude)) in sums.zip(by_seen) {
                    let gradient = by_value + by_magnitude * 1f32.copysign(*seen);
                    *sum -= if seen.abs() < MOST_SEEN { gradient } else { 0.0 };
                }
            }
        }
        mask(&mut self.by_trunk[..trunk], &self.heads[0].of_hidden);
        self.gradients[1].add_dot_products(&self.by_trunk[..trunk], &self.inputs);
        self.gradients[0].add_dot_products(&self.by_linear, &self.inputs[..self.shape.taps()]);
    }
}
