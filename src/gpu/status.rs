//! How each image or array of a recorded batch fared.
//!
//! Each has two words in a buffer that starts as zeros. The first is the complement of the least fault that a
//! kernel found, such as the number of a damaged patch. To the second, every workgroup adds the batch's
//! *token* when it has finished. Success needs that sum to be right, because a driver can stop a kernel and
//! report nothing, as Metal does when its watchdog fires. Tokens differ from batch to batch, so the words that
//! an earlier batch left in the buffer prove nothing.

use super::ring::Slot;
use super::submit::{device_lost, poll};
use super::{gpu_error, wgpu};
use crate::bytes::word_at;
use crate::error::{Error, Result};
use futures::channel::oneshot;
use std::sync::atomic::{AtomicU32, Ordering};

/// The error for the number that a shader reports, such as that of a damaged patch.
pub(super) type Describe = fn(usize) -> Error;

/// The bytes of status that each image or array has.
pub(super) const STATUS_BYTES: u64 = 8;

/// Gives a token for a new batch. It is odd, so that each count of workgroups has a sum of its own.
pub(super) fn new_token() -> u32 {
    static BATCHES: AtomicU32 = AtomicU32::new(0);
    crc32fast::hash(&BATCHES.fetch_add(1, Ordering::Relaxed).to_le_bytes()) | 1
}

/// A result for each image or array of a recorded batch, which arrives when the GPU has run the commands.
///
/// An image that the host refused, for its checksums or its type, leaves its slot untouched. One whose
/// damage only the GPU could find leaves wrong pixels there, and so does one whose kernel the driver stopped.
/// Dropping this changes nothing else.
///
/// Its calls poll the device, which runs the application's wgpu callbacks too. A panic in one of those reaches
/// the caller.
#[derive(Debug)]
#[must_use = "a damaged image is reported only here"]
pub struct Status {
    device: wgpu::Device,
    /// What the host found, until the GPU's words are added.
    results: Vec<Result<()>>,
    words: Option<oneshot::Receiver<Result<Vec<u32>>>>,
    /// For each result, the sum of the tokens of all its workgroups.
    expected_sums: Vec<u32>,
    describe: Describe,
}

impl Status {
    pub(super) fn ready(
        device: wgpu::Device,
        results: Vec<Result<()>>,
        describe: Describe,
    ) -> Self {
        Self { device, results, words: None, expected_sums: Vec::new(), describe }
    }

    /// Reads the slot's host buffer, which must get the status words, once the encoder's work is done.
    pub(super) fn after(
        encoder: &wgpu::CommandEncoder,
        device: wgpu::Device,
        slot: Slot,
        expected_sums: Vec<u32>,
        results: Vec<Result<()>>,
        describe: Describe,
    ) -> Self {
        let (sender, words) = oneshot::channel();
        encoder.map_buffer_on_submit(&slot.host.clone(), wgpu::MapMode::Read, .., move |mapped| {
            let read = || {
                mapped.map_err(device_lost)?;
                let view = slot.host.get_mapped_range(..slot.bytes).map_err(device_lost)?;
                let words = (0..view.len() / 4).map(|at| word_at(&view, 4 * at)).collect();
                drop(view);
                slot.host.unmap();
                slot.free();
                Ok(words)
            };
            // Nobody listens if the status was dropped.
            sender.send(read()).ok();
        });
        Self { device, results, words: Some(words), expected_sums, describe }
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
        for (image, result) in self.results.iter_mut().enumerate().filter(|(_, r)| r.is_ok()) {
            *result = match words.as_ref().map(|words| (words[2 * image], words[2 * image + 1])) {
                Ok((_, sum)) if sum != self.expected_sums[image] => Err(not_finished()),
                Ok((0, _)) => Ok(()),
                Ok((fault, _)) => Err((self.describe)(!fault as usize)),
                Err(error) => Err(error.clone()),
            };
        }
    }
}

fn not_run() -> Error {
    gpu_error("the commands did not run: their encoder was not submitted, or was invalid")
}

pub(super) fn not_finished() -> Error {
    gpu_error(
        "the kernels did not run to their end: the driver stopped them, or their encoder was invalid",
    )
}
