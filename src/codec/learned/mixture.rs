//! A sample's distribution, which is a mixture of two logistic ones, and the rANS slots that it gives each byte.

use std::ops::Range;

/// This is the lower half of the logistic function, from 0 to half of `LOGISTIC_TOP`. The upper half mirrors it.
pub(super) const LOWER_HALF: [u16; 16] =
    [0, 15, 26, 44, 77, 133, 230, 396, 680, 1161, 1961, 3256, 5259, 8152, 11942, 16320];
pub(super) const LOGISTIC_TOP: u32 = 32640;
/// The function is linear between entries, which lie this far apart.
pub(super) const SEGMENT: i32 = 512;
/// It is constant from this far on either side of 0.
pub(super) const REACH: i32 = 15 * SEGMENT;
/// Entries lie this far apart in the argument of 1 / (1 + e^-x). Only fitting needs to know.
pub(super) const SEGMENT_IN_NATURAL_UNITS: f32 = 0.55;

/// This is the mass of all samples together. It leaves one of the 65536 slots for each of the 256 bytes.
pub(super) const ALL_MASS: u32 = 65280 * 65536 + 65535;
/// The sharpest and the widest distribution have these scales, as exponents for [`scaled`].
pub(super) const SCALES: [i32; 2] = [0, 304];

/// Gives entry 0 to 31 of the whole function. The last repeats the one before it.
pub(super) fn logistic_entry(entry: usize) -> u32 {
    match LOWER_HALF.get(entry) {
        Some(&value) => value.into(),
        None => LOGISTIC_TOP - u32::from(LOWER_HALF[30usize.saturating_sub(entry)]),
    }
}

/// Rises from 0 to `LOGISTIC_TOP * SEGMENT`.
pub(super) fn logistic(argument: i32) -> u32 {
    let place = (argument.clamp(-REACH, REACH) + REACH) as u32;
    let (entry, part) = ((place / SEGMENT as u32) as usize, place % SEGMENT as u32);
    logistic_entry(entry) * (SEGMENT as u32 - part) + logistic_entry(entry + 1) * part
}

/// Approximates `number` * 256 / 2^(`exponent` / 16). The number's magnitude must be under 2^23.
pub(super) const fn scaled(number: i32, exponent: i32) -> i32 {
    let fraction = exponent % 16;
    (number * (256 - fraction * (688 - 11 * fraction) / 64)) >> (exponent / 16)
}

pub(super) struct Mixture {
    /// A sample has this many bits: 8 or 16.
    pub bits: u32,
    /// These are in 64ths of a sample.
    pub means: [i32; 2],
    pub scales: [i32; 2],
    /// The first distribution has this many 256ths of the mass: 1 to 255.
    pub share: u32,
}

impl Mixture {
    /// Gives the mass of the samples below `edge`. It rises with every sample.
    fn mass_below(&self, edge: u32) -> u32 {
        if edge == 0 {
            return 0;
        } else if edge == 1 << self.bits {
            return ALL_MASS;
        }
        let [first, second] = [0, 1].map(|part| {
            logistic(scaled(64 * edge as i32 - 32 - self.means[part], self.scales[part]))
        });
        self.share * first + (256 - self.share) * second + edge
    }

    /// Gives the first slot of a value of the sample's high byte, which is the only byte of an 8-bit sample. The
    /// value 256 gives the end of the slots.
    pub fn high_slot(&self, byte: u32) -> u32 {
        (self.mass_below(byte << (self.bits - 8)) >> 16) + byte
    }

    /// Does the same for the low byte of a 16-bit sample that has this `high` byte.
    pub fn low_slot(&self, high: u32, byte: u32) -> u32 {
        if byte == 256 {
            return 65536;
        }
        let mass = |byte| self.mass_below(256 * high + byte) - self.mass_below(256 * high);
        let top_bits = |part: u32| part << mass(256).leading_zeros() >> 16;
        ((top_bits(mass(byte)) * ((65280 << 15) / top_bits(mass(256)))) >> 15) + byte
    }

    /// Gives the slots of each of a sample's bytes, the high one first.
    pub fn slots_of(&self, sample: u32) -> impl Iterator<Item = Range<u32>> {
        let (high, low) = (sample >> (self.bits - 8), sample % 256);
        let second = || self.low_slot(high, low)..self.low_slot(high, low + 1);
        std::iter::once(self.high_slot(high)..self.high_slot(high + 1))
            .chain((self.bits == 16).then(second))
    }
}
