//! The loader itself: it iterates over epochs, and builds batches ahead on other threads.

use super::batch::Batch;
use super::builder::BatchBuilder;
use super::engine::Engine;
use super::options::{Fit, LoaderOptions};
use super::order;
use super::samples::Dataset;
use super::selection::Selection;
use crate::dataset::pipeline::{self, Pipeline};
use crate::decoder::{Backend, Decoder};
use crate::error::{Error, Result};
use std::fmt;
use std::sync::Arc;

/// A loader's position. It is the same on every rank, so one rank can save it for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct State {
    /// The current epoch, counted from 0.
    pub epoch: u64,
    /// The number of batches that have been yielded in this epoch.
    pub batch: usize,
    /// A checksum of the dataset's length and of the options that decide what a batch holds.
    pub settings: u32,
}

impl State {
    /// Rebuilds a state from its saved numbers.
    pub fn new(epoch: u64, batch: usize, settings: u32) -> Self {
        Self { epoch, batch, settings }
    }
}

/// An iterator over the batches of one epoch after another: it gives `None` at the end of each.
///
/// A batch that fails is an `Err` that names the sample, and iteration can continue after it. Threads work
/// only within an epoch, and dropping the loader stops them. It displays as the device that it decodes on.
pub struct Loader<T> {
    pipeline: Option<Pipeline<Result<Batch<T>>>>,
    selection: Arc<Selection>,
    engine: Arc<dyn Engine<T>>,
    state: State,
}

impl Loader<Vec<u8>> {
    /// A loader that decodes on the CPU. It can be used on both sides of a fork.
    pub fn new(dataset: Dataset, options: LoaderOptions) -> Result<Self> {
        let decoder = Decoder::new(Backend::Cpu)?.with_limits(options.limits);
        Ok(Self::with_engine(Selection::new(dataset, options)?, decoder))
    }
}

impl<T: Send + 'static> Loader<T> {
    pub(crate) fn with_engine(selection: Selection, engine: impl Engine<T> + 'static) -> Self {
        let options = &selection.options;
        // Saved states hold the checksum of this list, so it must never change.
        let settings: [u64; 8] = [
            selection.dataset.len() as u64,
            options.batch_size as u64,
            options.world_size as u64,
            options.shuffle.into(),
            options.drop_last.into(),
            options.flip.into(),
            (options.fit == Fit::RandomCrop).into(),
            options.seed,
        ];
        let state =
            State::new(0, 0, crc32fast::hash(settings.map(u64::to_le_bytes).as_flattened()));
        Self { pipeline: None, selection: Arc::new(selection), engine: Arc::new(engine), state }
    }

    /// The dataset that it loads from.
    pub fn dataset(&self) -> &Dataset {
        &self.selection.dataset
    }

    /// The number of batches in an epoch, which is the same on every rank.
    pub fn batches_per_epoch(&self) -> usize {
        order::batch_count(self.dataset().len(), &self.selection.options)
    }

    /// Gives the warnings that have come up since the last call, such as that a field mixes 8-bit and 16-bit
    /// images. Each comes once, and also goes to the [`log`](https://docs.rs/log) crate.
    pub fn take_warnings(&self) -> Vec<String> {
        self.selection.depths.take_warnings()
    }

    /// Goes to the start of an epoch.
    pub fn start_epoch(&mut self, epoch: u64) {
        self.pipeline = None;
        self.state = State { epoch, batch: 0, ..self.state };
    }

    /// The current position. Batches that were prefetched and not yet yielded do not count.
    pub fn state(&self) -> State {
        self.state
    }

    /// Continues from a state, with the same batches, crops and flips as the loader that gave it.
    /// Prefetched batches are freed.
    pub fn restore(&mut self, state: State) -> Result<()> {
        if state.settings != self.state.settings || state.batch > self.batches_per_epoch() {
            return Err(Error::invalid(
                "the state is of a loader with another dataset length, batch size, world size or seed, \
                 or one that shuffles, crops, flips or drops differently",
            ));
        }
        self.pipeline = None;
        self.state = state;
        Ok(())
    }

    fn start(&self) -> Result<Pipeline<Result<Batch<T>>>> {
        let selection = self.selection.clone();
        let engine = self.engine.clone();
        let epoch = self.state.epoch;
        let options = &self.selection.options;
        let batches = order::batches(self.dataset().len(), options, epoch, self.state.batch);
        let pool = match engine.persistent_pool() {
            Some(pool) => pool,
            None => Arc::new(pipeline::pool(options.threads)?),
        };
        Pipeline::new(batches, options.prefetch, options.prefetch, move |spares, samples| {
            BatchBuilder::new(&selection, &*engine, &pool).build(epoch, &samples, spares)
        })
    }
}

impl<T: Send + 'static> Iterator for Loader<T> {
    type Item = Result<Batch<T>>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.state.batch == self.batches_per_epoch() {
            self.start_epoch(self.state.epoch.wrapping_add(1));
            return None;
        }
        let pipeline = match self.pipeline.take() {
            Some(pipeline) if !pipeline.is_forked() => Ok(pipeline),
            _ => self.start(),
        };
        self.state.batch += 1;
        Some(pipeline.and_then(|pipeline| {
            self.pipeline.insert(pipeline).next().expect("the epoch has this batch")
        }))
    }
}

impl<T> fmt::Display for Loader<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.engine.fmt(formatter)
    }
}

impl<T> fmt::Debug for Loader<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Loader of {:?} on {self} at {:?}", self.selection.dataset, self.state)
    }
}
