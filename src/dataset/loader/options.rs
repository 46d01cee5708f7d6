//! The options of a loader.

use super::field::ImageField;
use super::placement::{Placement, Placer, SampleInfo};
use crate::layout::Layout;
use crate::limits::Limits;
use std::error::Error;

/// How images of different sizes are fitted into one batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fit {
    /// Crops the middle of each image to the layouts' size. A smaller image is padded on all sides.
    #[default]
    CenterCrop,
    /// Crops to the layouts' size at a random place. A smaller image lies at a random place in the padding.
    RandomCrop,
    /// Keeps images whole, and pads them on the right and below to the batch's largest width and height.
    /// The layouts' size is ignored.
    Largest,
}

/// The size that [`LoaderOptions::resize`] gives each image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Resize {
    /// The shorter side gets this many pixels, and the image keeps its shape.
    ShorterSide(u32),
    /// The image gets this width and height.
    Exact(u32, u32),
}

/// The settings of a [`Loader`](crate::dataset::Loader).
#[derive(Clone, Debug)]
pub struct LoaderOptions {
    pub(super) batch_size: usize,
    pub(super) images: Vec<(String, ImageField)>,
    pub(super) bytes: Vec<String>,
    pub(super) fit: Fit,
    pub(super) same_size: bool,
    pub(super) resize: Option<Resize>,
    /// Each range here is a least and a greatest value.
    pub(super) scale: Option<[f64; 2]>,
    /// These are the ranges of the area and of the aspect ratio.
    pub(super) resized_crop: Option<[[f64; 2]; 2]>,
    pub(super) placer: Option<Placer>,
    pub(super) flip: bool,
    pub(super) vflip: bool,
    pub(super) rot90: bool,
    pub(super) shuffle: bool,
    pub(super) seed: u64,
    pub(super) rank: usize,
    pub(super) world_size: usize,
    pub(super) drop_last: bool,
    pub(super) equal_shares: bool,
    pub(super) skip_bad: bool,
    pub(super) prefetch: usize,
    pub(super) limits: Limits,
    pub(crate) threads: usize,
    pub(crate) resident: bool,
}

impl LoaderOptions {
    /// Starts with batches of `batch_size` samples, in the dataset's order, and with no fields.
    pub fn new(batch_size: usize) -> Self {
        Self {
            batch_size,
            images: Vec::new(),
            bytes: Vec::new(),
            fit: Fit::default(),
            same_size: true,
            resize: None,
            scale: None,
            resized_crop: None,
            placer: None,
            flip: false,
            vflip: false,
            rot90: false,
            shuffle: false,
            seed: 0,
            rank: 0,
            world_size: 1,
            drop_last: false,
            equal_shares: false,
            skip_bad: false,
            prefetch: 3,
            limits: Limits::default(),
            threads: 0,
            resident: false,
        }
    }

    /// Adds a field to decode. The layout's strides are ignored, because slots are always packed.
    ///
    /// An image that is not an L3 file, such as a JPEG, is first decoded on the CPU by its own codec.
    #[must_use]
    pub fn image(self, field: &str, layout: Layout) -> Self {
        self.image_field(field, ImageField::new(layout))
    }

    /// Does what [`Self::image`] does, for a field that needs more settings than its layout.
    #[must_use]
    pub fn image_field(mut self, field: &str, settings: ImageField) -> Self {
        self.images.push((field.into(), settings));
        self
    }

    /// Adds a field whose files are returned as bytes.
    #[must_use]
    pub fn bytes(mut self, field: &str) -> Self {
        self.bytes.push(field.into());
        self
    }

    /// Sets how images are cropped or padded. A sample's images share one crop.
    #[must_use]
    pub fn fit(mut self, fit: Fit) -> Self {
        self.fit = fit;
        self
    }

    /// Sets whether a sample is bad if its images differ in size, as it is by default. Turning this
    /// off needs [`Fit::Largest`]. Fields that differ by a whole factor need [`ImageField::downscale`] instead.
    #[must_use]
    pub fn same_size(mut self, same_size: bool) -> Self {
        self.same_size = same_size;
        self
    }

    /// Resizes each image before it is cropped or padded.
    #[must_use]
    pub fn resize(mut self, resize: Resize) -> Self {
        self.resize = Some(resize);
        self
    }

