//! Chooses each sample's region, its size in the slot, and its flips and turns.
//!
//! Lengths here count *cells*. A cell is the smallest square that has whole pixels in every field, so it is one pixel
//! unless a field is downscaled. That keeps the fields aligned.
//!
//! The choices depend on the seed, the epoch and the sample, and not on its batch or rank. Saved states rely on the
//! order of the random draws.

use super::options::{Fit, LoaderOptions, Resize};
use super::order::{Draw, SplitMix64};
use super::placement::{Placement, SampleInfo};
use crate::error::Result;
use crate::image::MAX_SIDE;
use crate::layout::{Axis, Transform};
use std::array;

/// A width and a height, or a column and a row.
type Pair = [i64; 2];

/// A random resized crop takes the middle of the image after this many regions that did not fit in it.
const RESIZED_CROP_ATTEMPTS: usize = 10;

/// What all fields of a loader share.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    /// The side of a cell, in the pixels of a field that is not downscaled.
    pub cell: u32,
    /// The width and height of such a field's slots, if they are fixed.
    pub crop: Option<(u32, u32)>,
}

/// The choices for one sample. A region is resized, and the slot shows a window of the result.
pub(super) struct Cut {
    pub placement: Placement,
    cell: u32,
    start: Pair,
    region: Pair,
    resized: Pair,
    offset: Pair,
    window: Pair,
}

impl Geometry {
    /// Cuts a sample whose images have this width and height in pixels.
    pub fn cut(
        self,
        options: &LoaderOptions,
        epoch: u64,
        draw: Draw,
        key: &str,
        (width, height): (u32, u32),
    ) -> Result<Cut> {
        let numbers = [options.seed, epoch, draw.sample as u64, draw.occurrence.into(), 0];
        // The first generator gives the flip and the crop's place, and the second all else.
        let mut first = SplitMix64::of(&numbers[..3 + usize::from(draw.occurrence > 0)]);
        let mut second = SplitMix64::of(&numbers);
        let mut flip = first.below(2) == 1 && options.flip;
        let mut vflip = second.below(2) == 1 && options.vflip;
        let mut turns = second.below(4) as u8 * u8::from(options.rot90);

        let cell = i64::from(self.cell);
        let in_cells = |(width, height): (u32, u32)| {
            [width, height].map(|side| (i64::from(side) / cell).max(1))
        };
        let (image, crop) = (in_cells((width, height)), self.crop.map(in_cells));
        // A margin is negative where the image is smaller than what is taken from it.
        let mut place = |outer: Pair, inner: Pair, halve: fn(i64) -> i64| -> Pair {
            array::from_fn(|axis| match (options.fit, outer[axis] - inner[axis]) {
                (Fit::RandomCrop, margin) => {
                    margin.min(0) + first.below(margin.unsigned_abs() + 1) as i64
                }
                (_, margin) => halve(margin),
            })
        };

        let mut resize = options.resize;
        let (start, region) = if let Some(placer) = &options.placer {
            let sample =
                SampleInfo { sample: draw.sample, key, width, height, epoch, seed: second.next() };
            let chosen = placer.place(&sample, |chosen| self.check(chosen))?;
            (flip, vflip, turns) =
                (flip ^ chosen.flip, vflip ^ chosen.vflip, (turns + chosen.turns) % 4);
            (
                [chosen.x, chosen.y].map(|at| i64::from(at) / cell),
                in_cells((chosen.width, chosen.height)),
            )
        } else if let Some([area, ratio]) = options.resized_crop {
            random_region(image, area, ratio, &mut second)
        } else if let Some(crop) = crop.filter(|_| options.scale.is_some() || resize.is_none()) {
            // The region is made whole in the source, so that the placement says exactly what the slot shows.
            let factor = options.scale.map_or(1.0, |range| second.between(range));
            let resized = resize.take().map_or(image, |resize| resized_size(resize, image, cell));
            let region = array::from_fn(|axis| {
                let length = (crop[axis] * image[axis]) as f64 / (resized[axis] as f64 * factor);
                (length.round() as i64).clamp(1, i64::from(MAX_SIDE) / cell)
            });
            (place(image, region, |margin| margin / 2), region)
        } else {
            ([0, 0], image)
        };
        let resized =
            resize.map_or(crop.unwrap_or(region), |resize| resized_size(resize, region, cell));
        let window = crop.unwrap_or(resized);
        let offset = place(resized, window, center_as_torchvision_does);

        let in_source = |axis: usize, at: i64| {
            (at as f64 * (cell * region[axis]) as f64 / resized[axis] as f64).round() as i64
        };
        let [x, y] =
            array::from_fn(|axis| (cell * start[axis] + in_source(axis, offset[axis])) as i32);
        let [width, height] = array::from_fn(|axis| in_source(axis, window[axis]).max(1) as u32);
        let placement = Placement { x, y, width, height, flip, vflip, turns };
        Ok(Cut { placement, cell: self.cell, start, region, resized, offset, window })
    }

