//! The thread pool on which everything but the loader and packing runs.

use crate::error::to_exception;
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::ops::ControlFlow;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};
use std::time::Duration;

/// The ID of the process that imported the module.
pub static FIRST_PROCESS: LazyLock<u32> = LazyLock::new(std::process::id);

/// A long call looks for Ctrl-C this often.
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

/// Gives a pool that this process started, because threads do not survive a fork. A forked process is usually one of many
/// workers, so its pool has one thread.
fn pool(_: Python) -> PyResult<Arc<ThreadPool>> {
    // This is locked only while the GIL is held, so no fork can copy it in the locked state.
    static POOL: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);
    let mut kept = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    let process = std::process::id();
    let pool = match &*kept {
        Some((owner, pool)) if *owner == process => pool.clone(),
        _ => {
            let pool = ThreadPoolBuilder::new()
                .num_threads(usize::from(process != *FIRST_PROCESS))
                .build();
            let pool = Arc::new(pool.map_err(|error| PyOSError::new_err(error.to_string()))?);
            // The parent's pool is leaked, because its threads do not exist in this process.
            std::mem::forget(kept.replace((process, pool.clone())));
            pool
        }
    };
    Ok(pool)
}

/// Runs `work` on the pool, without the GIL.
pub fn on_pool<T: Send>(
    python: Python,
    work: impl FnOnce() -> l3_codec::Result<T> + Send,
) -> PyResult<T> {
    let pool = pool(python)?;
    python.detach(|| pool.install(work)).map_err(to_exception)
}

pub type Listener = Box<dyn Fn(u64) -> ControlFlow<()> + Send + Sync>;

/// Does what [`on_pool`] does, but gives `work` a listener for progress, through which a signal, such as Ctrl-C, stops it. Only the
/// calling thread can see signals, so it waits for them while the pool works.
pub fn interruptibly<T: Send>(
    python: Python,
    work: impl FnOnce(Listener) -> l3_codec::Result<T> + Send,
) -> PyResult<T> {
    let (pool, raised) = (pool(python)?, Arc::new(OnceLock::new()));
    let seen = raised.clone();
    let listener: Listener =
        Box::new(move |_| seen.get().map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(())));
    let result = python.detach(|| {
        let (sender, results) = mpsc::channel();
        pool.in_place_scope(|scope| {
            scope.spawn(move |_| drop(sender.send(work(listener))));
            loop {
                match results.recv_timeout(SIGNAL_PERIOD) {
                    Err(RecvTimeoutError::Timeout) => {}
                    // Without a result the work has panicked, and the scope passes that on.
                    result => return result.ok(),
                }
                if let Err(exception) = Python::attach(|python| python.check_signals()) {
                    raised.get_or_init(|| exception);
                }
            }
        })
    });
    match raised.get() {
        Some(exception) => Err(exception.clone_ref(python)),
        None => result.expect("the work has not panicked").map_err(to_exception),
    }
}
