//! Fits a network to images by gradient descent. Nothing here is part of the format, so it may use floats.
//!
//! Its result depends on the CPU's instruction set, but not on the number of threads.

mod backprop;
mod examples;
mod kernels;
mod loss;
mod matrix;
mod optimizer;
mod rewind;

use super::RankedPixels;
use super::context::Samples;
use super::network::{LayerShape, Network, Shape, TAPS, Unit, WIDE};
use crate::error::Result;
use crate::memory;
use backprop::{Pass, Weights};
use examples::{BLOCK, Spread};
use kernels::{Matrix, rounded};
use optimizer::Optimizer;
use rayon::prelude::*;
use rewind::{Rewinder, STRETCH};

/// The learning rate rises to this in the first steps, and then falls to 0 in a straight line.
const PEAK_RATE: f32 = 0.016;
const RISING_STEPS: f32 = 20.0;
/// The linear path learns this much more slowly.
const LINEAR_RATE: f32 = 0.3;
/// Each step shrinks the other layers' weights by this times the rate. Small weights suffer less from rounding.
const WEIGHT_DECAY: f32 = 0.008;

/// How long a network is fitted, and to how much.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    pub size: usize,
    pub steps: usize,
    /// Each step sees this many blocks of 240 pixels. That is also how many threads it can use.
    pub blocks_per_step: usize,
    /// The blocks are taken in turn from at most this many. Each takes about 20 kB.
    pub most_blocks: usize,
}

impl Schedule {
    pub fn pixels_seen(&self) -> usize {
        self.steps * self.blocks_per_step * BLOCK
    }
}

pub(crate) struct Fitted {
    pub network: Network,
    /// This estimates the bytes of the images' streams, from the last steps.
    pub stream_bytes: f64,
}

/// A layer while it is fitted.
#[derive(Clone)]
struct Layer {
    shape: LayerShape,
    /// The format stores the weights as multiples of 1 / `steps_in_one`.
    steps_in_one: f32,
    weights: Matrix,
    optimizer: Optimizer,
}

impl Layer {
    /// `number` is the layer's place in [`Shape::layers`].
    fn new(number: usize, shape: LayerShape, random: &mut fastrand::Rng) -> Self {
        let is_output = number > 1 && number % 2 == 1;
        let spread = if is_output { 0.03 } else { (3.0 / shape.inputs as f32).sqrt() };
        let columns = shape.inputs + usize::from(!shape.is_linear);
        // The network starts from the mean of west and north, with one sharp distribution and one wider one.
        let weights = Matrix::from_fn(shape.units, columns, |unit, input| match unit {
            _ if shape.is_linear => 0.5 * f32::from(input == unit * TAPS + 1),
            _ if input < shape.inputs => spread * (2.0 * random.f32() - 1.0),
            2 if is_output => -2.0,
            3 if is_output => -1.0,
            _ => 0.0,
        });
        let steps_in_one =
            if shape.is_linear { 256.0 } else { [32.0, 64.0][usize::from(is_output)] };
        Self { shape, steps_in_one, weights, optimizer: Optimizer::new(shape.units, columns) }
    }

    fn units(&self) -> Vec<Unit> {
        let integer =
            |unit, input| (self.weights.get(unit, input) * self.steps_in_one).round() as i32;
        let unit = |unit| Unit {
            weights: (0..self.shape.inputs).map(|input| integer(unit, input)).collect(),
            bias: if self.shape.is_linear { 0 } else { integer(unit, self.shape.inputs) },
        };
        (0..self.shape.units).map(unit).collect()
    }

    /// Gives the weights as the format would store them. The gradient passes straight through that rounding.
    fn rounded(&self, passes_gradient_on: bool) -> Weights {
        let mut stored = self.weights.clone();
        for weight in &mut stored.numbers {
            *weight = rounded(*weight, self.steps_in_one);
        }
        Weights::new(&stored, if passes_gradient_on { self.shape.inputs } else { 0 })
    }

