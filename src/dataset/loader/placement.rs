//! Chooses each sample's crop and flip.

use super::options::{Fit, LoaderOptions};
use super::order::SplitMix64;

/// The rectangle of a sample's first image that appears at the top left of its slot. It extends
/// beyond the image's edge where a crop is padded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// Its first column.
    pub x: i32,
    /// Its first row.
    pub y: i32,
    /// Its width.
    pub width: u32,
    /// Its height.
    pub height: u32,
    /// Whether its left and right are swapped.
    pub flip: bool,
}

impl Placement {
    /// Places a sample whose first image has this width and height. The result depends on the seed, the
    /// epoch and the sample, and not on its batch or rank. Saved states rely on the order of the random draws.
    pub(super) fn choose(
        options: &LoaderOptions,
        epoch: u64,
        sample: usize,
        image: (u32, u32),
    ) -> Self {
        let mut random = SplitMix64::of(&[options.seed, epoch, sample as u64]);
        let flip = random.below(2) == 1 && options.flip;
        let (width, height) =
            if options.fit == Fit::Largest { image } else { options.images[0].1.layout.size() };
        // The margin is negative where the image is smaller than the crop.
        let mut start = |margin: i32| match options.fit {
            Fit::RandomCrop => {
                margin.min(0) + random.below(u64::from(margin.unsigned_abs()) + 1) as i32
            }
            Fit::CenterCrop | Fit::Largest => margin / 2,
        };
        let x = start(image.0 as i32 - width as i32);
        let y = start(image.1 as i32 - height as i32);
        Self { x, y, width, height, flip }
    }
}
