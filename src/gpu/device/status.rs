//! Brings a recorded batch's status words back to the host. `gpu_plan::results` says what they mean.

use super::super::wgpu;
use super::arrival::Arrival;
use super::staging::StagingBuffer;
use crate::error::Result;
use crate::gpu_plan::results::BatchResults;
use std::fmt;
use std::time::Duration;

/// A result for each image or array of a recorded batch, which arrives when the GPU has run the commands.
///
/// An image that the host refused, for its checksums or its type, leaves its slot untouched. One whose
/// damage only the GPU could find leaves wrong pixels there, and so does one whose kernel the driver stopped.
/// Dropping this changes nothing else.
///
/// Its calls poll the device, which runs the application's wgpu callbacks too. A panic in one of those reaches
/// the caller.
#[must_use = "a damaged image is reported only here"]
pub struct Status {
    batch: BatchResults,
    /// This is `None` once the results are final.
    words: Option<Arrival<Vec<u8>>>,
}

impl Status {
    /// Makes the status of a batch that left the GPU nothing to do.
    pub(crate) fn ready(batch: BatchResults) -> Self {
        Self { batch, words: None }
    }

    /// Makes a status that reads `staging` when the encoder's work is done. That work must copy the status words
    /// to its host buffer.
    pub(crate) fn after(
        encoder: &wgpu::CommandEncoder,
        device: &wgpu::Device,
        staging: StagingBuffer,
        batch: BatchResults,
    ) -> Self {
        Self {
            batch,
            words: Some(Arrival::after(encoder, device, staging, |words| {
                Ok(words.read()?.to_vec())
            })),
        }
    }

    /// The results, if they have arrived. It polls the device, and never blocks.
    pub fn try_results(&mut self) -> Option<&[Result<()>]> {
        if let Some(words) = self.words.take_if(Arrival::has_arrived) {
            self.batch.check(words.wait_within(Duration::ZERO));
        }
        if self.words.is_none() { Some(&self.batch.results) } else { None }
    }

    /// Blocks until the results arrive, and not for work that was submitted later. If the encoder has
    /// not been submitted after the queue has stood idle for five seconds, the images fail.
    #[cfg(not(target_family = "wasm"))]
    pub fn wait(self) -> Vec<Result<()>> {
        self.wait_within(super::arrival::LONGEST_IDLE)
    }

    /// Blocks until the results arrive, or until the queue has stood idle for `longest_idle`.
    pub(super) fn wait_within(mut self, longest_idle: Duration) -> Vec<Result<()>> {
        if let Some(words) = self.words {
            self.batch.check(words.wait_within(longest_idle));
        }
        self.batch.results
    }

    /// [`Self::wait`] for async code, on any executor and in a browser. It has no time limit. Outside a
    /// browser, a background thread polls the device.
    pub async fn wait_async(mut self) -> Vec<Result<()>> {
        if let Some(words) = self.words {
            self.batch.check(words.wait_async().await);
        }
        self.batch.results
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Status")
            .field("results", &self.batch.results.len())
            .field("has_arrived", &self.words.is_none())
            .finish_non_exhaustive()
    }
}
