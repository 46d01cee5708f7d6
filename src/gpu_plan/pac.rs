//! Plans the steps of a learned block.

use super::device::{Binding, DeviceLimits};
use super::results::{new_token, not_finished};
use crate::codec::pac::syntax::Shape;
use crate::codec::pac::wgsl::{self, Job};
use crate::error::{Error, Result};

/// A byte is taken to last this many times as long as one of an image, for the watchdog's sake.
const SLOWDOWN: u64 = 1024;
/// A submission has at most this many steps, so that progress is reported many times a second.
const MOST_STEPS: u64 = 256;
const STORAGE_BUFFERS: u32 = 8;

pub(super) fn bindings() -> Vec<Binding> {
    [&[Binding::Uniform][..], &[Binding::WrittenBuffer; STORAGE_BUFFERS as usize]].concat()
}

pub(crate) struct BlockPlan {
    pub job: Job,
    /// Each step runs this many workgroups of each entry point.
    pub workgroups: [u32; 2],
    pub steps_per_submission: usize,
}

impl BlockPlan {
    pub fn new(limits: &DeviceLimits, shape: &Shape, is_decoding: bool) -> Result<Self> {
        if limits.storage_buffers < STORAGE_BUFFERS {
            return Err(Error::gpu(format!(
                "learned blocks need {STORAGE_BUFFERS} storage buffers, and it has fewer"
            )));
        }
        let job = Job {
            bytes: shape.bytes as u32,
            stride: shape.stride.into(),
            sample_bytes: shape.sample_bytes.into(),
            stream_bits: shape.stream_bits,
            table_bits: shape.table_bits,
            steps: shape.steps() as u32,
            is_decoding: is_decoding.into(),
            token: new_token(),
        };
        let steps = ((limits.pass_bytes / SLOWDOWN) >> shape.stream_bits).clamp(1, MOST_STEPS);
        Ok(Self { job, workgroups: wgsl::workgroups(shape), steps_per_submission: steps as usize })
    }

    /// Takes the sum to which each workgroup adds the token when it has finished.
    pub fn check_finished(&self, sum: u32) -> Result<()> {
        let workgroups = self.job.steps.wrapping_mul(self.workgroups.iter().sum());
        if sum == workgroups.wrapping_mul(self.job.token) { Ok(()) } else { Err(not_finished()) }
    }
}
