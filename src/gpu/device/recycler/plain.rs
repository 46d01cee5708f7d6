//! Stands in for `vulkan.rs` where wgpu may lack Vulkan. Every buffer is new.

use super::gpu::device::context::DeviceContext;
use super::wgpu::{Buffer, BufferUsages};

#[derive(Default)]
pub(crate) struct Recycler(());

impl Recycler {
    pub fn buffers(
        &self,
        context: &DeviceContext,
        sizes: &[u64],
        usage: BufferUsages,
    ) -> Vec<Buffer> {
        sizes.iter().map(|&size| context.buffer("l3 pixels", size, usage)).collect()
    }

    pub fn clear(&self) {}
}
