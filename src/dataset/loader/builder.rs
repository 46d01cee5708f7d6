//! Builds one batch: reads its samples, decodes them, and leaves out bad ones.

use super::batch::{Batch, Images};
use super::engine::{DecodedField, Engine, FieldRequest, SlotRequest};
use super::order::{Draw, draw_at};
use super::placement::PlacerFault;
use super::selection::{ReadSample, Selection};
use crate::error::{Error, ErrorKind, Result};
use crate::layout::Layout;
use rayon::ThreadPool;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::error::Error as _;
use std::sync::Arc;
use std::{io, mem};

/// This many later samples are tried as a substitute, for a batch that must not be empty.
const MAX_SUBSTITUTES: usize = 100;

/// The image buffers of earlier samples. They are reused because new pages cost more than filling them does.
pub(super) type SpareBuffers = Vec<Vec<Vec<u8>>>;

/// Whether something other than one sample's data failed: a read, an allocation, the GPU or the caller's function. A
/// shard that is shortened or replaced during a run counts too. Skipping the sample would then lose good data.
fn is_system_fault(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Io | ErrorKind::Gpu)
        || error.source().is_some_and(|cause| cause.is::<io::Error>() || cause.is::<PlacerFault>())
}

/// What the batches of an epoch share.
pub(super) struct Epoch {
    pub number: u64,
    pub order: Vec<Draw>,
    pub pool: Arc<ThreadPool>,
    /// Remote samples are read on these threads, which mostly wait.
    pub fetch_pool: Option<ThreadPool>,
}

pub(super) struct BatchBuilder<'a, T> {
    selection: &'a Selection,
    engine: &'a dyn Engine<T>,
    epoch: &'a Epoch,
    /// The samples that have been read, and have not turned out to be bad.
    samples: Vec<ReadSample>,
    skipped: Vec<Error>,
}

impl<'a, T> BatchBuilder<'a, T> {
    pub fn new(selection: &'a Selection, engine: &'a dyn Engine<T>, epoch: &'a Epoch) -> Self {
        Self { selection, engine, epoch, samples: Vec::new(), skipped: Vec::new() }
    }

    /// Builds the batch of the draws at these places in the epoch's order.
    pub fn build(mut self, places: &[usize], spares: &mut SpareBuffers) -> Result<Batch<T>> {
        let (options, order) = (&self.selection.options, &self.epoch.order);
        let draws: Vec<_> = places.iter().map(|&place| draw_at(order, place)).collect();
        self.read(&draws, spares)?;
        let mut substitutes = None;
        loop {
            // Ranks must stay in step, so none of them may get an empty batch.
            while self.samples.is_empty() && options.world_size > 1 {
                let substitutes = substitutes
                    .get_or_insert_with(|| self.substitutes_for(draws[0].sample).into_iter());
                let Some(sample) = substitutes.next() else {
                    let error = self.skipped.swap_remove(0);
                    return Err(
                        error.within(format_args!("{MAX_SUBSTITUTES} samples in a row are bad"))
                    );
                };
                self.read(&[Draw { sample, occurrence: 0, is_repeat: true }], spares)?;
            }
            let requests: Vec<_> =
                (0..options.images.len()).map(|image| self.request(image)).collect();
            let decoded = self.engine.decode(&self.epoch.pool, &requests)?;
            let shapes: Vec<_> =
                requests.into_iter().map(|request| (request.layout, request.pages)).collect();
            let count = self.samples.len();
            self.drop_undecodable(&decoded, &shapes)?;
            // If a sample was dropped, the others are decoded again to close the gap.
            if self.samples.len() == count {
                return Ok(self.finish(decoded, shapes, spares));
            }
        }
    }

    /// Lists the samples that follow a bad one in the dataset. Only those of the epoch count, as others may belong to
    /// another split.
    fn substitutes_for(&self, bad: usize) -> Vec<usize> {
        let mut samples: Vec<_> = self.epoch.order.iter().map(|draw| draw.sample).collect();
        samples.sort_unstable_by_key(|&sample| (sample <= bad, sample));
        samples.dedup();
        samples.into_iter().cycle().take(MAX_SUBSTITUTES).collect()
    }