    /// Judges a region that the caller's function gave.
    fn check(self, placement: &Placement) -> Result<(), String> {
        let Placement { x, y, width, height, turns, .. } = *placement;
        let numbers = [x.unsigned_abs(), y.unsigned_abs(), width, height];
        let cause = if width == 0 || height == 0 {
            "is empty".into()
        } else if numbers.iter().any(|&number| number > MAX_SIDE) {
            format!("has a number beyond {MAX_SIDE}")
        } else if numbers.iter().any(|number| !number.is_multiple_of(self.cell)) {
            format!("must have multiples of {}, because of a field's downscale", self.cell)
        } else if turns > 3
            || (turns % 2 == 1 && self.crop.is_some_and(|(width, height)| width != height))
        {
            format!(
                "cannot have {turns} quarter turns; there are 0 to 3, and an odd number needs a square crop"
            )
        } else {
            return Ok(());
        };
        Err(format!("the region of {width}x{height} at {x},{y} {cause}"))
    }
}

/// Halves a margin, and rounds a half to the even number.
fn center_as_torchvision_does(margin: i64) -> i64 {
    margin / 2 + i64::from(margin % 4 == 3)
}

fn resized_size(resize: Resize, size: Pair, cell: i64) -> Pair {
    match resize {
        Resize::Exact(width, height) => [width, height].map(|side| i64::from(side) / cell),
        Resize::ShorterSide(shorter) => {
            let longest = i64::from(i32::MAX) / cell;
            size.map(|side| (i64::from(shorter) / cell * side / size[0].min(size[1])).min(longest))
        }
    }
}

/// Gives the corner and the size of a region, with the distribution that torchvision's `RandomResizedCrop` has.
fn random_region(
    image: Pair,
    area: [f64; 2],
    ratio: [f64; 2],
    random: &mut SplitMix64,
) -> (Pair, Pair) {
    let [width, height] = image.map(|side| side as f64);
    for _ in 0..RESIZED_CROP_ATTEMPTS {
        let (area, ratio) =
            (width * height * random.between(area), random.between(ratio.map(f64::ln)).exp());
        let region = [area * ratio, area / ratio].map(|square| square.sqrt().round() as i64);
        if (0..2).all(|axis| (1..=image[axis]).contains(&region[axis])) {
            return (
                array::from_fn(|axis| random.below((image[axis] - region[axis]) as u64 + 1) as i64),
                region,
            );
        }
    }
    let region = [width.min(height * ratio[1]), height.min(width / ratio[0])]
        .map(|side| (side.round() as i64).max(1));
    (array::from_fn(|axis| (image[axis] - region[axis]) / 2), region)
}

impl Cut {
    /// Gives the transform for an image that is stored this many times smaller than the full size, and whose slot is
    /// `downscale` times smaller.
    pub fn transform(&self, stored_downscale: u32, downscale: u32) -> Transform {
        let Placement { flip, vflip, turns, .. } = self.placement;
        // A quarter turn is a mirroring and a transposition, and a half turn is two mirrorings.
        let mirrors = [flip ^ matches!(turns, 1 | 2), vflip ^ matches!(turns, 2 | 3)];
        let [source, slot] =
            [stored_downscale, downscale].map(|factor| i64::from(self.cell / factor));
        let axis = |axis: usize| Axis {
            start: source * self.start[axis],
            length: (source * self.region[axis]) as u32,
            resized: (slot * self.resized[axis]) as u32,
            offset: slot * self.offset[axis],
            count: (slot * self.window[axis]) as u32,
            mirror: mirrors[axis],
        };
        Transform { axes: array::from_fn(axis), transposes: turns % 2 == 1 }
    }
}
