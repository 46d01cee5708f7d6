//! Brings a recorded batch's status words back to the host. `gpu_plan::results` says what they mean.

use super::super::wgpu;
use super::errors::device_lost;
use super::staging::StagingBuffer;
use super::wait::poll;
use crate::error::{Error, Result};
use crate::gpu_plan::results::{BatchResults, gpu_error};
use futures::channel::oneshot;
use std::fmt;
use std::time::{Duration, Instant};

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
    device: wgpu::Device,
    batch: BatchResults,
    /// This is `None` once the results are final.
    words: Option<oneshot::Receiver<Result<Vec<u32>>>>,
}

impl Status {
    /// Makes the status of a batch that left the GPU nothing to do.
    pub(crate) fn ready(device: wgpu::Device, batch: BatchResults) -> Self {
        Self { device, batch, words: None }
    }

    /// Makes a status that reads `staging` when the encoder's work is done. That work must copy the status words
    /// to its host buffer.
    pub(crate) fn after(
        encoder: &wgpu::CommandEncoder,
        device: wgpu::Device,
        staging: StagingBuffer,
        batch: BatchResults,
    ) -> Self {
        let (sender, words) = oneshot::channel();
        encoder.map_buffer_on_submit(
            &staging.host.clone(),
            wgpu::MapMode::Read,
            ..,
            move |mapped| {
                // Nobody listens if the status was dropped.
                sender
                    .send(mapped.map_err(device_lost).and_then(|()| staging.read_and_free()))
                    .ok();
            },
        );
        Self { device, batch, words: Some(words) }
    }

    /// The results, if they have arrived. It polls the device, and never blocks.
    pub fn try_results(&mut self) -> Option<&[Result<()>]> {
        self.poll();
        if self.words.is_none() { Some(&self.batch.results) } else { None }
    }

    /// Blocks until the results arrive, and not for work that was submitted later. If the encoder has
    /// not been submitted after the queue has stood idle for five seconds, the images fail.
    #[cfg(not(target_family = "wasm"))]
    pub fn wait(self) -> Vec<Result<()>> {
        // The thread that waits is likely the one that should have submitted, so waiting for ever would hang
        // it.
        self.wait_within(Duration::from_secs(5))
    }

    /// Blocks until the results arrive, or until the queue has stood idle for `longest_idle`.
    pub(super) fn wait_within(mut self, longest_idle: Duration) -> Vec<Result<()>> {
        let mut last_busy = Instant::now();
        loop {
            if self.poll() {
                last_busy = Instant::now();
            }
            let idle = last_busy.elapsed();
            if self.words.is_some() && idle > longest_idle {
                self.receive(Err(not_run()));
            }
            if self.words.is_none() {
                return self.batch.results;
            }
            // A blocking poll needs the submission's index, which only the application has.
            std::thread::sleep(
                (idle / 8).clamp(Duration::from_micros(50), Duration::from_millis(10)),
            );
        }
    }

    /// [`Self::wait`] for async code, on any executor and in a browser. It has no time limit. Outside a
    /// browser, a background thread polls the device.
    pub async fn wait_async(mut self) -> Vec<Result<()>> {
        #[cfg(not(target_family = "wasm"))]
        if self.try_results().is_none() {
            return blocking::unblock(|| self.wait_within(Duration::MAX)).await;
        }
        if let Some(words) = self.words.take() {
            self.receive(words.await.unwrap_or_else(|_| Err(not_run())));
        }
        self.batch.results
    }

    /// Polls the device and takes the words if they have arrived. Gives `true` if they have not, and the
    /// queue is busy.
    fn poll(&mut self) -> bool {
        let Some(words) = &mut self.words else { return false };
        let polled = poll(&self.device, wgpu::PollType::Poll);
        match (words.try_recv(), polled) {
            (Ok(Some(words)), _) => self.receive(words),
            (Err(oneshot::Canceled), _) => self.receive(Err(not_run())),
            (Ok(None), Ok(queue)) => return !queue.is_queue_empty(),
            (Ok(None), Err(error)) => self.receive(Err(error)),
        }
        false
    }

    fn receive(&mut self, words: Result<Vec<u32>>) {
        self.words = None;
        self.batch.check(words);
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

fn not_run() -> Error {
    gpu_error("the commands did not run: their encoder was not submitted, or was invalid")
}
