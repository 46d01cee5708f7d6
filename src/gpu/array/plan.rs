//! Gathers jobs on arrays into few dispatches, and sends their plans to the GPU.

use super::super::plan::ALIGNMENT;
use super::super::ring::{Ring, Slot};
use super::super::submit::Link;
use super::crc::{TEAM, crc_factors};
use super::kernel::ArrayKernel;
use super::wgpu;
use crate::codec::rans::syntax::{BLOCK_ELEMENTS, STREAMS};
use crate::error::{Error, Result};
use std::collections::HashMap;
use std::ops::Range;

const LANES: u64 = 256;
/// The blocks that a workgroup codes or decodes, and those that it checksums.
pub(super) const GROUP_BLOCKS: u64 = LANES / STREAMS as u64;
pub(super) const TEAMS: u64 = LANES / TEAM as u64;
/// A binding holds a group of any type's blocks as they are being coded.
const SMALLEST_BINDING: u64 = 4 << 20;

/// Bytes of a buffer that can be bound.
#[derive(Clone)]
pub(super) struct Window {
    buffer: wgpu::Buffer,
    bytes: Range<u64>,
}

impl Window {
    /// Nothing if there are no bytes.
    pub fn over(buffer: &wgpu::Buffer, bytes: Range<u64>) -> Option<Self> {
        let widened = bytes.start / ALIGNMENT * ALIGNMENT..bytes.end.next_multiple_of(4);
        (!bytes.is_empty()).then(|| Self { buffer: buffer.clone(), bytes: widened })
    }

    pub fn binding(&self) -> wgpu::BindingResource<'_> {
        let (buffer, size) =
            (&self.buffer, wgpu::BufferSize::new(self.bytes.end - self.bytes.start));
        wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer,
            offset: self.bytes.start,
            size,
        })
    }

    fn joined(&self, other: &Self) -> Range<u64> {
        self.bytes.start.min(other.bytes.start)..self.bytes.end.max(other.bytes.end)
    }
}

/// A byte's word of its buffer, as a job states it.
pub(super) fn word_of(byte: u64) -> u32 {
    (byte / 4) as u32
}

/// The bytes of the blocks that a workgroup codes or decodes.
fn group_bytes(element_bytes: usize) -> u64 {
    GROUP_BLOCKS * (BLOCK_ELEMENTS * element_bytes) as u64
}

pub(super) type Windows = [Option<Window>; 4];

pub(super) struct Dispatch {
    pub kernel: ArrayKernel,
    pub windows: Windows,
    pub workgroups: u32,
    pub job_count: u32,
    jobs: Vec<u32>,
}

impl Dispatch {
    /// The most bytes that its workgroups code or decode.
    pub fn bytes(&self) -> u64 {
        u64::from(self.workgroups) * group_bytes(self.kernel.element_bytes)
    }

    /// What the shader binds as `plan`.
    fn words(&self, token: u32) -> impl Iterator<Item = u32> {
        let origin =
            |window: &Option<Window>| window.as_ref().map_or(0, |at| word_of(at.bytes.start));
        let origins = self.windows.iter().map(origin);
        [self.job_count, token].into_iter().chain(origins).chain(self.jobs.iter().copied())
    }
}

pub(super) struct Plan<'a> {
    link: &'a Link,
    /// The most bytes that a job may ask for in one window: a multiple of [`ALIGNMENT`].
    pub room: u64,
    pub dispatches: Vec<Dispatch>,
    /// The workgroups of each array or read, by its number, if it has any.
    pub workgroups: Vec<u32>,
    /// The last dispatch of each kernel on each set of buffers.
    open: HashMap<(ArrayKernel, [Option<wgpu::Buffer>; 4]), usize>,
}

/// A plan on the GPU.
pub(super) struct Sent {
    pub slot: Slot,
    pub factors: Window,
    /// For each dispatch.
    pub plans: Vec<Window>,
}

