//! The pixels that a network is fitted to, each with its context.

use crate::codec::learned::context::{Context, Samples};
use crate::codec::learned::network::Shape;
use crate::codec::learned::{RankedPixels, SIDE};
use rayon::prelude::*;

/// A block has this many pixels. With a power of two, a matrix's rows would compete for the same lines of the cache.
pub(super) const BLOCK: usize = 240;

/// One number for each pixel of a block.
pub(super) type Row = [f32; BLOCK];

pub(super) struct Block {
    /// These rows are the taps and then the hints.
    pub inputs: Vec<[i8; BLOCK]>,
    /// This turns a tap into the trunk's input.
    pub tap_gain: Row,
    /// This is the unit of the network's outputs, in samples.
    pub activity: Row,
    pub targets: Vec<Target>,
}

/// One channel's samples.
#[derive(Clone)]
pub(super) struct Target {
    /// These are the samples less their bases.
    pub offset: Row,
    /// It is -1 for the least possible sample, and 1 for the greatest. Those also take the mass beyond them.
    pub end: [i8; BLOCK],
}

/// Puts the pixels of some images in an order that spreads any run of them evenly, and that repeats none before the last.
pub(super) struct Spread<'a> {
    images: &'a [RankedPixels<'a>],
    pub pixels: u64,
    step: u64,
}

impl<'a> Spread<'a> {
    pub fn new(images: &'a [RankedPixels<'a>]) -> Self {
        fn common_divisor(one: u64, other: u64) -> u64 {
            if other == 0 { one } else { common_divisor(other, one % other) }
        }
        let pixels = images.iter().map(RankedPixels::count).sum();
        let golden = (pixels as f64 / std::f64::consts::GOLDEN_RATIO) as u64;
        let step =
            (golden..).find(|&step| common_divisor(pixels, step) == 1).expect("there is one");
        Self { images, pixels, step }
    }

    /// Gives the context and the samples of the pixel that has this number in the order.
    fn example(&self, samples: Samples, number: usize) -> (Context, [i32; 4]) {
        let mut place = (number as u128 * u128::from(self.step) % u128::from(self.pixels)) as u64;
        let mut images = self.images;
        while place >= images[0].count() {
            place -= images[0].count();
            images = &images[1..];
        }
        let (image, width) = (&images[0], u64::from(images[0].grid.width));
        let (x, y) = ((place % width) as usize, (place / width) as usize);
        let (left, top) = (x - x % SIDE, y - y % SIDE);
        let columns = SIDE.min(width as usize - left);
        let pixel = |x, y| image.get(left + x, top + y);
        (Context::new(samples, (x - left, y - top), columns, pixel), image.get(x, y))
    }

    /// Tells whether red and blue change less from pixel to pixel once green is subtracted. Three channels
    /// are likely to be colours, so they get some favour for that.
    pub fn suits_subtracting_green(&self, samples: Samples) -> bool {
        let bits = |subtracts_green| -> u32 {
            let samples = Samples { subtracts_green, ..samples };
            let bits_of = |(context, pixel): (Context, [i32; 4])| {
                let change =
                    |channel| pixel[channel] - samples.base(&context.west, &pixel, channel);
                (1..samples.channels.min(3))
                    .map(|channel| (2 * change(channel).unsigned_abs() + 1).ilog2())
                    .sum::<u32>()
            };
            (0..4096).map(|number| bits_of(self.example(samples, number))).sum()
        };
        let favour = if samples.channels >= 3 { 9 } else { 8 };
        8 * bits(true) < favour * bits(false)
    }

    pub fn blocks(&self, shape: Shape, samples: Samples, count: usize) -> Vec<Block> {
        (0..count).into_par_iter().map(|number| self.block(shape, samples, number)).collect()
    }

    fn block(&self, shape: Shape, samples: Samples, number: usize) -> Block {
        let mut block = Block {
            inputs: vec![[0; BLOCK]; shape.taps() + shape.hints()],
            tap_gain: [0.0; BLOCK],
            activity: [0.0; BLOCK],
            targets: vec![Target { offset: [0.0; BLOCK], end: [0; BLOCK] }; shape.channels],
        };
        for place in 0..BLOCK {
            let (context, pixel) = self.example(samples, number * BLOCK + place);
            let (taps, hints) = block.inputs.split_at_mut(shape.taps());
            for (rows, inputs) in [(taps, context.taps.as_flattened()), (hints, &context.hints)] {
                rows.iter_mut().zip(inputs).for_each(|(row, &input)| row[place] = input as i8);
            }
            let activity = (context.level as f32 / 16.0 - 2.0).exp2();
            block.tap_gain[place] = 1.0 / activity;
            block.activity[place] = activity * (1 << context.shift) as f32;
            for (channel, Target { offset, end }) in block.targets.iter_mut().enumerate() {
                let sample = pixel[channel];
                offset[place] = (sample - samples.base(&context.west, &pixel, channel)) as f32;
                end[place] = i8::from(sample == (1 << samples.bits) - 1) - i8::from(sample == 0);
            }
        }
        block
    }
}
