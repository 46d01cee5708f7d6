//! What a loader takes from each image of a field.

use crate::error::{Error, Result};
use crate::layout::Layout;

/// An image field of a [`Loader`](crate::dataset::Loader), with more settings than its layout.
#[derive(Clone, Debug)]
pub struct ImageField {
    pub(super) layout: Layout,
    pub(super) pages: Pages,
    interpolation: Option<Interpolation>,
    pub(super) downscale: u32,
}

/// How a resized image's pixels are made. The names in brackets are those of PyTorch's `interpolate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// Blends all pixels that lie under the new one (`bilinear`, with antialiasing).
    Bilinear,
    /// Takes the pixel under the new one's centre (`nearest-exact`), so labels stay labels.
    Nearest,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Pages {
    /// Each image must have just one.
    Only,
    All,
    Listed(Vec<u32>),
}

impl ImageField {
    /// Takes images that have one page. The layout's strides are ignored, because slots are always packed.
    pub fn new(layout: Layout) -> Self {
        Self { layout, pages: Pages::Only, interpolation: None, downscale: 1 }
    }

    /// Gives each sample a slot for each of these pages, which are counted from 0.
    #[must_use]
    pub fn pages(mut self, pages: &[u32]) -> Self {
        self.pages = Pages::Listed(pages.into());
        self
    }

    /// Gives each sample as many slots as the most pages that a sample of its batch has. Spare slots are padded.
    #[must_use]
    pub fn all_pages(mut self) -> Self {
        self.pages = Pages::All;
        self
    }

    /// Sets how it is resized. By default colours are bilinear, and channels that are taken as stored are nearest.
    #[must_use]
    pub fn interpolation(mut self, interpolation: Interpolation) -> Self {
        self.interpolation = Some(interpolation);
        self
    }

    /// Makes the field this many times smaller than the others along each side, from 1 to 256. It shows the same region
    /// as they do, so regions then start and end at multiples of the factor.
    ///
    /// Its layout must be that much smaller too. Its images may be stored at the smaller size, or at the full size to
    /// be shrunk while they load.
    #[must_use]
    pub fn downscale(mut self, factor: u32) -> Self {
        self.downscale = factor;
        self
    }

    pub(super) fn blends(&self) -> bool {
        self.interpolation
            .map_or(!self.layout.channels().is_stored(), |how| how == Interpolation::Bilinear)
    }

    /// Gives the number of slots that an image with this many pages needs. It fails if the image does not suit.
    pub(super) fn slots_for(&self, pages: u32) -> Result<u32> {
        match &self.pages {
            Pages::Only if pages > 1 => Err(Error::invalid(format!(
                "it has {pages} pages; say which to take with the field's `pages`"
            ))),
            Pages::Only | Pages::All => Ok(pages),
            Pages::Listed(listed) => match listed.iter().find(|&&page| page >= pages) {
                Some(page) => Err(Error::invalid(format!(
                    "there is no page {page}; it has {pages}, counted from 0"
                ))),
                None => Ok(listed.len() as u32),
            },
        }
    }

    /// Gives the page that belongs in one of a sample's slots.
    pub(super) fn page_in(&self, slot: u32) -> u32 {
        match &self.pages {
            Pages::Listed(listed) => listed[slot as usize],
            _ => slot,
        }
    }
}
