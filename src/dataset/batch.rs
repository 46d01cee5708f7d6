//! Making one batch: read, place, decode, and deal with bad samples.

use super::Fit;
use super::order::Random;
use super::selection::Selection;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::zeroed_bytes;
use crate::{Decoder, Layout, View};
use rayon::ThreadPool;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The later samples that are tried for a batch that must not be empty.
const STAND_INS: usize = 100;

/// Samples, decoded. `T` is where pixels lie: a `Vec<u8>`, or a GPU buffer.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch<T> {
    /// Their numbers in the dataset, which gives their keys and classes.
    pub samples: Vec<usize>,
    /// How each was cropped and flipped.
    pub placements: Vec<Placement>,
    /// Each field that was asked for as an image.
    pub images: BTreeMap<String, Images<T>>,
    /// Each field that was asked for as bytes.
    pub bytes: BTreeMap<String, Vec<Vec<u8>>>,
    /// Why each sample that was left out is bad.
    pub skipped: Vec<Error>,
}

/// One field of a batch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Images<T> {
    /// A slot for each sample, from byte 0.
    pub data: T,
    /// How the slots lie, and their size.
    pub layout: Layout,
}

/// The rectangle of a sample's first image that its slot shows from the top left. It passes the
/// image's edge where a crop is padded.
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
}

pub(crate) struct Source<'a> {
    pub sample: usize,
    /// Empty if the engine holds the image.
    file: &'a [u8],
}

impl AsRef<[u8]> for Source<'_> {
    fn as_ref(&self) -> &[u8] {
        self.file
    }
}

/// One image field of a batch.
pub(crate) struct Job<'a> {
    pub views: Vec<View<Source<'a>>>,
    pub layout: Layout,
}

/// A job's pixels, and a verdict on each view.
pub(crate) type Decoded<T> = (T, Vec<Result<()>>);

/// What decodes batches to a `T`. It displays as where.
pub(crate) trait Engine<T>: Send + Sync + std::fmt::Display {
    /// The size of an image that it holds, and so needs no file for.
    fn held_size(&self, _sample: usize, _image: usize) -> Option<Result<(u32, u32)>> {
        None
    }

    /// The threads for every epoch. Without them, each epoch starts its own.
    fn lasting_pool(&self) -> Option<Arc<ThreadPool>> {
        None
    }

    /// Takes a job for each image field, and returns when the pixels are there.
    fn decode(&self, pool: &ThreadPool, jobs: &[Job]) -> Result<Vec<Decoded<T>>>;
}

impl Engine<Vec<u8>> for Decoder {
    fn decode(&self, pool: &ThreadPool, jobs: &[Job]) -> Result<Vec<Decoded<Vec<u8>>>> {
        let decode = |Job { views, layout }: &Job| {
            let mut output =
                zeroed_bytes(layout.bytes_for(views.len())?.try_into().unwrap_or(usize::MAX))?;
            self.decode_batch_into(views, layout, &mut output).map(|verdicts| (output, verdicts))
        };
        pool.install(|| jobs.par_iter().map(decode).collect())
    }
}

/// A sample's files.
struct Files {
    sample: usize,
    images: Vec<Vec<u8>>,
    sizes: Vec<(u32, u32)>,
    bytes: Vec<Vec<u8>>,
}

/// The memory of a batch's image files, for the next batch: new pages cost more than filling them.
pub(super) type Spares = Vec<Vec<Vec<u8>>>;

pub(super) struct Maker<'a, T> {
    pub selection: &'a Selection,
    pub engine: &'a dyn Engine<T>,
    pub pool: &'a ThreadPool,
    pub epoch: u64,
}

