//! Gathers jobs on arrays into few dispatches.
//!
//! A job binds up to four ranges of buffers, which are called its *windows*. Jobs share a dispatch if they have
//! the same kernel and buffers, and if each window, widened to cover them all, still fits a binding.

use super::crc::crc_factors;
use super::job::{GROUP_BLOCKS, TEAMS};
use super::kernel::ArrayKernel;
use crate::error::{Error, Result};
use crate::gpu_plan::device::{ALIGNMENT, BufferId, BufferRange, DeviceLimits};
use std::collections::HashMap;
use std::ops::Range;

/// A binding of this many bytes holds a group of blocks of any type while they are being encoded.
const SMALLEST_BINDING: u64 = 4 << 20;

type Windows = [Option<BufferRange>; 4];

/// Gives a window on some bytes of a buffer, unless there are none.
pub(super) fn window(buffer: BufferId, bytes: Range<u64>) -> Option<BufferRange> {
    if bytes.is_empty() { None } else { Some(BufferRange::around(buffer, bytes)) }
}

fn joined(one: &BufferRange, other: &BufferRange) -> Range<u64> {
    one.bytes.start.min(other.bytes.start)..one.bytes.end.max(other.bytes.end)
}

/// Gives the word of a buffer that holds a byte, modulo 2^32, as a job states it.
pub(super) fn word_of(byte: u64) -> u32 {
    (byte / 4) as u32
}

/// Jobs that share a kernel and its bindings.
pub(crate) struct ArrayDispatch {
    pub kernel: ArrayKernel,
    pub windows: Windows,
    pub workgroups: u32,
    pub job_count: u32,
    jobs: Vec<u32>,
}

impl ArrayDispatch {
    /// Gives the bytes that stand for the time that its workgroups take.
    pub fn bytes(&self) -> u64 {
        u64::from(self.workgroups) * self.kernel.weighed_group_bytes()
    }
}

pub(crate) struct ArrayPlan {
    limits: DeviceLimits,
    /// A job may ask for at most this many bytes in one window. It is a multiple of [`ALIGNMENT`].
    pub(super) room: u64,
    pub dispatches: Vec<ArrayDispatch>,
    /// This finds the last dispatch of each kernel on each set of buffers.
    latest: HashMap<(ArrayKernel, [Option<BufferId>; 4]), usize>,
}

/// The contents of the one buffer that holds a batch's plans.
pub(crate) struct PlanWords {
    pub words: Vec<u32>,
    /// The shaders bind these bytes as `factors`.
    pub factors: Range<u64>,
    /// Each dispatch binds its range of bytes as `plan`.
    pub plans: Vec<Range<u64>>,
}

impl ArrayPlan {
    pub fn new(limits: DeviceLimits) -> Result<Self> {
        if limits.binding_bytes < SMALLEST_BINDING || limits.storage_buffers < 6 {
            return Err(Error::unsupported(
                "arrays need six storage buffers of 4 MiB; open the device with wgpu's default limits",
            ));
        }
        let room = (limits.binding_bytes / ALIGNMENT - 2) * ALIGNMENT;
        Ok(Self { limits, room, dispatches: Vec::new(), latest: HashMap::new() })
    }

    /// Gives the most workgroups that the device's grid allows in one dispatch. It leaves room for the steps
    /// that take four times as many.
    pub(super) fn largest_grid(&self) -> u64 {
        (u64::from(self.limits.grid_side) / (GROUP_BLOCKS / TEAMS)).max(1)
    }

    /// Gives the most workgroups in one job or dispatch, so that it fits both the grid and a pass.
    pub(super) fn most_workgroups(&self, kernel: ArrayKernel) -> u64 {
        self.largest_grid().min(self.limits.pass_bytes / kernel.weighed_group_bytes()).max(1)
    }

    /// Adds a job. Its first word, which is `first_workgroup` in every kind of job, is filled in here.
    pub(super) fn add(
        &mut self,
        kernel: ArrayKernel,
        windows: Windows,
        workgroups: u64,
        job: &[u32],
    ) {
        let key =
            (kernel, windows.each_ref().map(|window| window.as_ref().map(|range| range.buffer)));
        let number = match self.latest.get(&key) {
            Some(&number) if self.has_room(&self.dispatches[number], &windows, workgroups) => {
                number
            }
            _ => {
                let windows = windows.clone();
                self.dispatches.push(ArrayDispatch {
                    kernel,
                    windows,
                    workgroups: 0,
                    job_count: 0,
                    jobs: Vec::new(),
                });
                self.latest.insert(key, self.dispatches.len() - 1);
                self.dispatches.len() - 1
            }
        };
        let dispatch = &mut self.dispatches[number];
        for (window, other) in dispatch.windows.iter_mut().flatten().zip(windows.iter().flatten()) {
            window.bytes = joined(window, other);
        }
        dispatch.jobs.push(dispatch.workgroups);
        dispatch.jobs.extend(&job[1..]);
        dispatch.workgroups += workgroups as u32;
        dispatch.job_count += 1;
    }

    fn has_room(&self, dispatch: &ArrayDispatch, windows: &Windows, workgroups: u64) -> bool {
        let pairs = dispatch.windows.iter().flatten().zip(windows.iter().flatten());
        let mut ranges = pairs.map(|(one, other)| joined(one, other));
        u64::from(dispatch.workgroups) + workgroups <= self.most_workgroups(dispatch.kernel)
            && ranges.all(|bytes| bytes.end - bytes.start <= self.limits.binding_bytes)
    }

    /// Lays out the CRC factors, and then each dispatch as a `Plan` of `src/shaders/array/plan.wgsl`.
    pub fn words(&self, token: u32) -> PlanWords {
        let mut words = crc_factors().to_vec();
        let factors = 0..4 * words.len() as u64;
        let mut plans = Vec::new();
        for dispatch in &self.dispatches {
            words.resize(words.len().next_multiple_of(ALIGNMENT as usize / 4), 0);
            let start = 4 * words.len() as u64;
            words.extend([dispatch.job_count, token]);
            for window in &dispatch.windows {
                words.push(window.as_ref().map_or(0, |range| word_of(range.bytes.start)));
            }
            words.extend(&dispatch.jobs);
            plans.push(start..4 * words.len() as u64);
        }
        PlanWords { words, factors, plans }
    }
}
