//! Staging buffers, which the host maps, and the rings that reuse them as soon as the GPU is done with them.

use super::super::wgpu::{self, BufferUsages as Usage, MapMode};
use super::buffers::create_buffer;
use super::errors::{catch_errors, device_lost};
use crate::error::Result;
use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// Sizes are multiples of this many bytes, so that a buffer can be bound as an array of vectors.
const SIZE_UNIT: u64 = 16;
const SMALLEST_SIZE: u64 = 4096;

type FreeList = Mutex<Vec<StagingBuffer>>;

/// A buffer that the host maps, and the one that shaders bind. They may be the same.
pub(crate) struct StagingBuffer {
    pub host: wgpu::Buffer,
    pub device: wgpu::Buffer,
    /// Its user asked for this many bytes. The buffers may be larger.
    pub bytes: u64,
    ring: Weak<FreeList>,
}

impl StagingBuffer {
    /// Makes a buffer that is written once and belongs to no ring. wgpu uploads it with the next submission.
    pub fn resident(device: &wgpu::Device, bytes: u64) -> Result<Self> {
        let size = bytes.next_multiple_of(SIZE_UNIT);
        let usage = Usage::STORAGE | Usage::COPY_SRC;
        let buffer =
            catch_errors(device, || create_buffer(device, "l3 resident", size, usage, true))?;
        Ok(Self { host: buffer.clone(), device: buffer, bytes, ring: Weak::new() })
    }

    /// Gives some of the mapped bytes for writing.
    pub fn mapped(&self, bytes: Range<u64>) -> Result<wgpu::BufferViewMut> {
        self.host.get_mapped_range_mut(bytes).map_err(device_lost)
    }

    /// Records the copy of what the host wrote to where shaders read it, if one is needed.
    pub fn send(&self, encoder: &mut wgpu::CommandEncoder) {
        if self.host != self.device {
            encoder.copy_buffer_to_buffer(&self.host, 0, &self.device, 0, self.bytes);
        }
    }

    /// Returns an upload buffer to its ring when the encoder's work is done. If the encoder is dropped instead,
    /// so is the buffer.
    pub fn free_after(self, encoder: &wgpu::CommandEncoder) {
        encoder.map_buffer_on_submit(&self.host.clone(), MapMode::Write, .., |mapped| {
            if mapped.is_ok() {
                self.free();
            }
        });
    }

    pub fn free(self) {
        if let Some(free) = self.ring.upgrade() {
            free.lock().unwrap_or_else(PoisonError::into_inner).push(self);
        }
    }
}

/// A download buffer that the GPU has filled, and that is mapped for reading. Dropping it returns it to its ring.
pub(crate) struct Filled(Option<StagingBuffer>);

impl Filled {
    pub(super) fn new(buffer: StagingBuffer) -> Self {
        Self(Some(buffer))
    }

    /// Do not keep the result for long: wgpu panics if the application destroys its device meanwhile.
    pub fn read(self) -> Result<Downloaded> {
        let buffer = self.0.as_ref().expect("only `drop` takes it");
        let view = buffer.host.get_mapped_range(..buffer.bytes).map_err(device_lost)?;
        Ok(Downloaded { view, _buffer: self })
    }
}

impl Drop for Filled {
    fn drop(&mut self) {
        // On a lost device it is no longer mapped, and unmapping it would raise an error.
        if let Some(buffer) = self.0.take()
            && buffer.host.get_mapped_range(..buffer.bytes).is_ok()
        {
            buffer.host.unmap();
            buffer.free();
        }
    }
}

/// Bytes that have come from the GPU. The view is dropped before its buffer.
pub(crate) struct Downloaded {
    view: wgpu::BufferView,
    _buffer: Filled,
}

impl Deref for Downloaded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.view
    }
}

/// Which way a ring's bytes go.
#[derive(Clone, Copy)]
pub(super) enum Direction {
    /// They go to the GPU. Free buffers are kept mapped.
    Upload,
    /// They go to the GPU as for `Upload`, but shaders read the mapped buffer itself.
    DirectUpload,
    /// They come from the GPU. Free buffers are kept unmapped.
    Download,
    /// They come from the GPU as for `Download`, but from another's buffer, so there is none for shaders.
    CopiedDownload,
}

/// A pool of staging buffers. It grows to as many as are ever in flight at once, and never waits for one.
pub(crate) struct StagingRing {
    device: wgpu::Device,
    label: &'static str,
    direction: Direction,
    binding_bytes: u64,
    free: Arc<FreeList>,
}

impl StagingRing {
    pub(super) fn new(
        device: &wgpu::Device,
        label: &'static str,
        direction: Direction,
        binding_bytes: u64,
    ) -> Self {
        Self { device: device.clone(), label, direction, binding_bytes, free: Arc::default() }
    }

    /// Gives a buffer of at least `bytes`, which must be whole words and fit a binding.
    pub fn take(&self, bytes: u64) -> Result<StagingBuffer> {
        let mut free = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        free.sort_unstable_by_key(|buffer| buffer.host.size());
        if let Some(best) = free.iter().position(|buffer| buffer.host.size() >= bytes) {
            return Ok(StagingBuffer { bytes, ..free.remove(best) });
        }
        // The new buffer takes the place of one that is too small, which is freed outside the lock.
        let outgrown = free.pop();
        drop((free, outgrown));

        // Spare room lets it serve the next batches too, which differ a little in size.
        let size = (bytes + bytes / 4).max(SMALLEST_SIZE).next_multiple_of(SIZE_UNIT);
        let size = size.min(self.binding_bytes / SIZE_UNIT * SIZE_UNIT).max(bytes);
        let create =
            |usage, is_mapped| create_buffer(&self.device, self.label, size, usage, is_mapped);
        let upload = Usage::MAP_WRITE | Usage::COPY_SRC;
        let storage = Usage::STORAGE | Usage::UNIFORM | Usage::COPY_SRC | Usage::COPY_DST;
        let (host, device) = catch_errors(&self.device, || match self.direction {
            Direction::Upload => (create(upload, true), create(storage, false)),
            Direction::DirectUpload => {
                let buffer = create(upload | Usage::STORAGE, true);
                (buffer.clone(), buffer)
            }
            Direction::CopiedDownload => {
                let buffer = create(Usage::MAP_READ | Usage::COPY_DST, false);
                (buffer.clone(), buffer)
            }
            Direction::Download => {
                (create(Usage::MAP_READ | Usage::COPY_DST, false), create(storage, false))
            }
        })?;
        Ok(StagingBuffer { host, device, bytes, ring: Arc::downgrade(&self.free) })
    }

    /// Gives an upload buffer that holds `words` and is already unmapped.
    pub fn take_with(&self, words: &[u32]) -> Result<StagingBuffer> {
        let buffer = self.take(4 * words.len() as u64)?;
        buffer.mapped(0..buffer.bytes)?.copy_from_slice(bytemuck::cast_slice(words));
        catch_errors(&self.device, || buffer.host.unmap())?;
        Ok(buffer)
    }

    pub(super) fn clear(&self) {
        self.free.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}
