//! Runs tasks on rayon's pool while the calling thread reads and writes, and hands their results back in order.

use super::stream::cannot;
use crate::error::Result;
use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, sync_channel};

/// The unfinished tasks together cover at most this many bytes, and for each thread at most the second number.
const MOST_BYTES: u64 = 64 << 20;
const BYTES_PER_THREAD: u64 = 12 << 20;
/// A task counts for at least this many bytes, because even a tiny one takes some memory.
const LEAST_TASK_BYTES: u64 = 16 << 10;

/// An allocator keeps what each thread has once used, so more threads than this would cost memory. They would gain little,
/// since one thread does all the reading and writing.
const MOST_THREADS: usize = 8;

/// Gives `work` a scope for tasks that cover this many bytes in all. For a large job, it has at most [`MOST_THREADS`].
pub(super) fn with_scope<'scope, T>(
    bytes: u64,
    work: impl FnOnce(&rayon::Scope<'scope>) -> Result<T>,
) -> Result<T> {
    if bytes <= MOST_BYTES || rayon::current_num_threads() <= MOST_THREADS {
        return rayon::in_place_scope(work);
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(MOST_THREADS).build();
    pool.map_err(|error| cannot("start threads")(std::io::Error::other(error)))?
        .in_place_scope(work)
}

pub(super) struct OrderedTasks<'a, 'scope, T> {
    scope: &'a rayon::Scope<'scope>,
    /// Each task has its result's channel and its size in bytes. The oldest is first.
    unfinished: VecDeque<(Receiver<T>, u64)>,
    bytes: u64,
}

impl<'a, 'scope, T: Send + 'scope> OrderedTasks<'a, 'scope, T> {
    pub fn new(scope: &'a rayon::Scope<'scope>) -> Self {
        Self { scope, unfinished: VecDeque::new(), bytes: 0 }
    }

    pub fn start(&mut self, bytes: u64, task: impl FnOnce() -> T + Send + 'scope) {
        let ((sender, result), bytes) = (sync_channel(1), bytes.max(LEAST_TASK_BYTES));
        // Nobody listens if the caller has given up.
        self.scope.spawn(move |_| drop(sender.send(task())));
        self.unfinished.push_back((result, bytes));
        self.bytes += bytes;
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// Gives the oldest result, if another task may not start before that one is taken.
    pub fn make_room(&mut self) -> Option<T> {
        let most = MOST_BYTES.min(BYTES_PER_THREAD * rayon::current_num_threads() as u64);
        if self.bytes < most { None } else { self.next() }
    }
}

impl<T> Iterator for OrderedTasks<'_, '_, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let (result, bytes) = self.unfinished.pop_front()?;
        self.bytes -= bytes;
        // If this thread belongs to the pool, it may be the only one that can run the task.
        loop {
            if let Ok(value) = result.try_recv() {
                return Some(value);
            }
            if rayon::yield_now() != Some(rayon::Yield::Executed) {
                return Some(result.recv().expect("the task has not panicked"));
            }
        }
    }
}