impl<T> Maker<'_, T> {
    pub fn make(&self, spares: &mut Spares, mut to_read: Vec<usize>) -> Result<Batch<T>> {
        let Selection { dataset, options, images, .. } = self.selection;
        let mut stand_ins = (to_read[0] + 1..).take(STAND_INS).map(|sample| sample % dataset.len());
        let (mut good, mut skipped) = (Vec::new(), Vec::new());
        loop {
            let reads: Vec<_> = to_read
                .drain(..)
                .map(|sample| (sample, spares.pop().unwrap_or_default()))
                .collect();
            let read = || {
                reads
                    .into_par_iter()
                    .map(|(sample, spare)| self.read(sample, spare))
                    .collect::<Vec<_>>()
            };
            for files in self.pool.install(read) {
                good.extend(self.unless_bad(files, &mut skipped)?);
            }
            if good.is_empty() && options.world_size > 1 {
                let none_is_good = || {
                    skipped[0].clone().within(format_args!("{STAND_INS} samples in a row are bad"))
                };
                to_read.push(stand_ins.next().ok_or_else(none_is_good)?);
                continue;
            }

            let placements: Vec<_> = good.iter().map(|files| self.place(files)).collect();
            let jobs: Vec<_> =
                (0..images.len()).map(|image| self.job(image, &good, &placements)).collect();
            let decoded = self.engine.decode(self.pool, &jobs)?;
            let layouts: Vec<_> = jobs.into_iter().map(|job| job.layout).collect();
            let before = skipped.len();
            for (slot, files) in std::mem::take(&mut good).into_iter().enumerate() {
                let verdict = decoded.iter().zip(images).try_for_each(|((_, verdicts), &field)| {
                    verdicts[slot]
                        .clone()
                        .map_err(|error| dataset.blame(files.sample, field, error))
                });
                good.extend(self.unless_bad(verdict.map(|()| files), &mut skipped)?);
            }
            // Otherwise the others are decoded again, to close the gaps.
            if skipped.len() == before {
                let fields = decoded
                    .into_iter()
                    .zip(layouts)
                    .map(|((data, _), layout)| Images { data, layout });
                let images =
                    options.images.iter().map(|(name, _)| name.clone()).zip(fields).collect();
                let mut column = |at: usize| {
                    good.iter_mut().map(|files| std::mem::take(&mut files.bytes[at])).collect()
                };
                let bytes = options
                    .bytes
                    .iter()
                    .enumerate()
                    .map(|(at, name)| (name.clone(), column(at)))
                    .collect();
                let samples = good.iter().map(|files| files.sample).collect();
                spares.extend(good.into_iter().map(|files| files.images));
                return Ok(Batch { samples, placements, images, bytes, skipped });
            }
        }
    }

    /// A failure of the GPU is no fault of a sample.
    fn unless_bad(&self, files: Result<Files>, skipped: &mut Vec<Error>) -> Result<Option<Files>> {
        match files {
            Err(error) if self.selection.options.skip_bad && error.kind() != ErrorKind::Gpu => {
                skipped.push(error);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn read(&self, sample: usize, mut images: Vec<Vec<u8>>) -> Result<Files> {
        let Selection { dataset, options, .. } = self.selection;
        images.resize(self.selection.images.len(), Vec::new());
        let mut sizes = Vec::<(u32, u32)>::new();
        for (image, file) in images.iter_mut().enumerate() {
            let blame = |error| dataset.blame(sample, self.selection.images[image], error);
            let held = self.engine.held_size(sample, image);
            let size = held
                .unwrap_or_else(|| self.selection.read_image(sample, image, file))
                .map_err(blame)?;
            if let Some(first) = sizes.first().filter(|&&first| first != size && options.same_size)
            {
                return Err(blame(Error::invalid(format!(
                    "it is {}x{} and its {} is {}x{}; if that is meant, turn off `same_size`",
                    size.0, size.1, options.images[0].0, first.0, first.1
                ))));
            }
            sizes.push(size);
        }
        let bytes =
            options.bytes.iter().map(|field| dataset.read(sample, field)).collect::<Result<_>>()?;
        Ok(Files { sample, images, sizes, bytes })
    }

    /// It depends on the sample, and not on its batch or rank.
    fn place(&self, files: &Files) -> Placement {
        let options = &self.selection.options;
        let Some(&image) = files.sizes.first() else { return Placement::default() };
        let mut random = Random::of(&[options.seed, self.epoch, files.sample as u64]);
        let flip = random.below(2) == 1 && options.flip;
        let (width, height) =
            if options.fit == Fit::Largest { image } else { options.images[0].1.size() };
        let [x, y] = [image.0 as i32 - width as i32, image.1 as i32 - height as i32].map(|spare| {
            match options.fit {
                Fit::RandomCrop => {
                    spare.min(0) + random.below(u64::from(spare.unsigned_abs()) + 1) as i32
                }
                Fit::CenterCrop | Fit::Largest => spare / 2,
            }
        });
        Placement { x, y, width, height, flip }
    }

    fn job<'a>(&self, image: usize, batch: &'a [Files], placements: &[Placement]) -> Job<'a> {
        let options = &self.selection.options;
        let (layout, is_whole) = (&options.images[image].1, options.fit == Fit::Largest);
        let view = |(files, at): (&'a Files, &Placement)| {
            let view = View::new(Source { sample: files.sample, file: &files.images[image] })
                .flip(at.flip);
            if is_whole { view } else { view.crop(at.x, at.y, at.width, at.height) }
        };
        let largest = batch
            .iter()
            .map(|files| files.sizes[image])
            .fold((1, 1), |a, b| (b.0.max(a.0), b.1.max(a.1)));
        let layout = layout.packed(if is_whole { largest } else { layout.size() });
        Job { views: batch.iter().zip(placements).map(view).collect(), layout }
    }
}
