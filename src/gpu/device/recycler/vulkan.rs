//! Makes the buffers that the application gets to keep, from the memory of those that it has let go.
//!
//! A driver takes longer to allocate and free a large buffer than the GPU takes to decode into it. But a buffer cannot
//! simply be used again, since the application may have cloned it or bound it. So on Vulkan the application gets an
//! *alias* of a *backing* buffer, and wgpu reports when the last use of that alias has ended.
//!
//! That report may drop a backing buffer from within wgpu. wgpu 30 takes locks when it drops a buffer, which could
//! deadlock here, so that version uses `plain.rs`.

use crate::gpu::device::context::DeviceContext;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use wgpu::BufferUsages as Usage;
use wgpu::hal::{api::Vulkan, vulkan};

/// wgpu takes a buffer of fewer bytes from memory that it has already, which costs little.
const SMALLEST: u64 = 64 << 20;
const LABEL: &str = "l3 pixels";

#[derive(Default)]
struct Backings {
    free: Vec<wgpu::Buffer>,
    /// It keeps at most this many, which is as many as the last batch needed.
    most: usize,
}

#[derive(Default)]
pub(crate) struct Recycler(Arc<Mutex<Backings>>);

impl Recycler {
    /// Gives a buffer of zeros for each size, as `create_buffer` would. Call it within
    /// [`DeviceContext::catch_errors`].
    pub fn buffers(
        &self,
        context: &DeviceContext,
        sizes: &[u64],
        usage: Usage,
    ) -> Vec<wgpu::Buffer> {
        let is_vulkan = context.device.adapter_info().backend == wgpu::Backend::Vulkan;
        let is_aliased = |size: u64| is_vulkan && size >= SMALLEST;
        self.keep_at_most(sizes.iter().filter(|&&size| is_aliased(size)).count());
        let make = |&size: &u64| {
            let alias = is_aliased(size).then(|| self.alias(context, size, usage)).flatten();
            alias.unwrap_or_else(|| context.buffer(LABEL, size, usage))
        };
        sizes.iter().map(make).collect()
    }

    /// Frees the idle backing buffers now. Until the next batch, each of the others is freed with its alias.
    pub fn clear(&self) {
        self.keep_at_most(0);
    }

    fn keep_at_most(&self, most: usize) {
        let mut backings = self.lock();
        let kept = backings.free.len().min(most);
        let excess = backings.free.split_off(kept);
        backings.most = most;
        drop((backings, excess));
    }

    /// No buffer may be dropped under this lock, because dropping an alias takes it.
    fn lock(&self) -> MutexGuard<'_, Backings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[allow(unsafe_code)]
    fn alias(&self, context: &DeviceContext, size: u64, usage: Usage) -> Option<wgpu::Buffer> {
        let mut backings = self.lock();
        let suits = |backing: &wgpu::Buffer| (size..2 * size).contains(&backing.size());
        let taken = match backings.free.iter().position(suits) {
            Some(at) => Some(backings.free.remove(at)),
            None => backings.free.pop(),
        };
        drop(backings);
        // Spare room lets a new one serve the next batches too, which differ a little in size.
        let spacious = (size + size / 8).min(context.limits.buffer_bytes) / 4 * 4;
        let create = || context.buffer("l3 backing", spacious, usage | Usage::COPY_DST);
        let backing = taken.filter(suits).unwrap_or_else(create);
        // SAFETY: the handle is not destroyed by hand. A buffer that the device has refused gives none.
        let handle = unsafe { backing.as_hal::<Vulkan>()?.raw_handle() };

        let mut encoder = context.device.create_command_encoder(&Default::default());
        encoder.clear_buffer(&backing, 0, Some(size));
        context.queue.submit([encoder.finish()]);

        let recycler = Arc::downgrade(&self.0);
        let give_back = move || {
            let Some(recycler) = recycler.upgrade().map(Self) else { return };
            let mut backings = recycler.lock();
            if backings.free.len() < backings.most {
                backings.free.push(backing);
            }
        };
        let descriptor =
            &wgpu::BufferDescriptor { label: Some(LABEL), size, usage, mapped_at_creation: false };
        // SAFETY: `give_back` owns the backing buffer, so the handle lives and has no other user until wgpu destroys
        // the alias. It belongs to this device, and has the descriptor's usages and at least its size. It has just
        // been cleared, and wgpu ends each Vulkan submission before it starts the next.
        Some(unsafe {
            let alias = vulkan::Buffer::from_raw_externally_owned(handle, Box::new(give_back));
            context.device.create_buffer_from_hal::<Vulkan>(alias, descriptor)
        })
    }
}
