//! Turns the status words that kernels write into a result for each image or array.
//!
//! Each image or array has two words in a buffer that starts as zeros. The first is the complement of the least
//! fault that a kernel found, such as the number of a damaged patch. To the second, every workgroup adds the
//! batch's *token* when it has finished. Success needs that sum to be right, because a driver can stop a kernel
//! and report nothing, as Metal does when its watchdog fires. Tokens differ from batch to batch, so the words
//! that an earlier batch left in the buffer prove nothing.

use crate::bytes::word_at;
use crate::error::{Error, Result};
use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering};

/// Each image or array has this many bytes of status.
pub(crate) const STATUS_BYTES: u64 = 8;

/// Gives the error for a fault's number, as a shader reports it.
pub(crate) type DescribeFault = fn(usize) -> Error;

/// Gives the next token. It is odd, so that each count of workgroups has a sum of its own.
pub(crate) fn new_token() -> u32 {
    static TOKENS: AtomicU32 = AtomicU32::new(0);
    crc32fast::hash(&TOKENS.fetch_add(1, Ordering::Relaxed).to_le_bytes()) | 1
}

/// The results of a batch, and what its status words must hold for them to stand.
pub(crate) struct BatchResults {
    /// These hold what the host has found, until [`Self::check`] adds what the GPU found.
    pub results: Vec<Result<()>>,
    /// These count the workgroups of each image or array, over all dispatches.
    pub workgroups: Vec<u32>,
    pub token: u32,
    describe: DescribeFault,
}

impl BatchResults {
    pub fn new(results: Vec<Result<()>>, describe: DescribeFault) -> Self {
        Self { workgroups: vec![0; results.len()], results, token: new_token(), describe }
    }

    /// Fails each result so far good whose status words show a fault or an unfinished workgroup. If the words
    /// could not be read, they all fail.
    pub fn check(&mut self, words: Result<impl Deref<Target = [u8]>>) {
        for (number, result) in self.results.iter_mut().enumerate() {
            if result.is_err() {
                continue;
            }
            let at = number * STATUS_BYTES as usize;
            let expected_sum = self.workgroups[number].wrapping_mul(self.token);
            *result = match words.as_ref().map(|words| (word_at(words, at), word_at(words, at + 4)))
            {
                Ok((_, sum)) if sum != expected_sum => Err(not_finished()),
                Ok((0, _)) => Ok(()),
                Ok((fault, _)) => Err((self.describe)(!fault as usize)),
                Err(error) => Err(error.clone()),
            };
        }
    }
}

pub(crate) fn not_finished() -> Error {
    Error::gpu(
        "the kernels did not run to their end: the driver stopped them, or their encoder was invalid",
    )
}

/// Borrows a result's value, or clones its error.
pub(crate) fn borrowed<T>(result: &Result<T>) -> Result<&T> {
    result.as_ref().map_err(Error::clone)
}

/// Gives each of a batch's `count` items its own result, or else the error of the whole batch.
pub(crate) fn per_item<T>(count: usize, batch: Result<Vec<Result<T>>>) -> Vec<Result<T>> {
    batch.unwrap_or_else(|error| (0..count).map(|_| Err(error.clone())).collect())
}
