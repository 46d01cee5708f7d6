//! What the tasks on rayon's threads share.

use crate::error::Result;
use rayon::prelude::*;

/// A task verifies at least this many checksums, which is enough work to be worth handing to another thread.
pub(super) const BLOCKS_PER_TASK: usize = 64;

/// Gives the earliest failure in order, not in time, so that every run reports the same one.
pub(super) fn first_error(results: impl ParallelIterator<Item = Result<()>>) -> Result<()> {
    results.find_map_first(Result::err).map_or(Ok(()), Err)
}
