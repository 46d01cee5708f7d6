//! Builds one batch: reads its samples, places them, decodes them, and leaves out bad ones.

use super::batch::{Batch, Images};
use super::engine::{DecodedField, Engine, FieldRequest, SampleImage};
use super::options::Fit;
use super::placement::Placement;
use super::selection::{SampleFiles, Selection};
use crate::error::{Error, ErrorKind, Result};
use crate::layout::{Layout, View};
use rayon::ThreadPool;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::error::Error as _;
use std::{io, mem};

/// This many later samples are tried as a substitute, for a batch that must not be empty.
const MAX_SUBSTITUTES: usize = 100;

/// The image buffers of earlier samples. They are reused because new pages cost more than filling them does.
pub(super) type SpareBuffers = Vec<Vec<Vec<u8>>>;

/// Whether the machine failed, as opposed to one sample's data: a read, an allocation or the GPU. A shard that is
/// shortened or replaced during a run counts too. The sample may load on another try, so skipping it would lose
/// good data.
fn is_system_fault(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Io | ErrorKind::Gpu)
        || error.source().is_some_and(|cause| cause.is::<io::Error>())
}

pub(super) struct BatchBuilder<'a, T> {
    selection: &'a Selection,
    engine: &'a dyn Engine<T>,
    pool: &'a ThreadPool,
    /// The samples that have been read, and have not turned out to be bad.
    samples: Vec<SampleFiles>,
    skipped: Vec<Error>,
}

impl<'a, T> BatchBuilder<'a, T> {
    pub fn new(selection: &'a Selection, engine: &'a dyn Engine<T>, pool: &'a ThreadPool) -> Self {
        Self { selection, engine, pool, samples: Vec::new(), skipped: Vec::new() }
    }

    pub fn build(
        mut self,
        epoch: u64,
        samples: &[usize],
        spares: &mut SpareBuffers,
    ) -> Result<Batch<T>> {
        let Selection { dataset, options, images, .. } = self.selection;
        let mut substitutes =
            (samples[0] + 1..).take(MAX_SUBSTITUTES).map(|sample| sample % dataset.len());
        self.read(samples, spares)?;
        loop {
            // Ranks must stay in step, so none of them may get an empty batch.
            while self.samples.is_empty() && options.world_size > 1 {
                let Some(substitute) = substitutes.next() else {
                    let error = self.skipped.swap_remove(0);
                    return Err(
                        error.within(format_args!("{MAX_SUBSTITUTES} samples in a row are bad"))
                    );
                };
                self.read(&[substitute], spares)?;
            }
            let placements = self.place(epoch);
            let requests: Vec<_> =
                (0..images.len()).map(|image| self.request(image, &placements)).collect();
            let decoded = self.engine.decode(self.pool, &requests)?;
            let shapes: Vec<_> =
                requests.into_iter().map(|request| (request.layout, request.pages)).collect();
            let count = self.samples.len();
            self.drop_undecodable(&decoded, &shapes)?;
            // If a sample was dropped, the others are decoded again to close the gap.
            if self.samples.len() == count {
                return Ok(self.finish(placements, decoded, shapes, spares));
            }
        }
    }

    /// Keeps a sample, skips it, or fails the batch.
    fn admit(&mut self, sample: Result<SampleFiles>) -> Result<()> {
        match sample {
            Ok(files) => self.samples.push(files),
            Err(error) if self.selection.options.skip_bad && !is_system_fault(&error) => {
                self.skipped.push(error)
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn read(&mut self, samples: &[usize], spares: &mut SpareBuffers) -> Result<()> {
        let Self { selection, engine, pool, .. } = *self;
        let buffers: Vec<_> = samples.iter().map(|_| spares.pop().unwrap_or_default()).collect();
        let read = |(&sample, buffers)| {
            selection.read_sample(sample, buffers, |image| engine.resident_extent(sample, image))
        };
        let results: Vec<_> = pool.install(|| samples.par_iter().zip(buffers).map(read).collect());
        results.into_iter().try_for_each(|result| self.admit(result))
    }

    fn place(&self, epoch: u64) -> Vec<Placement> {
        let place = |files: &SampleFiles| match files.extents.first() {
            Some(first) => {
                Placement::choose(&self.selection.options, epoch, files.sample, first.size)
            }
            None => Placement::default(),
        };
        self.samples.iter().map(place).collect()
    }

    fn request(&self, image: usize, placements: &[Placement]) -> FieldRequest<'_> {
        let options = &self.selection.options;
        let field = &options.images[image].1;
        let is_cropped = options.fit != Fit::Largest;
        let (mut largest, mut pages) = ((1, 1), 1);
        for extent in self.samples.iter().map(|files| files.extents[image]) {
            largest = (extent.size.0.max(largest.0), extent.size.1.max(largest.1));
            pages =
                pages.max(field.slots_for(extent.pages).expect("it was checked when it was read"));
        }
        let mut views = Vec::new();
        for (files, at) in self.samples.iter().zip(placements) {
            let whole = View::new(SampleImage { sample: files.sample, file: &files.images[image] });
            let view = if is_cropped { whole.crop(at.x, at.y, at.width, at.height) } else { whole };
            for page in (0..pages).map(|slot| field.page_in(slot)) {
                // A crop that misses the image fills its slot with padding.
                views.push(if page < files.extents[image].pages {
                    view.page(page).flip(at.flip)
                } else {
                    whole.page(0).crop(-1, -1, 1, 1)
                });
            }
        }
        let size = if is_cropped { field.layout.size() } else { largest };
        FieldRequest { views, pages, layout: field.layout.packed(size) }
    }

    fn drop_undecodable(
        &mut self,
        decoded: &[DecodedField<T>],
        shapes: &[(Layout, u32)],
    ) -> Result<()> {
        let Selection { dataset, images, .. } = self.selection;
        for (number, files) in mem::take(&mut self.samples).into_iter().enumerate() {
            let mut outcome = Ok(());
            for (((_, results), &(_, pages)), &field) in decoded.iter().zip(shapes).zip(images) {
                for result in &results[number * pages as usize..][..pages as usize] {
                    let named = |error| dataset.name_file(files.sample, field, error);
                    outcome = outcome.and_then(|()| result.clone().map_err(named));
                }
            }
            self.admit(outcome.map(|()| files))?;
        }
        Ok(())
    }

    fn finish(
        mut self,
        placements: Vec<Placement>,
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
            let files = self.samples.iter_mut().map(|files| mem::take(&mut files.bytes[field]));
            bytes.insert(name.clone(), files.collect());
        }
        let samples = self.samples.iter().map(|files| files.sample).collect();
        spares.extend(self.samples.into_iter().map(|files| files.images));
        Batch { samples, placements, images, bytes, skipped: self.skipped }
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
