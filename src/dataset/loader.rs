//! Epochs of batches, made ahead on other threads.

use super::batch::{Batch, Engine, Maker};
use super::pipeline::{self, Pipeline};
use super::selection::Selection;
use super::{Dataset, Fit, LoaderOptions, order};
use crate::error::{Error, Result};
use crate::{Backend, Decoder};
use std::fmt;
use std::sync::Arc;

/// Where a loader stands. It is the same on every rank, so one can save it for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct State {
    /// The epoch.
    pub epoch: u64,
    /// The batches of it that have been handed out.
    pub batch: usize,
    /// A checksum of the dataset's length and of the options that decide what a batch holds.
    pub settings: u32,
}

impl State {
    /// A state from its saved numbers.
    pub fn new(epoch: u64, batch: usize, settings: u32) -> Self {
        Self { epoch, batch, settings }
    }
}

/// An iterator over the batches of one epoch after another: it gives `None` at the end of each.
///
/// A batch that fails is an `Err` that names the sample, and the next follows. Threads work only
/// within an epoch, and dropping the loader stops them. It displays as where it decodes.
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
        let counts = [selection.dataset.len(), options.batch_size, options.world_size]
            .map(|count| count as u64);
        let choices =
            [options.shuffle, options.drop_last, options.flip, options.fit == Fit::RandomCrop]
                .map(u64::from);
        let settings: Vec<_> = [&counts[..], &choices, &[options.seed]]
            .concat()
            .into_iter()
            .flat_map(u64::to_le_bytes)
            .collect();
        let state = State::new(0, 0, crc32fast::hash(&settings));
        Self { pipeline: None, selection: Arc::new(selection), engine: Arc::new(engine), state }
    }

    /// What it loads from.
    pub fn dataset(&self) -> &Dataset {
        &self.selection.dataset
    }

    /// The batches in an epoch, which are as many on every rank.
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
        (self.pipeline, self.state) = (None, State { epoch, batch: 0, ..self.state });
    }

    /// Where it stands. Batches that were made ahead do not count.
    pub fn state(&self) -> State {
        self.state
    }

    /// Goes on from a state, with the same batches, crops and flips as the loader that gave it.
    /// Batches that were made ahead are freed.
    pub fn restore(&mut self, state: State) -> Result<()> {
        if state.settings != self.state.settings || state.batch > self.batches_per_epoch() {
            return Err(Error::invalid(
                "the state is of a loader with another dataset length, batch size, world size or seed, \
                 or one that shuffles, crops, flips or drops differently",
            ));
        }
        (self.pipeline, self.state) = (None, state);
        Ok(())
    }

    fn start(&self) -> Result<Pipeline<Result<Batch<T>>>> {
        let (selection, engine, epoch) =
            (self.selection.clone(), self.engine.clone(), self.state.epoch);
        let options = &self.selection.options;
        let batches = order::batches(self.dataset().len(), options, epoch, self.state.batch);
        let pool = engine
            .lasting_pool()
            .map_or_else(|| pipeline::pool(options.threads).map(Arc::new), Ok)?;
        Pipeline::new(batches, options.prefetch, options.prefetch, move |spares, samples| {
            Maker { selection: &selection, engine: &*engine, pool: &pool, epoch }
                .make(spares, samples)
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
        let pipeline = self.pipeline.take().filter(|pipeline| !pipeline.is_forked());
        let pipeline = pipeline.map_or_else(|| self.start(), Ok);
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
