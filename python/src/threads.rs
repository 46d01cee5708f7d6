//! The thread pool on which everything but the loader and packing runs.

use crate::error::to_exception;
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

/// The ID of the process that imported the module.
pub static FIRST_PROCESS: LazyLock<u32> = LazyLock::new(std::process::id);

/// Runs `work` without the GIL, on a pool that this process started, because threads do not survive a fork.
/// A forked process is usually one of many workers, so its pool has one thread.
pub fn on_pool<T: Send>(
    python: Python,
    work: impl FnOnce() -> l3_codec::Result<T> + Send,
) -> PyResult<T> {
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
    drop(kept);
    python.detach(|| pool.install(work)).map_err(to_exception)
}
