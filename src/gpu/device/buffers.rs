//! Making buffers, and finding the ones that a plan names.

use super::super::wgpu::{self, BufferUsages as Usage};
use crate::gpu_plan::device::{BufferId, BufferRange};
use std::collections::HashMap;
use std::ops::Range;

pub(super) fn create_buffer(
    device: &wgpu::Device,
    label: &str,
    size: u64,
    usage: Usage,
    mapped_at_creation: bool,
) -> wgpu::Buffer {
    log::debug!("allocating {size} bytes for {label}");
    device.create_buffer(&wgpu::BufferDescriptor {
        label: Some(label),
        size,
        usage,
        mapped_at_creation,
    })
}

/// Gives some bytes of a buffer as a resource for a bind group.
pub(crate) fn bind_range<'a>(
    buffer: &'a wgpu::Buffer,
    bytes: &Range<u64>,
) -> wgpu::BindingResource<'a> {
    let size = wgpu::BufferSize::new(bytes.end - bytes.start);
    wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset: bytes.start, size })
}

/// The buffers of one batch, by the numbers that its plans know them by.
#[derive(Default)]
pub(crate) struct BufferTable {
    buffers: Vec<wgpu::Buffer>,
    ids: HashMap<wgpu::Buffer, BufferId>,
    late: Option<wgpu::Buffer>,
}

impl BufferTable {
    /// This names the buffer whose size is known only when the plans are complete.
    pub const LATE: BufferId = BufferId(usize::MAX);

    /// Gives the buffer's number, and adds the buffer if it is new.
    pub fn id(&mut self, buffer: &wgpu::Buffer) -> BufferId {
        if let Some(&id) = self.ids.get(buffer) {
            return id;
        }
        let id = BufferId(self.buffers.len());
        self.buffers.push(buffer.clone());
        self.ids.insert(buffer.clone(), id);
        id
    }

    /// Adds the buffer that [`Self::LATE`] names.
    pub fn set_late(&mut self, buffer: wgpu::Buffer) {
        self.late = Some(buffer);
    }

    pub fn ids(&mut self, buffers: &[wgpu::Buffer]) -> Vec<BufferId> {
        buffers.iter().map(|buffer| self.id(buffer)).collect()
    }

    pub fn get(&self, id: BufferId) -> &wgpu::Buffer {
        match &self.late {
            Some(late) if id == Self::LATE => late,
            _ => &self.buffers[id.0],
        }
    }

    pub fn bind(&self, range: &BufferRange) -> wgpu::BindingResource<'_> {
        bind_range(self.get(range.buffer), &range.bytes)
    }
}