impl<'a> Plan<'a> {
    pub fn new(link: &'a Link) -> Result<Self> {
        link.check_compute()?;
        let limits = &link.limits;
        if link.binding_limit() < SMALLEST_BINDING
            || limits.max_storage_buffers_per_shader_stage < 6
        {
            return Err(Error::unsupported(
                "arrays need six storage buffers of 4 MiB; open the device with wgpu's default limits",
            ));
        }
        Ok(Self {
            link,
            room: (link.binding_limit() / ALIGNMENT - 2) * ALIGNMENT,
            dispatches: Vec::new(),
            workgroups: Vec::new(),
            open: HashMap::new(),
        })
    }

    /// The most workgroups that the device's grid allows in one dispatch. A step may take four times as many.
    pub fn largest_grid(&self) -> u64 {
        (u64::from(self.link.limits.max_compute_workgroups_per_dimension) / (GROUP_BLOCKS / TEAMS))
            .max(1)
    }

    /// The most workgroups in one job or dispatch, so that it fits the grid and a pass.
    pub fn most_workgroups(&self, element_bytes: usize) -> u64 {
        self.largest_grid().min(self.link.pass_bytes / group_bytes(element_bytes))
    }

    /// Adds a job of the array or read with this `number`. The job's first word is set to its first workgroup.
    pub fn add(
        &mut self,
        number: usize,
        kernel: ArrayKernel,
        windows: Windows,
        workgroups: u64,
        job: &[u32],
    ) {
        self.workgroups.resize(self.workgroups.len().max(number + 1), 0);
        self.workgroups[number] += workgroups as u32;
        let buffers = windows.each_ref().map(|window| window.as_ref().map(|at| at.buffer.clone()));
        let key = (kernel, buffers);
        let has_room = |dispatch: &Dispatch| {
            let mut pairs = dispatch.windows.iter().flatten().zip(windows.iter().flatten());
            u64::from(dispatch.workgroups) + workgroups
                <= self.most_workgroups(kernel.element_bytes)
                && pairs.all(|(one, other)| {
                    let bytes = one.joined(other);
                    bytes.end - bytes.start <= self.link.binding_limit()
                })
        };
        let open = self.open.get(&key).copied().filter(|&at| has_room(&self.dispatches[at]));
        let at = open.unwrap_or_else(|| {
            let (windows, jobs) = (windows.clone(), Vec::new());
            self.dispatches.push(Dispatch { kernel, windows, workgroups: 0, job_count: 0, jobs });
            self.open.insert(key, self.dispatches.len() - 1);
            self.dispatches.len() - 1
        });
        let dispatch = &mut self.dispatches[at];
        for (window, other) in dispatch.windows.iter_mut().flatten().zip(windows.iter().flatten()) {
            window.bytes = window.joined(other);
        }
        dispatch.jobs.push(dispatch.workgroups);
        dispatch.jobs.extend(&job[1..]);
        dispatch.workgroups += workgroups as u32;
        dispatch.job_count += 1;
    }

    /// Writes all plans to one slot.
    pub fn send(&self, ring: &Ring, token: u32) -> Result<Sent> {
        let mut words = Vec::new();
        let mut append = |more: &mut dyn Iterator<Item = u32>| {
            words.resize(words.len().next_multiple_of(ALIGNMENT as usize / 4), 0);
            let start = 4 * words.len() as u64;
            words.extend(more);
            start..4 * words.len() as u64
        };
        let factors = append(&mut crc_factors().iter().copied());
        let plans: Vec<_> =
            self.dispatches.iter().map(|dispatch| append(&mut dispatch.words(token))).collect();
        let slot = ring.take_with(self.link, &words)?;
        let window = |bytes| Window { buffer: slot.device.clone(), bytes };
        Ok(Sent { factors: window(factors), plans: plans.into_iter().map(window).collect(), slot })
    }
}
