//! Which region of a sample a batch shows, and the caller's function that may choose it.

use crate::error::{Error, Result};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{error, fmt};

type AnyError = Box<dyn error::Error + Send + Sync>;
type Choose = dyn Fn(&SampleInfo) -> Result<Placement, AnyError> + Send + Sync;

/// The region of a sample's images that its slots show, in the pixels of a field that is not downscaled. It extends
/// beyond the image's edge where a slot is padded. It is resized first, then flipped, and then turned.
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
    /// Whether its top and bottom are swapped.
    pub vflip: bool,
    /// The number of quarter turns, anticlockwise: 0 to 3.
    pub turns: u8,
}

impl Placement {
    /// A region that is neither flipped nor turned.
    pub fn new(x: i32, y: i32, width: u32, height: u32) -> Self {
        Self { x, y, width, height, ..Self::default() }
    }
}

/// What [`LoaderOptions::placement`](crate::dataset::LoaderOptions::placement) is told of a sample.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SampleInfo<'a> {
    /// Its number in the dataset.
    pub sample: usize,
    /// Its key.
    pub key: &'a str,
    /// The width of its images.
    pub width: u32,
    /// The height of its images.
    pub height: u32,
    /// The current epoch.
    pub epoch: u64,
    /// A random number for this sample in this epoch. Choices that follow from it are the same after resuming.
    pub seed: u64,
}

/// The caller's function. Its panic reaches the caller, and the loader has no state that it could leave half changed.
#[derive(Clone)]
pub(super) struct Placer(Arc<AssertUnwindSafe<Box<Choose>>>);

impl Placer {
    pub fn new(
        choose: impl Fn(&SampleInfo) -> Result<Placement, AnyError> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(AssertUnwindSafe(Box::new(choose))))
    }

    /// Calls the function, and has `check` judge its answer.
    pub fn place(
        &self,
        sample: &SampleInfo,
        check: impl Fn(&Placement) -> Result<(), String>,
    ) -> Result<Placement> {
        let checked = |placement| Ok(check(&placement).map(|()| placement)?);
        (self.0.0)(sample).and_then(checked).map_err(|cause| {
            Error::invalid(format!("placement failed for {}: {cause}", sample.key))
                .caused_by(PlacerFault(cause))
        })
    }
}

impl fmt::Debug for Placer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a function")
    }
}

/// Marks an error as the fault of the caller's function, and not of a sample.
#[derive(Debug)]
pub(super) struct PlacerFault(AnyError);

impl fmt::Display for PlacerFault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the function that chooses regions failed")
    }
}

impl error::Error for PlacerFault {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(&*self.0)
    }
}