    /// Rescales each sample by a random factor from `least` to `most`, before it is cropped. It needs a [`Fit`] that crops.
    #[must_use]
    pub fn scale(mut self, least: f64, most: f64) -> Self {
        self.scale = Some([least, most]);
        self
    }

    /// Resizes a random region of each sample to the layouts' size, as torchvision's `RandomResizedCrop` does. The
    /// region's share of the image's area is in the range `area`, and its width over its height in the range `ratio`.
    #[must_use]
    pub fn resized_crop(mut self, area: [f64; 2], ratio: [f64; 2]) -> Self {
        self.resized_crop = Some([area, ratio]);
        self
    }

    /// Has a function choose each sample's region, which then takes the place of the whole image. Without
    /// [`Self::resize`], the region is resized to the layouts' size, unless the fit is [`Fit::Largest`].
    ///
    /// The loader's threads call it, in no set order. If it fails, so does the batch, and the loader's error leads to
    /// the function's through `source`. Random flips and turns are combined with those that it asks for.
    #[must_use]
    pub fn placement(
        mut self,
        choose: impl Fn(&SampleInfo) -> Result<Placement, Box<dyn Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.placer = Some(Placer::new(choose));
        self
    }

    /// Sets whether a random half of the samples have top and bottom swapped, in all their images.
    #[must_use]
    pub fn vflip(mut self, vflip: bool) -> Self {
        self.vflip = vflip;
        self
    }

    /// Sets whether each sample is turned by a random number of quarter turns. A crop must then be square.
    #[must_use]
    pub fn rot90(mut self, rot90: bool) -> Self {
        self.rot90 = rot90;
        self
    }

    /// Sets whether a random half of the samples have left and right swapped, in all their images.
    #[must_use]
    pub fn flip(mut self, flip: bool) -> Self {
        self.flip = flip;
        self
    }

    /// Sets whether each epoch has an order of its own.
    #[must_use]
    pub fn shuffle(mut self, shuffle: bool) -> Self {
        self.shuffle = shuffle;
        self
    }

    /// Sets the seed, which is 0 by default. Together with the epoch it decides the order, the crops and the
    /// flips. All ranks need the same seed.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Makes this one of `world_size` loaders that split each epoch and get the same number of batches.
    ///
    /// Each sample goes to one of them, and their last batches may be smaller. Only a rank with fewer
    /// samples than batches, as with batches of 1, [repeats](crate::dataset::Batch::repeats) a sample.
    #[must_use]
    pub fn rank(mut self, rank: usize, world_size: usize) -> Self {
        (self.rank, self.world_size) = (rank, world_size);
        self
    }

    /// Sets whether the samples that would not fill a batch on every rank are left out.
    #[must_use]
    pub fn drop_last(mut self, drop_last: bool) -> Self {
        self.drop_last = drop_last;
        self
    }

    /// Sets whether all ranks get equally many samples, as they do from PyTorch's `DistributedSampler`. A rank that
    /// would have one too few [repeats](crate::dataset::Batch::repeats) one from the start of the epoch.
    #[must_use]
    pub fn equal_shares(mut self, equal_shares: bool) -> Self {
        self.equal_shares = equal_shares;
        self
    }

    /// Sets whether a bad sample is left out of its batch and named in
    /// [`Batch::skipped`](crate::dataset::Batch::skipped), instead of failing the batch.
    ///
    /// A sample is bad if it is damaged or does not suit the options. A failure of the system, such as a
    /// missing file, a read error or a lack of memory, always fails the batch.
    ///
    /// With several ranks, a batch that would be empty gets a later sample, so that they stay in step.
    #[must_use]
    pub fn skip_bad(mut self, skip_bad: bool) -> Self {
        self.skip_bad = skip_bad;
        self
    }

    /// Sets how many batches are read and decoded ahead, at once: 1 to 64, and 3 by default. From an object store,
    /// it is raised until the batches hold as many samples as [requests are to be in flight](crate::dataset::RemoteOptions::in_flight).
    #[must_use]
    pub fn prefetch(mut self, batches: usize) -> Self {
        self.prefetch = batches;
        self
    }

    /// Sets the number of threads that read and decode. The default, 0, means one for each core.
    #[must_use]
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Sets the limits on an image.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Sets whether a loader on a GPU first uploads all coded images, and keeps them there.
    ///
    /// Each image is read only once, so one that could not be read fails its batch in every epoch.
    #[must_use]
    pub fn resident(mut self, resident: bool) -> Self {
        self.resident = resident;
        self
    }
}
