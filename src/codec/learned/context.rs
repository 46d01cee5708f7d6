//! What the network is told about a pixel. docs/learned-format.md gives the same steps in words.

use super::network::TAPS;
use crate::codec::bits::{bit_length, signed};

/// A patch has this many pixels on each side.
pub(crate) const SIDE: usize = 64;

/// A pixel's samples in the order in which they are coded: green comes before red. Missing channels are 0.
pub(super) type Pixel = [i32; 4];

/// Gives the channel of the image that is coded at this place in the order, or the other way round.
pub(super) fn stored_channel(channel: usize, channels: usize) -> usize {
    if channels >= 3 && channel < 2 { 1 - channel } else { channel }
}

/// These are the taps' columns and rows, counted from the pixel. A shader takes each four as one word.
#[rustfmt::skip]
pub(super) const OFFSETS: [(isize, isize); TAPS] = [
    (-1, -1), (0, -1), (1, -1), (2, -1),
    (-1, -2), (0, -2), (1, -2), (2, -2),
    (-2, 0), (-3, 0), (-2, -1), (-2, -2),
];

/// How the samples of an image are coded.
#[derive(Clone, Copy)]
pub(super) struct Samples {
    pub channels: usize,
    /// It is 8 or 16.
    pub bits: u32,
    pub subtracts_green: bool,
}

impl Samples {
    pub fn follows_green(self, channel: usize) -> bool {
        self.subtracts_green && (channel == 1 || channel == 2)
    }

    /// Gives the number from which the network's means are counted. Only the first sample of `pixel` is read, and only
    /// for a later channel.
    pub fn base(self, west: &Pixel, pixel: &Pixel, channel: usize) -> i32 {
        west[channel] + if self.follows_green(channel) { pixel[0] - west[0] } else { 0 }
    }
}

/// Approximates 8 log2(`number`), for a number from 1 to 2^24.
pub(super) fn log(number: i32) -> i32 {
    let whole = number.ilog2() as i32;
    8 * whole + (number << 3 >> whole) - 8
}

pub(super) struct Context {
    pub west: Pixel,
    /// These are each channel's differences from `west`, shifted right by `shift` so that they fit a signed byte.
    pub taps: [[i32; TAPS]; 4],
    pub shift: u32,
    /// The length of all taps as one vector is about 2^(level / 16). It is 32 to 156.
    pub level: i32,
    /// Each fits a signed byte.
    pub hints: [i32; 13],
}

impl Context {
    /// Describes the pixel at `x`, `y` of a patch that has `width` columns. `pixel` gives the earlier pixels.
    #[inline]
    pub fn new(
        samples: Samples,
        (x, y): (usize, usize),
        width: usize,
        pixel: impl Fn(usize, usize) -> Pixel,
    ) -> Self {
        let west = match (x, y) {
            (0, 0) => [0; 4],
            (0, _) => pixel(0, y - 1),
            _ => pixel(x - 1, y),
        };
        let mut taps = [[0; TAPS]; 4];
        for (tap, (across, down)) in OFFSETS.into_iter().enumerate() {
            let near = match x.checked_add_signed(across) {
                _ if y == 0 && (down < 0 || x == 0) => west,
                None if down == 0 => pixel(0, y.saturating_sub(1)),
                column => pixel(column.unwrap_or(0).min(width - 1), y.saturating_add_signed(down)),
            };
            for channel in 0..samples.channels {
                let difference = near[channel] - samples.base(&west, &near, channel);
                taps[channel][tap] = signed(difference as u32, samples.bits);
            }
        }
        let used_bits = taps.as_flattened().iter().fold(0, |bits, tap| bits | tap ^ tap >> 31);
        let shift = bit_length(used_bits as u32).saturating_sub(7);
        taps.as_flattened_mut().iter_mut().for_each(|tap| *tap >>= shift);
        let energy = |numbers: &[i32]| numbers.iter().map(|number| number * number).sum::<i32>();
        let level = log(energy(taps.as_flattened()) + 16 * samples.channels as i32);

        let mut hints = [0; 13];
        hints[0] = (level + 16 * shift as i32) / 2 - 48;
        hints[1..3].copy_from_slice(&[x, y].map(|place| 32 * (place % 2) as i32 - 16));
        hints[3..5].copy_from_slice(&[x, y].map(|place| 32 * i32::from(place == 0)));
        for (channel, t) in taps[..samples.channels].iter().enumerate() {
            let brightness =
                if samples.bits == 8 { west[channel] / 2 } else { log(west[channel] + 1) };
            // These are the errors of the plane through three neighbours, at north, north-east, west and north-west.
            let errors = [
                t[1] - t[0] - t[5] + t[4],
                t[2] - t[1] - t[6] + t[5],
                t[10] - t[8] - t[0],
                t[0] - t[10] - t[4] + t[11],
            ];
            hints[5 + 2 * channel] = brightness - 64;
            hints[6 + 2 * channel] = log(energy(&errors) + 1) - level + 32;
        }
        Self { west, taps, shift, level, hints }
    }
}
