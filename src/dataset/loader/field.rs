//! What a loader takes from each image of a field.

use crate::error::{Error, Result};
use crate::layout::Layout;

/// An image field of a [`Loader`](crate::dataset::Loader), with more settings than its layout.
#[derive(Clone, Debug)]
pub struct ImageField {
    pub(super) layout: Layout,
    pub(super) pages: Pages,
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
        Self { layout, pages: Pages::Only }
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
