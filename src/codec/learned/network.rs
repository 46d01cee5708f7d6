//! The network that a `learned` file carries, and its bytes.

use crate::codec::bits::{BitReader, BitWriter, Damaged, signed, unzigzag, zigzag};
use std::ops::RangeInclusive;

/// A network of size `s` has `16 * s` units in its trunk, and `8 * s` in each head.
pub(crate) const SIZES: RangeInclusive<usize> = 1..=3;
/// The network sees this many neighbours of a pixel, beside the west one.
pub(super) const TAPS: usize = 12;
/// A head gives two means, two scales, and the share of the first distribution.
pub(super) const OUTPUTS: usize = 5;

/// These are the largest magnitudes of a weight of a hidden or output unit, and of any other number.
pub(super) const NARROW: i32 = 127;
pub(super) const WIDE: i32 = 1023;
const BIAS_BITS: u32 = 11;
const RICE_PARAMETER_BITS: u32 = 3;
const LONGEST_UNARY: u32 = 31;

/// All that decides how many weights a network has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub channels: usize,
    pub size: usize,
}

#[derive(Clone, Copy)]
pub(super) struct LayerShape {
    pub units: usize,
    pub inputs: usize,
    /// Only the linear path has no biases, and only it has `WIDE` weights.
    pub is_linear: bool,
}

impl LayerShape {
    pub fn largest_weight(self) -> i32 {
        if self.is_linear { WIDE } else { NARROW }
    }
}

impl Shape {
    pub(super) fn taps(self) -> usize {
        TAPS * self.channels
    }

    /// Gives the number of the trunk's inputs that follow the taps.
    pub(super) fn hints(self) -> usize {
        5 + 2 * self.channels
    }

    pub(super) fn trunk(self) -> usize {
        16 * self.size
    }

    pub(super) fn head(self) -> usize {
        8 * self.size
    }

    /// Gives the number of inputs that tell a channel's head about the channels before it.
    pub(super) fn seen(channel: usize) -> usize {
        2 * channel.min(2)
    }

    /// Gives the linear path, the trunk, and then each channel's hidden and output layers.
    pub(super) fn layers(self) -> impl Iterator<Item = LayerShape> {
        let layer = |units, inputs| LayerShape { units, inputs, is_linear: false };
        let linear = LayerShape { is_linear: true, ..layer(self.channels, self.taps()) };
        let heads = (0..self.channels).map(Self::seen).flat_map(move |seen| {
            [layer(self.head(), self.trunk() + seen), layer(OUTPUTS, self.head() + seen)]
        });
        [linear, layer(self.trunk(), self.taps() + self.hints())].into_iter().chain(heads)
    }

    pub fn weight_count(self) -> usize {
        self.layers().map(|layer| layer.units * layer.inputs).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Unit {
    pub weights: Vec<i32>,
    pub bias: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Network {
    pub(super) shape: Shape,
    /// It is set if red and blue are predicted as differences from green, or the second of two channels from the first.
    pub(super) subtracts_green: bool,
    /// These are in the order of [`Shape::layers`].
    pub(super) layers: Vec<Vec<Unit>>,
}

impl Network {
    pub(super) fn linear(&self) -> &[Unit] {
        &self.layers[0]
    }

    pub(super) fn trunk(&self) -> &[Unit] {
        &self.layers[1]
    }

    /// Gives a channel's hidden units and its output units.
    pub(super) fn head(&self, channel: usize) -> (&[Unit], &[Unit]) {
        (&self.layers[2 + 2 * channel], &self.layers[3 + 2 * channel])
    }

    /// Makes a valid network that predicts nothing. The seed picks its size, and whether its numbers are small, spread
    /// over their whole range, or all at its ends.
    pub fn arbitrary(channels: usize, seed: u64) -> Self {
        let shape = Shape { channels, size: SIZES.start() + seed as usize % SIZES.count() };
        let mut random = fastrand::Rng::with_seed(seed);
        let mut number = |largest: i32| match seed / 3 % 4 {
            0 => random.i32(-8..=8),
            1 => random.i32(-largest..=largest),
            2 => [-largest, largest][random.usize(..2)],
            _ => [-largest, largest][seed as usize / 12 % 2],
        };
        let mut unit = |layer: LayerShape| Unit {
            weights: (0..layer.inputs).map(|_| number(layer.largest_weight())).collect(),
            bias: if layer.is_linear { 0 } else { number(WIDE) },
        };
        let layers = shape.layers().map(|layer| (0..layer.units).map(|_| unit(layer)).collect());
        Self { shape, subtracts_green: channels > 1 && seed % 2 == 1, layers: layers.collect() }
    }

    /// Appends the network as whole words.
    pub(super) fn write(&self, piece: &mut Vec<u8>) {
        let mut writer = BitWriter::default();
        writer.put(self.shape.size as u32, 8);
        writer.put(self.subtracts_green.into(), 8);
        for (layer, units) in self.shape.layers().zip(&self.layers) {
            for Unit { weights, bias } in units {
                let numbers = || weights.iter().map(|&weight| zigzag(weight));
                let low_bits = (0..1 << RICE_PARAMETER_BITS)
                    .filter(|&bits| numbers().all(|number| number >> bits <= LONGEST_UNARY))
                    .min_by_key(|&bits| {
                        numbers().map(|number| (number >> bits) + bits).sum::<u32>()
                    })
                    .expect("the last parameter suits every weight");
                writer.put(low_bits, RICE_PARAMETER_BITS);
                for number in numbers() {
                    writer.put_unary(number >> low_bits);
                    writer.put(number % (1 << low_bits), low_bits);
                }
                if !layer.is_linear {
                    writer.put(*bias as u32 % (1 << BIAS_BITS), BIAS_BITS);
                }
            }
        }
        piece.extend(writer.finish());
        piece.resize(piece.len().next_multiple_of(4), 0);
    }

    pub(super) fn parse(piece: &[u8], channels: usize) -> Result<Self, Damaged> {
        let mut reader = BitReader::new(piece);
        let (shape, green) = (Shape { channels, size: reader.take(8) as usize }, reader.take(8));
        if !SIZES.contains(&shape.size) || green > u32::from(channels > 1) {
            return Err(Damaged);
        }
        let within =
            |number: i32, largest| if number.abs() <= largest { Ok(number) } else { Err(Damaged) };
        let mut unit = |layer: LayerShape| {
            let low_bits = reader.take(RICE_PARAMETER_BITS);
            let mut weights = Vec::with_capacity(layer.inputs);
            for _ in 0..layer.inputs {
                let number = reader.take_unary(LONGEST_UNARY)? << low_bits | reader.take(low_bits);
                weights.push(within(unzigzag(number), layer.largest_weight())?);
            }
            let bias = if layer.is_linear { 0 } else { signed(reader.take(BIAS_BITS), BIAS_BITS) };
            Ok(Unit { weights, bias: within(bias, WIDE)? })
        };
        let layers = shape.layers().map(|layer| (0..layer.units).map(|_| unit(layer)).collect());
        let layers = layers.collect::<Result<_, _>>()?;
        if 4 * reader.position.div_ceil(32) != piece.len() {
            return Err(Damaged);
        }
        Ok(Self { shape, subtracts_green: green == 1, layers })
    }
}
