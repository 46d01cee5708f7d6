//! The loader itself: it iterates over epochs, and builds batches ahead on other threads.

use super::batch::Batch;
use super::builder::{BatchBuilder, Epoch};
use super::dataset::Dataset;
use super::engine::{CpuEngine, Engine};
use super::options::LoaderOptions;
use super::order;
use super::selection::Selection;
use super::state::{Position, SavedState, Settings, State};
use crate::dataset::pipeline::{self, Pipeline};
use crate::decoder::{Backend, Decoder};
use crate::error::{Error, Result};
use std::fmt;
use std::sync::Arc;

/// An iterator over the batches of one epoch after another: it gives `None` at the end of each.
///
/// A batch that fails is an `Err` that names the sample, and iteration can continue after it. Threads work
/// only within an epoch, and dropping the loader stops them. It displays as the device that it decodes on.
pub struct Loader<T> {
    pipeline: Option<Pipeline<Result<Batch<T>>>>,
    selection: Arc<Selection>,
    engine: Arc<dyn Engine<T>>,
    /// An epoch has these samples, if the caller has chosen any.
    samples: Option<Vec<usize>>,
    settings: Settings,
    position: Position,
}

impl Loader<Vec<u8>> {
    /// A loader that decodes on the CPU. It can be used on both sides of a fork.
    pub fn new(dataset: Dataset, options: LoaderOptions) -> Result<Self> {
        let decoder = Decoder::new(Backend::Cpu)?.with_limits(options.limits);
        Ok(Self::with_engine(Selection::new(dataset, options)?, CpuEngine(decoder)))
    }
}

impl<T: Send + 'static> Loader<T> {
    pub(crate) fn with_engine(selection: Selection, engine: impl Engine<T> + 'static) -> Self {
        Self {
            pipeline: None,
            settings: Settings::of(selection.dataset.len(), &selection.options),
            selection: Arc::new(selection),
            engine: Arc::new(engine),
            samples: None,
            position: Position::default(),
        }
    }

    /// The dataset that it loads from.
    pub fn dataset(&self) -> &Dataset {
        &self.selection.dataset
    }

    /// The number of batches in a whole epoch, which is the same on every rank.
    pub fn batches_per_epoch(&self) -> usize {
        self.settings.batches_from(0)
    }

    /// Gives the warnings that have come up since the last call, such as that a field mixes 8-bit and 16-bit
    /// images. Each comes once, and also goes to the [`log`](https://docs.rs/log) crate.
    pub fn take_warnings(&self) -> Vec<String> {
        let of_caches =
            self.dataset().remotes().filter_map(|remote| remote.cache.as_ref()?.take_warning());
        self.selection.depths.take_warnings().into_iter().chain(of_caches).collect()
    }

    /// Makes this epoch and later ones consist of these samples, and goes back to the epoch's start. It serves for a
    /// split, or for balancing classes with a new list in each epoch.
    ///
    /// All ranks need the same list, and share it out. It is shuffled if the options say so. A sample may be in it
    /// many times, and gets another random crop each time. To resume, set the epoch's list before loading the state.
    pub fn set_samples(&mut self, samples: Vec<usize>) -> Result<()> {
        samples.iter().try_for_each(|&sample| self.dataset().sample(sample).map(drop))?;
        if samples.is_empty() {
            return Err(Error::invalid("the list of samples is empty"));
        }
        self.start_epoch(self.position.epoch);
        self.settings.set_samples(&samples);
        self.samples = Some(samples);
        Ok(())
    }

    /// Goes to the start of an epoch.
    pub fn start_epoch(&mut self, epoch: u64) {
        self.move_to(Position { epoch, ..Position::default() });
    }

    /// The current position. Batches that were prefetched and not yet yielded do not count.
    pub fn save_state(&self) -> SavedState {
        self.settings.save(self.position)
    }

    /// Continues from a saved state. The rest of its epoch has just the samples that no rank had yielded, with the
    /// regions that they would have had. The batch size and the world size may have changed; if they have not, the
    /// batches are the same too. An error names the setting that differs.
    pub fn load_state(&mut self, state: &SavedState) -> Result<()> {
        self.settings.load(state).map(|position| self.move_to(position))
    }

    /// The current position, in a shorter form than [`Self::save_state`] gives.
    pub fn state(&self) -> State {
        self.settings.state_at(self.position)
    }

    /// Continues from a state, with the same batches, crops and flips as the loader that gave it.
    pub fn restore(&mut self, state: State) -> Result<()> {
        self.settings.position_of(state, self.position.start).map(|position| self.move_to(position))
    }

    /// Also frees the batches that were prefetched.
    fn move_to(&mut self, position: Position) {
        (self.pipeline, self.position) = (None, position);
    }

    fn start(&self) -> Result<Pipeline<Result<Batch<T>>>> {
        let (selection, engine) = (self.selection.clone(), self.engine.clone());
        let (options, Position { epoch: number, start, batch }) =
            (&self.selection.options, self.position);
        let mut order =
            order::epoch_order(self.dataset().len(), self.samples.as_deref(), options, number);
        order.drain(..start);
        let batches = self.settings.shares.batches(order.len(), options.rank, batch);
        let pool = match engine.persistent_pool() {
            Some(pool) => pool,
            None => Arc::new(pipeline::pool(options.threads)?),
        };
        let fetch_pool = selection.fetch_pool()?;
        let in_flight = fetch_pool.as_ref().map_or(0, |pool| pool.current_num_threads());
        let ahead = options.prefetch.max(in_flight.div_ceil(options.batch_size));
        let epoch = Epoch { number, order, pool, fetch_pool };
        Pipeline::new(batches, ahead, ahead, move |spares, places| {
            BatchBuilder::new(&selection, &*engine, &epoch).build(&places, spares)
        })
    }
}

impl<T: Send + 'static> Iterator for Loader<T> {
    type Item = Result<Batch<T>>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.position.batch == self.settings.batches_from(self.position.start) {
            self.start_epoch(self.position.epoch.wrapping_add(1));
            return None;
        }
        let pipeline = match self.pipeline.take() {
            Some(pipeline) if !pipeline.is_forked() => Ok(pipeline),
            _ => self.start(),
        };
        self.position.batch += 1;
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
        let state = self.settings.state_at(self.position);
        write!(formatter, "Loader of {:?} on {self} at {state:?}", self.selection.dataset)
    }
}
