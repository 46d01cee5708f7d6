//! Runs work on several threads, gives the results in order, and bounds how many exist at once.

use crate::error::{Error, Result};
use rayon::ThreadPool;
use std::error::Error as _;
use std::io;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

/// Dropping it waits for the items that have been started, and frees their results.
pub(super) struct Pipeline<T> {
    /// This yields a receiver for each item that has been started. The lock only makes the pipeline `Sync`.
    results: Option<Mutex<Receiver<Receiver<T>>>>,
    workers: Vec<JoinHandle<()>>,
    /// The ID of the process that started the workers.
    process: u32,
}

/// Starts a private thread pool, because rayon's global one does not survive a fork. If `threads` is 0, it
/// has a thread for each core.
pub(crate) fn pool(threads: usize) -> Result<ThreadPool> {
    let builder =
        rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "l3 pool".into());
    builder.build().map_err(|error| {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        Error::from_io(io::Error::new(cause.map_or(io::ErrorKind::Other, io::Error::kind), error))
    })
}

impl<T: Send + 'static> Pipeline<T> {
    /// Runs `work` on `workers` threads, at most `ahead` items past the one that is asked for. Each
    /// thread keeps an `S` from item to item.
    pub fn new<I: Iterator + Send + 'static, S: Default>(
        items: I,
        workers: usize,
        ahead: usize,
        work: impl Fn(&mut S, I::Item) -> T + Send + Sync + 'static,
    ) -> Result<Self> {
        let (started, results) = sync_channel(ahead);
        let shared = Arc::new((Mutex::new(items), started, work));
        let mut pipeline = Self {
            results: Some(results.into()),
            workers: Vec::new(),
            process: std::process::id(),
        };
        for _ in 0..workers {
            let shared = shared.clone();
            let worker = move || {
                let (items, started, work) = &*shared;
                let mut kept = S::default();
                let next = || {
                    // The lock is held until the item is queued, which keeps the results in order.
                    let mut items = items.lock().ok()?;
                    let item = items.next()?;
                    let (sender, result) = sync_channel(1);
                    started.send(result).ok().map(|()| (item, sender))
                };
                while let Some((item, sender)) = next() {
                    // Sending fails once the pipeline is dropped, and the result is then not needed.
                    sender.send(work(&mut kept, item)).ok();
                }
            };
            let thread = std::thread::Builder::new().name("l3 pipeline".into());
            pipeline.workers.push(thread.spawn(worker).map_err(Error::from_io)?);
        }
        Ok(pipeline)
    }
}

impl<T> Pipeline<T> {
    /// Whether this is a copy in a forked process, which has none of its threads.
    pub fn is_forked(&self) -> bool {
        self.process != std::process::id()
    }
}

impl<T> Iterator for Pipeline<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let result = self.results.as_mut()?.get_mut().ok()?.recv().ok()?;
        Some(result.recv().expect("a worker panicked"))
    }
}

impl<T> Drop for Pipeline<T> {
    fn drop(&mut self) {
        let (results, workers) = (self.results.take(), std::mem::take(&mut self.workers));
        if self.is_forked() {
            return std::mem::forget((results, workers));
        }
        drop(results);
        // A worker's panic is ignored here: it has been printed, and `next` raises it.
        workers.into_iter().for_each(|worker| drop(worker.join()));
    }
}
