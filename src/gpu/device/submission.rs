//! Commands that the codec has submitted itself, and the bytes that they bring back.

use super::super::wgpu;
use super::context::DeviceContext;
use super::errors::device_lost;
use super::staging::{Downloaded, Filled, StagingBuffer};
use super::wait::poll;
use crate::error::Result;
use futures::channel::oneshot;
use std::ops::Range;
use std::time::Duration;

/// Bytes to bring back to the host. Both ends are multiples of 4.
#[derive(Clone)]
pub(crate) struct Download {
    pub buffer: wgpu::Buffer,
    pub bytes: Range<u64>,
}

/// Commands that have been submitted, and the buffers that will be mapped when the GPU has run them.
pub(crate) struct Submission {
    device: wgpu::Device,
    wait: wgpu::PollType,
    downloads: Vec<(StagingBuffer, oneshot::Receiver<Result<(), wgpu::BufferAsyncError>>)>,
}

impl Submission {
    /// The caller must catch wgpu's errors.
    pub(super) fn of(
        context: &DeviceContext,
        record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<Vec<Download>>,
    ) -> Result<Self> {
        let mut encoder = context.device.create_command_encoder(&Default::default());
        let mut downloads = Vec::new();
        for Download { buffer, bytes } in record(&mut encoder)? {
            let copy = context.downloads.take(bytes.end - bytes.start)?;
            encoder.copy_buffer_to_buffer(&buffer, bytes.start, &copy.host, 0, copy.bytes);
            let (sender, mapped) = oneshot::channel();
            encoder.map_buffer_on_submit(&copy.host, wgpu::MapMode::Read, ..copy.bytes, |result| {
                // Nobody listens if the caller's future was dropped.
                sender.send(result).ok();
            });
            downloads.push((copy, mapped));
        }
        #[allow(
            clippy::useless_conversion,
            reason = "wgpu 30 gives an index, and wgpu 31 an `Option`"
        )]
        let submission_index = context.queue.submit([encoder.finish()]).into();
        let wait = wgpu::PollType::Wait { submission_index, timeout: None };
        Ok(Self { device: context.device.clone(), wait, downloads })
    }

    /// Blocks this thread until the GPU has run the commands, and gives the bytes of each download.
    pub fn wait(self) -> Result<Vec<Downloaded>> {
        poll(&self.device, self.wait)?;
        let mut downloaded = Vec::new();
        for (buffer, mut mapped) in self.downloads {
            loop {
                match mapped.try_recv().map_err(device_lost)? {
                    Some(result) => break result.map_err(device_lost)?,
                    // Another thread's poll has taken the callback, and is about to run it.
                    None => std::thread::sleep(Duration::from_micros(20)),
                }
            }
            downloaded.push(Filled::new(buffer).read()?);
        }
        Ok(downloaded)
    }

    /// Does what [`Self::wait`] does, but yields while the GPU works.
    pub async fn wait_async(self) -> Result<Vec<Downloaded>> {
        let Self { device, wait, downloads } = self;
        // A browser polls the device by itself.
        #[cfg(target_family = "wasm")]
        let _ = (device, wait);
        #[cfg(not(target_family = "wasm"))]
        blocking::unblock(move || poll(&device, wait)).await?;
        let mut downloaded = Vec::new();
        for (buffer, mapped) in downloads {
            mapped.await.map_err(device_lost)?.map_err(device_lost)?;
            downloaded.push(Filled::new(buffer).read()?);
        }
        Ok(downloaded)
    }
}
