//! Shards in an object store, as a [`Storage`] that retries its requests.

use super::cache::Cache;
use super::ranged::{OpenFile, Storage};
use crate::dataset::pipeline;
use crate::error::{Error, Result};
use crate::read_at::ReadAt;
use rayon::ThreadPool;
use rayon::prelude::*;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

/// The pause after a request's first failure. It doubles with each further one, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// A folder of shards that is read over a network, for [`Dataset::open_remote`](crate::dataset::Dataset::open_remote).
/// It displays as its address.
///
/// A name is that of a file in the folder, such as `index.l3i`. Many threads call at once. A call that fails is
/// repeated, unless its error has the kind `NotFound`, `PermissionDenied`, `InvalidInput` or `Unsupported`.
pub trait Store: fmt::Display + Send + Sync {
    /// Gives a file's size in bytes.
    fn size(&self, name: &str) -> io::Result<u64>;

    /// Fills `bytes`, which is never empty, with those of a file that start at `offset`, or fails.
    fn read_exact_at(&self, name: &str, offset: u64, bytes: &mut [u8]) -> io::Result<()>;
}

/// How a dataset reads from its [`Store`].
#[derive(Clone, Debug)]
pub struct RemoteOptions {
    in_flight: usize,
    attempts: u32,
    cache: Option<(PathBuf, u64)>,
}

impl Default for RemoteOptions {
    fn default() -> Self {
        Self { in_flight: 32, attempts: 8, cache: None }
    }
}

impl RemoteOptions {
    /// Sets how many requests a loader has under way at once: 1 to 1024, and 32 by default.
    #[must_use]
    pub fn in_flight(mut self, requests: usize) -> Self {
        self.in_flight = requests;
        self
    }

    /// Sets how often a request is tried before its failure is final. With the default, 8, the pauses in between add up to about ten seconds.
    #[must_use]
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts;
        self
    }

    /// Keeps up to `bytes` of the samples' files in a local folder. Any processes and datasets may share the folder.
    #[must_use]
    pub fn cache(mut self, folder: impl Into<PathBuf>, bytes: u64) -> Self {
        self.cache = Some((folder.into(), bytes));
        self
    }
}

#[derive(Clone)]
pub(crate) struct Remote {
    /// A panic in the store reaches the caller, and this type has no state that it could leave half changed.
    store: Arc<AssertUnwindSafe<Box<dyn Store>>>,
    pub in_flight: usize,
    attempts: u32,
    pub cache: Option<Arc<Cache>>,
}

impl Remote {
    /// Reading this many unwanted bytes takes less time than another request does.
    pub const LARGEST_GAP: u64 = 256 << 10;

    pub fn new(store: Box<dyn Store>, options: &RemoteOptions) -> Result<Self> {
        let RemoteOptions { in_flight, attempts, ref cache } = *options;
        if !(1..=1024).contains(&in_flight) {
            return Err(Error::invalid(format!("in_flight is {in_flight}, and must be 1 to 1024")));
        }
        if attempts == 0 {
            return Err(Error::invalid("attempts must be at least 1"));
        }
        let cache =
            cache.as_ref().map(|(folder, bytes)| Cache::open(folder, *bytes)).transpose()?;
        let store = Arc::new(AssertUnwindSafe(store));
        Ok(Self { store, in_flight, attempts, cache: cache.map(Arc::new) })
    }

    /// Starts a thread for each request that may be under way.
    pub fn pool(&self) -> Result<ThreadPool> {
        pipeline::pool(self.in_flight)
    }

    fn retry<T>(&self, mut request: impl FnMut(&dyn Store) -> io::Result<T>) -> io::Result<T> {
        let (mut attempt, mut pause) = (1, FIRST_PAUSE);
        loop {
            let error = match request(&*self.store.0) {
                Err(error) if may_pass(error.kind()) => error,
                outcome => return outcome,
            };
            if attempt == self.attempts {
                return Err(io::Error::other(format!("{error} (attempts: {attempt})")));
            }
            log::info!("{self}: {error}; trying again");
            // Requests that failed together must not all come back together.
            let share = 0.5 + f64::from(RandomState::new().hash_one(attempt) as u8) / 512.0;
            thread::sleep(pause.mul_f64(share));
            (attempt, pause) = (attempt + 1, LONGEST_PAUSE.min(2 * pause));
        }
    }
}

fn may_pass(kind: ErrorKind) -> bool {
    use ErrorKind::{InvalidInput, NotFound, PermissionDenied, Unsupported};
    !matches!(kind, NotFound | PermissionDenied | InvalidInput | Unsupported)
}

impl Storage for Remote {
    fn list(&self) -> io::Result<Vec<String>> {
        Err(ErrorKind::Unsupported.into())
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        self.retry(|store| store.size(name))
    }

    fn sizes(&self, names: &[String]) -> Result<Vec<io::Result<u64>>> {
        let size = |name: &String| Storage::size(self, name);
        Ok(self.pool()?.install(|| names.par_iter().map(size).collect()))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn OpenFile>> {
        Ok(Box::new(RemoteFile { remote: self.clone(), name: name.into() }))
    }

    fn locate(&self, name: &str) -> String {
        format!("{}/{name}", self.to_string().trim_end_matches('/'))
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.0.fmt(formatter)
    }
}

struct RemoteFile {
    remote: Remote,
    name: String,
}

impl ReadAt for RemoteFile {
    fn size(&self) -> io::Result<u64> {
        self.remote.size(&self.name)
    }

    fn read_exact_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        // HTTP cannot express an empty range.
        if bytes.is_empty() {
            return Ok(());
        }
        self.remote.retry(|store| store.read_exact_at(&self.name, offset, bytes))
    }
}

impl OpenFile for RemoteFile {}
