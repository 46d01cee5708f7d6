//! What a loader yields.

use super::placement::Placement;
use crate::error::Error;
use crate::layout::Layout;
use std::collections::BTreeMap;

/// A batch of decoded samples. `T` holds the pixels: it is a `Vec<u8>` or a GPU buffer.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch<T> {
    /// The samples' numbers, by which the dataset gives their keys and classes.
    pub samples: Vec<usize>,
    /// The region that each sample shows, and how it was flipped and turned.
    pub placements: Vec<Placement>,
    /// For each sample, whether it is there only to keep the ranks in step. Such a sample also comes in another batch
    /// of the epoch, so leave it out of a metric.
    pub repeats: Vec<bool>,
    /// Each field that was asked for as an image.
    pub images: BTreeMap<String, Images<T>>,
    /// Each field that was asked for as bytes.
    pub bytes: BTreeMap<String, Vec<Vec<u8>>>,
    /// The error of each bad sample that was left out.
    pub skipped: Vec<Error>,
}

/// One image field of a batch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Images<T> {
    /// The pixels, with `pages` slots for each sample, starting at byte 0.
    pub data: T,
    /// The size of the slots, and the order of their pixels and channels.
    pub layout: Layout,
    /// The number of slots that a sample has. It is 1 unless the [field](crate::dataset::ImageField) takes more pages.
    pub pages: u32,
}
