//! Mapped buffers that are used again as soon as the GPU is done with them.

use super::submit::{Link, device_lost};
use super::wgpu::{self, BufferUsages as Usage, MapMode};
use crate::error::Result;
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// A binding of vectors is a multiple of this.
const SIZE_UNIT: u64 = 16;
const SMALLEST: u64 = 4096;

type Free = Mutex<Vec<Slot>>;

/// A buffer that the host maps, and the one that shaders bind. They may be the same.
#[derive(Debug)]
pub(crate) struct Slot {
    pub host: wgpu::Buffer,
    pub device: wgpu::Buffer,
    /// What its taker asked for.
    pub bytes: u64,
    home: Weak<Free>,
}

impl Slot {
    /// A buffer that is written once and belongs to no ring. wgpu uploads it with the next submission.
    pub fn resident(link: &Link, bytes: u64) -> Result<Self> {
        let size = bytes.next_multiple_of(SIZE_UNIT);
        let buffer = link.guarded(|| {
            link.mapped_buffer("l3 resident", size, Usage::STORAGE | Usage::COPY_SRC)
        })?;
        Ok(Self { host: buffer.clone(), device: buffer, bytes, home: Weak::new() })
    }

    /// Brings what the host wrote to where shaders read it.
    pub fn send(&self, encoder: &mut wgpu::CommandEncoder) {
        if self.host != self.device {
            encoder.copy_buffer_to_buffer(&self.host, 0, &self.device, 0, self.bytes);
        }
    }

    /// Frees a slot for writing once the encoder's work is done. If the encoder is dropped, so is the slot.
    pub fn free_after(self, encoder: &wgpu::CommandEncoder) {
        encoder.map_buffer_on_submit(&self.host.clone(), MapMode::Write, .., |mapped| {
            if mapped.is_ok() {
                self.free();
            }
        });
    }

    pub fn free(self) {
        if let Some(free) = self.home.upgrade() {
            free.lock().unwrap_or_else(PoisonError::into_inner).push(self);
        }
    }
}

/// Which way a ring's bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// Its free slots are mapped.
    Up,
    /// As `Up`, but shaders read the mapped buffer itself.
    UpDirectly,
    /// Its free slots are not mapped.
    Down,
}

/// It grows to as many slots as are ever in flight at once, and never waits for one.
#[derive(Debug)]
pub(super) struct Ring {
    label: &'static str,
    route: Route,
    free: Arc<Free>,
}

impl Ring {
    pub fn new(label: &'static str, route: Route) -> Self {
        Self { label, route, free: Arc::default() }
    }

    /// A slot of at least `bytes`, which are whole words and fit a binding.
    pub fn take(&self, link: &Link, bytes: u64) -> Result<Slot> {
        let mut free = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        free.sort_unstable_by_key(|slot| slot.host.size());
        if let Some(best) = free.iter().position(|slot| slot.host.size() >= bytes) {
            return Ok(Slot { bytes, ..free.remove(best) });
        }
        // The new slot takes the place of one that is too small.
        let outgrown = free.pop();
        drop((free, outgrown));

        // Spare room lets it serve the next batches too, which differ a little in size.
        let size = (bytes + bytes / 4).max(SMALLEST).next_multiple_of(SIZE_UNIT);
        let size = size.min(link.binding_limit() / SIZE_UNIT * SIZE_UNIT).max(bytes);
        let (host, device) = link.guarded(|| {
            let staging = Usage::MAP_WRITE | Usage::COPY_SRC;
            let host = match self.route {
                Route::Up => link.mapped_buffer(self.label, size, staging),
                Route::UpDirectly => link.mapped_buffer(self.label, size, staging | Usage::STORAGE),
                Route::Down => link.buffer(self.label, size, Usage::MAP_READ | Usage::COPY_DST),
            };
            let device = match self.route {
                Route::UpDirectly => host.clone(),
                _ => link.buffer(
                    self.label,
                    size,
                    Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST,
                ),
            };
            (host, device)
        })?;
        Ok(Slot { host, device, bytes, home: Arc::downgrade(&self.free) })
    }

    /// An upward slot that holds `words`, unmapped.
    pub fn take_with(&self, link: &Link, words: &[u32]) -> Result<Slot> {
        let slot = self.take(link, 4 * words.len() as u64)?;
        (slot.host.get_mapped_range_mut(..slot.bytes).map_err(device_lost)?)
            .copy_from_slice(bytemuck::cast_slice(words));
        link.guarded(|| slot.host.unmap())?;
        Ok(slot)
    }

    pub fn clear(&self) {
        self.free.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}