    /// Keeps a sample, skips it, or fails the batch.
    fn admit(&mut self, sample: Result<ReadSample>) -> Result<()> {
        match sample {
            Ok(sample) => self.samples.push(sample),
            Err(error) if self.selection.options.skip_bad && !is_system_fault(&error) => {
                self.skipped.push(error)
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn read(&mut self, draws: &[Draw], spares: &mut SpareBuffers) -> Result<()> {
        let Self { selection, engine, epoch, .. } = *self;
        let options = &selection.options;
        let images = options.images.iter().filter(|_| !engine.is_resident());
        let images = images.map(|(name, _)| (&**name, selection.takes_regions()));
        let fields: Vec<_> =
            images.chain(options.bytes.iter().map(|name| (&**name, false))).collect();
        let buffers: Vec<_> = draws.iter().map(|_| spares.pop().unwrap_or_default()).collect();
        let read = |((reader, &draw), buffers): ((_, &Draw), _)| {
            let resident = |image| engine.resident_head(draw.sample, image);
            selection.read_sample(reader, (epoch.number, draw), buffers, resident)
        };
        let results = epoch.fetch_pool.as_ref().unwrap_or(&epoch.pool).install(|| {
            let readers = selection.readers(draws.iter().map(|draw| draw.sample), &fields)?;
            Ok::<Vec<_>, Error>(
                readers.into_par_iter().zip(draws).zip(buffers).with_max_len(1).map(read).collect(),
            )
        })?;
        results.into_iter().try_for_each(|result| self.admit(result))
    }

    fn request(&self, image: usize) -> FieldRequest<'_> {
        let layout = &self.selection.options.images[image].1.layout;
        let (mut largest, mut pages) = ((1, 1), 1);
        for own in self.samples.iter().map(|sample| &sample.slots[image]) {
            largest = (own.size.0.max(largest.0), own.size.1.max(largest.1));
            pages = pages.max(own.pages.len());
        }
        let mut slots = Vec::new();
        for sample in &self.samples {
            let (own, file) = (&sample.slots[image], &sample.files[image]);
            let filled = own.pages.iter().chain(own.padding.iter().cycle()).take(pages);
            slots.extend(filled.map(|slot| SlotRequest { sample: sample.draw.sample, file, slot }));
        }
        let size = if self.selection.geometry.crop.is_some() { layout.size() } else { largest };
        FieldRequest { slots, pages: pages as u32, layout: layout.packed(size) }
    }

    fn drop_undecodable(
        &mut self,
        decoded: &[DecodedField<T>],
        shapes: &[(Layout, u32)],
    ) -> Result<()> {
        let Selection { dataset, options, .. } = self.selection;
        for (number, sample) in mem::take(&mut self.samples).into_iter().enumerate() {
            let (reader, mut outcome) = (dataset.sample(sample.draw.sample)?, Ok(()));
            for (((_, results), &(_, pages)), (name, _)) in
                decoded.iter().zip(shapes).zip(&options.images)
            {
                for result in &results[number * pages as usize..][..pages as usize] {
                    outcome = outcome.and_then(|()| {
                        result.clone().map_err(|error| reader.name_file(name, error))
                    });
                }
            }
            self.admit(outcome.map(|()| sample))?;
        }
        Ok(())
    }

    fn finish(
        mut self,
        decoded: Vec<DecodedField<T>>,
        shapes: Vec<(Layout, u32)>,
        spares: &mut SpareBuffers,
    ) -> Batch<T> {
        let options = &self.selection.options;
        let mut images = BTreeMap::new();
        for (((name, _), (data, _)), (layout, pages)) in
            options.images.iter().zip(decoded).zip(shapes)
        {
            images.insert(name.clone(), Images { data, layout, pages });
        }
        let mut bytes = BTreeMap::new();
        for (field, name) in options.bytes.iter().enumerate() {
            let files = self.samples.iter_mut().map(|sample| mem::take(&mut sample.bytes[field]));
            bytes.insert(name.clone(), files.collect());
        }
        let (samples, repeats) =
            self.samples.iter().map(|sample| (sample.draw.sample, sample.draw.is_repeat)).unzip();
        let placements = self.samples.iter().map(|sample| sample.placement).collect();
        spares.extend(self.samples.into_iter().map(|sample| sample.files));
        Batch { samples, placements, repeats, images, bytes, skipped: self.skipped }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_memory_is_a_fault_of_the_system_and_an_exceeded_limit_is_not() {
        assert!(is_system_fault(&crate::memory::zeroed_bytes(usize::MAX).unwrap_err()));
        assert!(!is_system_fault(&Error::too_large("too many pixels")));
        assert!(is_system_fault(&Error::from_io(io::ErrorKind::UnexpectedEof.into())));
    }
}
