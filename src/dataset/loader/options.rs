//! The options of a loader.

use super::field::ImageField;
use crate::layout::Layout;
use crate::limits::Limits;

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

/// The settings of a [`Loader`](crate::dataset::Loader).
#[derive(Clone, Debug)]
pub struct LoaderOptions {
    pub(super) batch_size: usize,
    pub(super) images: Vec<(String, ImageField)>,
    pub(super) bytes: Vec<String>,
    pub(super) fit: Fit,
    pub(super) same_size: bool,
    pub(super) flip: bool,
    pub(super) shuffle: bool,
    pub(super) seed: u64,
    pub(super) rank: usize,
    pub(super) world_size: usize,
    pub(super) drop_last: bool,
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
            flip: false,
            shuffle: false,
            seed: 0,
            rank: 0,
            world_size: 1,
            drop_last: false,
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
    /// off, as for super-resolution, needs [`Fit::Largest`].
    #[must_use]
    pub fn same_size(mut self, same_size: bool) -> Self {
        self.same_size = same_size;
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
    /// samples than batches, as with batches of 1, repeats a sample.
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

    /// Sets how many batches are read and decoded ahead, at once: 1 to 64, and 3 by default.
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
