//! A frame whose encoding has been recorded.

use super::super::device::arrival::Arrival;
use super::super::device::staging::Filled;
use crate::error::Result;
use crate::gpu_plan::frame::FramePlan;
use std::fmt;

/// The file that [`GpuEncoder::record`](super::super::GpuEncoder::record) gives, once the GPU has run its commands.
///
/// Waiting for it also copies the coded bytes into a new `Vec`, and computes their checksums on the current rayon
/// pool. To keep that work out of a frame, send this to another thread. Dropping it discards the file.
///
/// Its calls poll the device, which runs the application's wgpu callbacks too. A panic in one of those reaches
/// the caller.
#[must_use = "the file is given only here"]
pub struct PendingFile {
    pub(in super::super) plan: FramePlan,
    pub(in super::super) bands: Vec<Arrival<Filled>>,
}

impl PendingFile {
    /// Tells whether the GPU has finished or failed, so that waiting would not block. It polls the device, and never
    /// blocks itself.
    pub fn is_ready(&mut self) -> bool {
        self.bands.iter_mut().all(Arrival::has_arrived)
    }

    /// Blocks until the GPU has encoded the frame, and gives the bytes of its `.l3` file. It does not wait for work
    /// that was submitted later. It fails if the queue stays idle for five seconds and the commands have still not been
    /// submitted.
    #[cfg(not(target_family = "wasm"))]
    pub fn wait(self) -> Result<Vec<u8>> {
        let longest_idle = super::super::device::arrival::LONGEST_IDLE;
        let outputs = self.bands.into_iter().map(|band| band.wait_within(longest_idle));
        finish(self.plan, outputs.collect::<Result<_>>()?)
    }

    /// [`Self::wait`] for async code, on any executor and in a browser. It has no time limit. Outside a
    /// browser, a background thread polls the device.
    pub async fn wait_async(self) -> Result<Vec<u8>> {
        let mut outputs = Vec::new();
        for band in self.bands {
            outputs.push(band.wait_async().await?);
        }
        finish(self.plan, outputs)
    }
}

fn finish(mut plan: FramePlan, outputs: Vec<Filled>) -> Result<Vec<u8>> {
    plan.append(&outputs.into_iter().map(Filled::read).collect::<Result<Vec<_>>>()?)?;
    plan.finish()
}

impl fmt::Debug for PendingFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("PendingFile")
            .field("width", &self.plan.header.width)
            .field("height", &self.plan.header.height)
            .field("mode", &self.plan.header.mode)
            .finish_non_exhaustive()
    }
}
