//! Waits for bytes that come back when the application's command encoder has run.

use super::super::wgpu;
use super::errors::device_lost;
use super::staging::{Filled, StagingBuffer};
use super::wait::poll;
use crate::error::{Error, Result};
use futures::channel::oneshot;
use std::time::{Duration, Instant};

/// A public call that blocks gives up once the queue has stood idle for this long. The thread that waits is likely
/// the one that should have submitted, so waiting for ever would hang it.
#[cfg(not(target_family = "wasm"))]
pub(crate) const LONGEST_IDLE: Duration = Duration::from_secs(5);

/// What is read from a download buffer, on its way to the host.
pub(crate) struct Arrival<T> {
    device: wgpu::Device,
    coming: oneshot::Receiver<Result<T>>,
    arrived: Option<Result<T>>,
}

impl<T: Send + 'static> Arrival<T> {
    /// Maps `staging` when the encoder's work is done, and hands it to `read`. That work must fill its host buffer.
    pub fn after(
        encoder: &wgpu::CommandEncoder,
        device: &wgpu::Device,
        staging: StagingBuffer,
        read: fn(Filled) -> Result<T>,
    ) -> Self {
        let (sender, coming) = oneshot::channel();
        let (host, bytes) = (staging.host.clone(), staging.bytes);
        encoder.map_buffer_on_submit(&host, wgpu::MapMode::Read, ..bytes, move |mapped| {
            // Nobody listens if the arrival was dropped.
            sender.send(mapped.map_err(device_lost).and_then(|()| read(Filled::new(staging)))).ok();
        });
        Self { device: device.clone(), coming, arrived: None }
    }

    /// Tells whether the bytes or a failure have arrived. It polls the device, and never blocks.
    pub fn has_arrived(&mut self) -> bool {
        self.poll();
        self.arrived.is_some()
    }

    /// Blocks until the bytes arrive, or until the queue has stood idle for `longest_idle`. After
    /// [`Self::has_arrived`] it returns at once, even in a browser.
    pub fn wait_within(mut self, longest_idle: Duration) -> Result<T> {
        let mut idle_since = None;
        loop {
            if self.poll() {
                idle_since = None;
            }
            if let Some(arrived) = self.arrived {
                return arrived;
            }
            let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
            if idle > longest_idle {
                return Err(not_run());
            }
            // A blocking poll needs the submission's index, which only the application has.
            std::thread::sleep(
                (idle / 8).clamp(Duration::from_micros(50), Duration::from_millis(10)),
            );
        }
    }

    /// Waits with no time limit. Outside a browser, a background thread polls the device.
    pub async fn wait_async(mut self) -> Result<T> {
        #[cfg(not(target_family = "wasm"))]
        if !self.has_arrived() {
            return blocking::unblock(|| self.wait_within(Duration::MAX)).await;
        }
        match self.arrived.take() {
            Some(arrived) => arrived,
            None => self.coming.await.unwrap_or_else(|_| Err(not_run())),
        }
    }

    /// Polls the device and takes the bytes if they have arrived. Gives `true` if they have not, and the
    /// queue is busy.
    fn poll(&mut self) -> bool {
        if self.arrived.is_some() {
            return false;
        }
        let polled = poll(&self.device, wgpu::PollType::Poll);
        self.arrived = Some(match (self.coming.try_recv(), polled) {
            (Ok(Some(arrived)), _) => arrived,
            (Err(oneshot::Canceled), _) => Err(not_run()),
            (Ok(None), Ok(queue)) => return !queue.is_queue_empty(),
            (Ok(None), Err(error)) => Err(error),
        });
        false
    }
}

fn not_run() -> Error {
    Error::gpu("the commands did not run: their encoder was not submitted, or was invalid")
}
