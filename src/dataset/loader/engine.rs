//! The interface between the loader and the CPU or GPU that decodes its batches.

use super::slots::Slot;
use crate::codec::simd::Level;
use crate::container::{CodedImage, Head};
use crate::cpu;
use crate::decoder::Decoder;
use crate::error::Result;
use crate::layout::{Layout, Selection};
use crate::limits::Limits;
use crate::memory::zeroed_bytes;
use crate::reader::Reader;
use rayon::ThreadPool;
use rayon::prelude::*;
use std::fmt;
use std::sync::Arc;

/// One slot of a batch, and the image that it shows.
pub(crate) struct SlotRequest<'a> {
    pub sample: usize,
    /// This is the whole L3 file, unless the slot has an excerpt or the image is resident in the engine.
    pub file: &'a [u8],
    pub slot: &'a Slot,
}

impl<'a> SlotRequest<'a> {
    /// Gives the patches that the slot shows. `held` keeps them if the slot has no excerpt.
    pub fn patches<'b>(
        &self,
        layout: &Layout,
        limits: &Limits,
        held: &'b mut Option<Selection<CodedImage<'a>>>,
    ) -> Result<&'b Selection<CodedImage<'a>>> {
        if let Some(excerpt) = &self.slot.excerpt {
            return Ok(excerpt);
        }
        let reader = Reader::of_bytes(self.file, limits)?;
        Ok(held.insert(reader.open_view(&self.slot.view, self.slot.layout(layout), limits)?))
    }
}

/// One image field of a batch, to be decoded.
pub(crate) struct FieldRequest<'a> {
    /// Each sample has `pages` slots, one after another.
    pub slots: Vec<SlotRequest<'a>>,
    pub pages: u32,
    pub layout: Layout,
}

/// A field's pixels, and the result of each of its slots.
pub(crate) type DecodedField<T> = (T, Vec<Result<()>>);

/// Decodes the fields of a batch into a `T` each. It displays as the device that it uses.
pub(crate) trait Engine<T>: Send + Sync + fmt::Display {
    /// Whether all images are in the engine already, so that their files need not be read.
    fn is_resident(&self) -> bool {
        false
    }

    /// Gives the head of a resident image, or the error that kept it from being uploaded.
    fn resident_head(&self, _sample: usize, _image: usize) -> Option<Result<Arc<Head>>> {
        None
    }

    /// Gives the threads to use in every epoch. Without them, each epoch starts its own.
    fn persistent_pool(&self) -> Option<Arc<ThreadPool>> {
        None
    }

    /// Decodes every field, and returns when the pixels are complete.
    fn decode(&self, pool: &ThreadPool, fields: &[FieldRequest]) -> Result<Vec<DecodedField<T>>>;
}

/// It holds a decoder with the CPU backend.
pub(super) struct CpuEngine(pub Decoder);

impl Engine<Vec<u8>> for CpuEngine {
    fn decode(
        &self,
        pool: &ThreadPool,
        fields: &[FieldRequest],
    ) -> Result<Vec<DecodedField<Vec<u8>>>> {
        let decode_field = |FieldRequest { slots, layout, .. }: &FieldRequest| {
            let shape = layout.shape()?;
            let mut output =
                zeroed_bytes(shape.bytes_for(slots.len())?.try_into().unwrap_or(usize::MAX))?;
            let decode_slot = |(request, pixels): (&SlotRequest, &mut [u8])| {
                let mut held = None;
                let patches = request.patches(layout, &self.0.limits, &mut held)?;
                match &request.slot.recipe {
                    Some(recipe) => {
                        cpu::resample_view(Level::best(), patches, recipe, &shape, pixels)
                    }
                    None => cpu::decode_view(Level::best(), patches, &shape, pixels),
                }
            };
            let results = slots
                .par_iter()
                .zip(shape.slots(slots.len(), &mut output)?)
                .map(decode_slot)
                .collect();
            Ok((output, results))
        };
        pool.install(|| fields.par_iter().map(decode_field).collect())
    }
}

impl fmt::Display for CpuEngine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
