//! The interface between the loader and the CPU or GPU that decodes its batches.

use crate::decoder::Decoder;
use crate::error::Result;
use crate::info::Info;
use crate::layout::{Layout, View};
use crate::memory::zeroed_bytes;
use rayon::ThreadPool;
use rayon::prelude::*;
use std::sync::Arc;

/// The width and height of an image in pixels, and its number of pages.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub size: (u32, u32),
    pub pages: u32,
}

impl Extent {
    pub fn of(info: &Info) -> Self {
        Self { size: (info.width, info.height), pages: info.pages }
    }
}

/// One image of a sample, as an L3 file.
#[derive(Clone, Copy)]
pub(crate) struct SampleImage<'a> {
    pub sample: usize,
    /// This is empty if the image is resident in the engine.
    pub file: &'a [u8],
}

impl AsRef<[u8]> for SampleImage<'_> {
    fn as_ref(&self) -> &[u8] {
        self.file
    }
}

/// One image field of a batch, to be decoded.
pub(crate) struct FieldRequest<'a> {
    /// Each sample has `pages` views, one after another.
    pub views: Vec<View<SampleImage<'a>>>,
    pub pages: u32,
    pub layout: Layout,
}

/// A field's pixels, and the result of each of its views.
pub(crate) type DecodedField<T> = (T, Vec<Result<()>>);

/// Decodes the fields of a batch into a `T` each. It displays as the device that it uses.
pub(crate) trait Engine<T>: Send + Sync + std::fmt::Display {
    /// Gives the extent of a resident image, or the error that kept it from being uploaded. `None`
    /// means that the image is not resident, so its file must be read.
    fn resident_extent(&self, _sample: usize, _image: usize) -> Option<Result<Extent>> {
        None
    }

    /// Gives the threads to use in every epoch. Without them, each epoch starts its own.
    fn persistent_pool(&self) -> Option<Arc<ThreadPool>> {
        None
    }

    /// Decodes every field, and returns when the pixels are complete.
    fn decode(&self, pool: &ThreadPool, fields: &[FieldRequest]) -> Result<Vec<DecodedField<T>>>;
}

impl Engine<Vec<u8>> for Decoder {
    fn decode(
        &self,
        pool: &ThreadPool,
        fields: &[FieldRequest],
    ) -> Result<Vec<DecodedField<Vec<u8>>>> {
        let decode = |FieldRequest { views, layout, .. }: &FieldRequest| {
            let mut output =
                zeroed_bytes(layout.bytes_for(views.len())?.try_into().unwrap_or(usize::MAX))?;
            self.decode_batch_into(views, layout, &mut output).map(|results| (output, results))
        };
        pool.install(|| fields.par_iter().map(decode).collect())
    }
}
