//! The head and the codes of a predicted patch.

use super::color::Opening;
use super::header::Header;
use crate::codec::bits::{BitReader, BitWriter};

/// A group has this many samples, whose unary parts must fit 32 bits together. Two groups, one above the
/// other, share a code.
pub(crate) const GROUP: usize = 8;
/// A patch's first codes are written as differences from this one.
pub(crate) const FIRST_CODE: u32 = 2;
/// This is added before the weighted sum is divided by 8. Rounding to the nearest would add 4, but the residual
/// -1 takes fewer bits than 1.
pub(crate) const ROUNDING: i32 = 5;
/// The lowest value of each weight, which is stored as 4 bits above it.
pub(crate) const LOWEST_WEIGHTS: [i32; 4] = [-4, -8, -8, -8];
/// The four weights take this many bits together.
pub(crate) const WEIGHT_BITS: u32 = 16;

/// How a plane's samples are predicted from their neighbours.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Predictor {
    /// The median of west, north and west + north - northwest.
    Median,
    /// The weights, in eighths, of west, northwest, northeast and the previous plane's residual.
    Linear([i32; 4]),
}

/// Tells what a code stands for: whether samples have a unary part, and how many low bits they have.
pub(crate) const fn meaning(code: u32, bits: u32) -> (bool, u32) {
    match code {
        0 => (false, 0),
        _ if code == bits - 1 => (false, bits),
        _ => (true, code - 1),
    }
}

/// What precedes the codes and quotients.
pub(crate) struct Head {
    pub opening: Opening,
    /// The length of the stream's second part, which holds the low bits.
    pub low_bytes: usize,
    /// They are in the order of [`plane_order`](super::color::plane_order).
    pub predictors: [Predictor; 4],
}

impl Head {
    /// The bits of the field `low_bytes`. They suffice for a patch whose samples have nothing but low bits.
    fn low_bytes_bits(header: &Header) -> u32 {
        10 + header.pixel_type.bytes_per_pixel().ilog2()
    }

    /// The bits that [`Self::put`] writes.
    pub fn bits(&self, header: &Header) -> usize {
        let channels = header.channels();
        let linear =
            self.predictors[..channels].iter().filter(|&&predictor| predictor != Predictor::Median);
        let opening = channels * header.sample_bits() as usize + usize::from(channels >= 3);
        opening
            + Self::low_bytes_bits(header) as usize
            + channels
            + WEIGHT_BITS as usize * linear.count()
    }

    pub fn put(&self, stream: &mut BitWriter, header: &Header) {
        self.opening.put(stream, header);
        stream.put(self.low_bytes as u32, Self::low_bytes_bits(header));
        for predictor in &self.predictors[..header.channels()] {
            stream.put((*predictor != Predictor::Median).into(), 1);
            if let Predictor::Linear(weights) = predictor {
                for (weight, lowest) in weights.iter().zip(LOWEST_WEIGHTS) {
                    stream.put((weight - lowest) as u32, 4);
                }
            }
        }
    }

    pub fn take(stream: &mut BitReader, header: &Header) -> Self {
        let opening = Opening::take(stream, header);
        let low_bytes = stream.take(Self::low_bytes_bits(header)) as usize;
        let mut predictors = [Predictor::Median; 4];
        for predictor in &mut predictors[..header.channels()] {
            if stream.take_flag() {
                let stored = stream.take(WEIGHT_BITS) as i32;
                let weights = std::array::from_fn(|i| LOWEST_WEIGHTS[i] + (stored >> (4 * i) & 15));
                *predictor = Predictor::Linear(weights);
            }
        }
        Self { opening, low_bytes, predictors }
    }
}
