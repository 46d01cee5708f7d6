//! How each image of a recorded batch fared.

use super::ring::Slot;
use super::submit::device_lost;
use super::{gpu_error, wgpu};
use crate::format::{Error, Result, word_at};
use futures::channel::oneshot;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The error for the number that a shader reports, such as that of a damaged patch.
pub(super) type Describe = fn(usize) -> Error;

/// A result for each image or array of a recorded batch, which arrives when the GPU has run the commands.
///
/// An image that the host refused, for its checksums or its type, leaves its slot untouched. One whose
/// damage only the GPU could find leaves wrong pixels there. Dropping this changes nothing else.
///
/// Its calls poll the device, which runs the application's wgpu callbacks too. wgpu reports a failed
/// driver by a panic there, so any such panic is caught.
#[derive(Debug)]
#[must_use = "a damaged image is reported only here"]
pub struct Status {
    device: wgpu::Device,
    /// What the host found, until the GPU's words are added.
    results: Vec<Result<()>>,
    /// For each result 0, or the complement of the least number that a shader reported.
    words: Option<oneshot::Receiver<Result<Vec<u32>>>>,
    describe: Describe,
}

impl Status {
    pub(super) fn ready(
        device: wgpu::Device,
        results: Vec<Result<()>>,
        describe: Describe,
    ) -> Self {
        Self { device, results, words: None, describe }
    }

    /// Reads the slot once the encoder's work is done. Its last word must be `serial`.
    pub(super) fn after(
        encoder: &wgpu::CommandEncoder,
        device: wgpu::Device,
        slot: Slot,
        serial: u32,
        results: Vec<Result<()>>,
        describe: Describe,
    ) -> Self {
        let (sender, words) = oneshot::channel();
        encoder.map_buffer_on_submit(&slot.host.clone(), wgpu::MapMode::Read, .., move |mapped| {
            let read = || {
                mapped.map_err(device_lost)?;
                let view = slot.host.get_mapped_range(..slot.bytes).map_err(device_lost)?;
                let mut words: Vec<_> =
                    (0..view.len() / 4).map(|at| word_at(&view, 4 * at)).collect();
                drop(view);
                slot.host.unmap();
                slot.free();
                (words.pop() == Some(serial)).then_some(words).ok_or_else(not_run)
            };
            // Nobody listens if the status was dropped.
            sender.send(read()).ok();
        });
        Self { device, results, words: Some(words), describe }
    }

    /// The results, if they have arrived. It polls the device, and never blocks.
    pub fn try_results(&mut self) -> Option<&[Result<()>]> {
        self.poll();
        self.words.is_none().then_some(&self.results)
    }

    /// Blocks until the results arrive, and not for work that was submitted later. If the encoder has
    /// not been submitted after the queue has stood idle for five seconds, the images fail.
    #[cfg(not(target_family = "wasm"))]
    pub fn wait(self) -> Vec<Result<()>> {
        // The thread that waits is likely the one that should have submitted.
        self.wait_within(std::time::Duration::from_secs(5))
    }

    #[cfg(not(target_family = "wasm"))]
    fn wait_within(mut self, longest_idle: std::time::Duration) -> Vec<Result<()>> {
        use std::time::{Duration, Instant};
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
                return self.results;
            }
            // A blocking poll needs the submission's index, which only the application has.
            std::thread::sleep(
                (idle / 8).clamp(Duration::from_micros(50), Duration::from_millis(10)),
            );
        }
    }

    /// [`Self::wait`] for async code, on any executor and in a browser. It has no time limit.
    /// Outside a browser, a thread of its own polls the device.
    pub async fn wait_async(mut self) -> Vec<Result<()>> {
        #[cfg(not(target_family = "wasm"))]
        if self.try_results().is_none() {
            let count = self.results.len();
            let results =
                super::submit::on_thread(|| self.wait_within(std::time::Duration::MAX)).await;
            return results.unwrap_or_else(|error| vec![Err(error); count]);
        }
        if let Some(words) = self.words.take() {
            self.receive(words.await.unwrap_or_else(|_| Err(not_run())));
        }
        self.results
    }

    /// Tells whether the queue is busy.
    fn poll(&mut self) -> bool {
        let Some(words) = &mut self.words else { return false };
        // wgpu panics if the driver fails.
        let polled = catch_unwind(AssertUnwindSafe(|| self.device.poll(wgpu::PollType::Poll)));
        match (words.try_recv(), polled) {
            (Ok(Some(words)), _) => self.receive(words),
            (Err(oneshot::Canceled), _) => self.receive(Err(not_run())),
            (Ok(None), Ok(Ok(queue))) => return !queue.is_queue_empty(),
            (Ok(None), _) => self.receive(Err(device_lost("polling failed"))),
        }
        false
    }

    fn receive(&mut self, words: Result<Vec<u32>>) {
        self.words = None;
        for (image, result) in self.results.iter_mut().enumerate().filter(|(_, r)| r.is_ok()) {
            *result = match words.as_ref().map(|words| words[image]) {
                Ok(0) => Ok(()),
                Ok(complement) => Err((self.describe)(!complement as usize)),
                Err(error) => Err(error.clone()),
            };
        }
    }
}

fn not_run() -> Error {
    gpu_error("the commands did not run: their encoder was not submitted, or was invalid")
}