    fn descend(&mut self, gradient: &Matrix, rate: f32) {
        let (rate, kept) = if self.shape.is_linear {
            (rate * LINEAR_RATE, 1.0)
        } else {
            (rate, 1.0 - rate * WEIGHT_DECAY)
        };
        let (direction, stride) = (self.optimizer.direction(gradient), gradient.stride());
        let limits =
            [self.shape.largest_weight(), WIDE].map(|limit| limit as f32 / self.steps_in_one);
        for (row, direction) in
            self.weights.numbers.chunks_mut(stride).zip(direction.numbers.chunks(stride))
        {
            for (input, (weight, direction)) in row.iter_mut().zip(direction).enumerate() {
                let limit = limits[usize::from(input >= self.shape.inputs)];
                *weight = (*weight * kept - rate * direction).clamp(-limit, limit);
            }
        }
    }
}

/// Fits one network to images of one pixel type. `after_step` may stop it by failing.
pub(crate) fn fit(
    images: &[RankedPixels],
    Schedule { size, steps, blocks_per_step, most_blocks }: Schedule,
    after_step: &mut dyn FnMut() -> Result<()>,
) -> Result<Fitted> {
    let (grid, spread) = (images[0].grid, Spread::new(images));
    let shape = Shape { channels: grid.channels(), size };
    let plain = Samples {
        channels: shape.channels,
        bits: grid.pixel_type.coded_bits(),
        subtracts_green: false,
    };
    let samples = Samples { subtracts_green: spread.suits_subtracting_green(plain), ..plain };
    let count =
        most_blocks.min(steps * blocks_per_step).min(spread.pixels.div_ceil(BLOCK as u64) as usize);
    memory::check_available(count * BLOCK * (13 + 19 * shape.channels))?;
    let blocks = spread.blocks(shape, samples, count);

    let mut random = fastrand::Rng::with_seed(1);
    let mut layers: Vec<_> = shape
        .layers()
        .enumerate()
        .map(|(number, shape)| Layer::new(number, shape, &mut random))
        .collect();
    let zeros =
        || layers.iter().map(|layer| Matrix::zeros(layer.weights.rows, layer.weights.columns));
    let mut passes: Vec<_> =
        (0..blocks_per_step).map(|_| Pass::new(shape, samples.bits, zeros().collect())).collect();
    let (last_steps, mut last_bits) = (steps.div_ceil(8), 0.0);
    let (mut rewinder, mut stretch_bits) = (Rewinder::new(&layers), 0.0);
    for step in 0..steps {
        let weights: Vec<_> =
            layers.iter().enumerate().map(|(number, layer)| layer.rounded(number > 1)).collect();
        let run = |(number, pass): (usize, &mut Pass)| {
            pass.gradients.iter_mut().for_each(|gradient| gradient.numbers.fill(0.0));
            pass.run(&weights, &blocks[(step * blocks_per_step + number) % count])
        };
        // The sum is taken in order, so that it does not depend on the threads.
        let bits: f32 = passes.par_iter_mut().enumerate().map(run).collect::<Vec<_>>().iter().sum();
        stretch_bits += bits;
        if step >= steps - last_steps {
            last_bits += f64::from(bits);
        }
        let rate =
            PEAK_RATE * ((step + 1) as f32 / RISING_STEPS).min(1.0 - step as f32 / steps as f32);
        layers.par_iter_mut().enumerate().for_each(|(number, layer)| {
            let mut gradient = passes[0].gradients[number].clone();
            for pass in &passes[1..] {
                let parts = &pass.gradients[number].numbers;
                gradient.numbers.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
            }
            layer.descend(&gradient, rate);
        });
        // Stretches are counted from the end, so that the last one is judged too.
        if (steps - 1 - step).is_multiple_of(STRETCH) {
            let loss = std::mem::take(&mut stretch_bits) / STRETCH.min(step + 1) as f32;
            rewinder.end_stretch(&mut layers, loss);
        }
        after_step()?;
    }
    let layers = layers.iter().map(Layer::units).collect();
    Ok(Fitted {
        network: Network { shape, subtracts_green: samples.subtracts_green, layers },
        stream_bytes: last_bits / 8.0 / (last_steps * blocks_per_step * BLOCK) as f64
            * spread.pixels as f64,
    })
}
