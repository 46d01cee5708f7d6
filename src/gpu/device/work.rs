//! A batch of images or arrays to decode, with all its buffers, that is ready to be recorded.

use super::super::wgpu;
use super::context::DeviceContext;
use super::passes::Passes;
use super::staging::{Downloaded, StagingBuffer};
use super::status::Status;
use super::submission::Download;
use super::wait::check_can_block;
use crate::error::Result;
use crate::gpu_plan::results::{BatchResults, STATUS_BYTES};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// A result for each image or array of a batch that has run, and the bytes of each download.
pub(crate) type Outcome = (Vec<Result<()>>, Vec<Downloaded>);

/// Its commands come in three parts, so that a benchmark can time the kernels alone: [`Self::begin`],
/// [`Self::run`] and [`Self::finish`]. [`Self::record`] records all three.
pub(crate) struct Work {
    device: wgpu::Device,
    /// These hold the coded bytes and the plans.
    pub uploads: Vec<StagingBuffer>,
    pub passes: Passes,
    pub status: StagingBuffer,
    pub batch: BatchResults,
    /// The passes have been recorded this many times. Only a benchmark repeats them.
    runs: AtomicU32,
}

impl Work {
    /// Makes work that has no pass yet.
    pub fn new(
        context: &DeviceContext,
        uploads: Vec<StagingBuffer>,
        batch: BatchResults,
    ) -> Result<Self> {
        context.check_compute()?;
        Ok(Self {
            device: context.device.clone(),
            uploads,
            passes: Passes::default(),
            status: context.statuses.take(STATUS_BYTES * batch.results.len().max(1) as u64)?,
            batch,
            runs: AtomicU32::new(0),
        })
    }

    #[cfg(feature = "cli")]
    pub fn uploaded_bytes(&self) -> u64 {
        self.uploads.iter().map(|upload| upload.bytes).sum()
    }

    /// Gives the bytes of the buffers that it holds, which do not include its output.
    #[cfg(feature = "cli")]
    pub fn buffer_bytes(&self) -> u64 {
        let bytes = |staging: &StagingBuffer| {
            staging.host.size() * if staging.host == staging.device { 1 } else { 2 }
        };
        self.uploads.iter().chain([&self.status]).map(bytes).sum()
    }

    pub fn record(self, encoder: &mut wgpu::CommandEncoder) -> Status {
        self.begin(encoder);
        self.run(encoder, None);
        self.finish(encoder)
    }

    /// Records the uploads, and clears the status words.
    pub fn begin(&self, encoder: &mut wgpu::CommandEncoder) {
        for upload in &self.uploads {
            upload.send(encoder);
        }
        encoder.clear_buffer(&self.status.device, 0, Some(self.status.bytes));
    }

    /// Records the kernels, which may be done any number of times. The timestamps go around all of them.
    pub fn run(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        timestamps: Option<wgpu::ComputePassTimestampWrites>,
    ) {
        self.runs.fetch_add(1, Ordering::Relaxed);
        self.passes.record(encoder, timestamps);
    }

    /// Records the download of the status words. The staging buffers are freed when the encoder's work is done.
    pub fn finish(self, encoder: &mut wgpu::CommandEncoder) -> Status {
        let Self { device, uploads, passes, status, mut batch, runs } = self;
        for upload in uploads {
            upload.free_after(encoder);
        }
        if passes.is_empty() {
            status.free();
            return Status::ready(batch);
        }
        encoder.copy_buffer_to_buffer(&status.device, 0, &status.host, 0, status.bytes);
        let runs = runs.into_inner();
        for count in &mut batch.workgroups {
            *count = count.wrapping_mul(runs);
        }
        Status::after(encoder, &device, status, batch)
    }

    /// Submits the work and the downloads, and blocks this thread until they are done.
    pub fn submit(self, context: &DeviceContext, downloads: Vec<Download>) -> Result<Outcome> {
        self.start(context, downloads)?()
    }

    /// Submits the work and the downloads, and gives a function that blocks until they are done.
    pub fn start(
        self,
        context: &DeviceContext,
        downloads: Vec<Download>,
    ) -> Result<impl FnOnce() -> Result<Outcome> + use<>> {
        check_can_block()?;
        let mut status = None;
        let submission = context.submit(|encoder| {
            status = Some(self.record(encoder));
            Ok(downloads)
        })?;
        Ok(move || {
            let downloaded = submission.wait()?;
            Ok((status.expect("it was recorded").wait_within(Duration::MAX), downloaded))
        })
    }

    /// Does what [`Self::submit`] does, but yields while the GPU works.
    pub async fn submit_async(
        self,
        context: &DeviceContext,
        downloads: Vec<Download>,
    ) -> Result<Outcome> {
        let mut status = None;
        let record = |encoder: &mut wgpu::CommandEncoder| {
            status = Some(self.record(encoder));
            Ok(downloads)
        };
        let views = context.run_async(record).await?;
        Ok((status.expect("it was recorded").wait_async().await, views))
    }
}
