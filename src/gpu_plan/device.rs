//! What a plan knows about a device and its buffers.

use crate::error::Error;
use std::ops::Range;

/// Every device lets a binding start at a multiple of this many bytes. Rows that are copied between a buffer
/// and a texture start at multiples of it too.
pub(crate) const ALIGNMENT: u64 = 256;

/// The limits that a plan must stay within.
#[derive(Clone, Copy)]
pub(crate) struct DeviceLimits {
    /// A shader is given at most this many bytes in one binding.
    pub binding_bytes: u64,
    pub buffer_bytes: u64,
    /// One compute pass decodes or encodes at most this many bytes, so that no driver's watchdog stops it.
    pub pass_bytes: u64,
    /// A dispatch has at most this many workgroups in each dimension.
    pub grid_side: u32,
    /// A shader binds at most this many storage buffers.
    pub storage_buffers: u32,
}

impl DeviceLimits {
    /// Gives the bytes that a job may span. Its binding starts up to [`ALIGNMENT`] before them, and ends on a
    /// whole word.
    pub fn room(&self) -> u64 {
        self.binding_bytes.saturating_sub(ALIGNMENT + 4)
    }

    /// Gives the most workgroups that a dispatch for images has.
    pub fn most_workgroups(&self) -> u32 {
        self.grid_side.saturating_mul(self.grid_side).min(1 << 16)
    }

    pub fn row_too_large(&self) -> Error {
        Error::too_large(format!(
            "one row of the image exceeds the {} bytes that the GPU binds",
            self.binding_bytes
        ))
    }
}

/// A buffer's number in a table that whoever runs the plan keeps. One buffer has one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BufferId(pub usize);

/// Bytes of a buffer that a shader can bind.
#[derive(Clone)]
pub(crate) struct BufferRange {
    pub buffer: BufferId,
    pub bytes: Range<u64>,
}

impl BufferRange {
    /// Widens `bytes` to start at a multiple of [`ALIGNMENT`] and to end on a whole word.
    pub fn around(buffer: BufferId, bytes: Range<u64>) -> Self {
        Self { buffer, bytes: bytes.start / ALIGNMENT * ALIGNMENT..bytes.end.next_multiple_of(4) }
    }
}

/// The kind of resource that a kernel has at one binding.
#[derive(Clone, Copy)]
pub(crate) enum Binding {
    Uniform,
    ReadBuffer,
    WrittenBuffer,
    UnormTexture,
    UintTexture,
    WrittenTexture(StorageTexture),
}

/// The texture formats that every device lets a shader write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum StorageFormat {
    Rgba8Unorm,
    Rgba8Uint,
    Rgba16Uint,
    Rgba16Float,
    Rgba32Float,
    R32Float,
}

/// A kind of texture that a shader writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StorageTexture {
    pub format: StorageFormat,
    /// Arrays need kernels of their own, because OpenGL cannot view one layer as an array, nor a layer of an
    /// array as a plain texture.
    pub is_array: bool,
}

/// Places items in order, and begins another buffer when the last one is full.
pub(crate) struct BufferPacker {
    capacity: u64,
    alignment: u64,
    /// These are the bytes that each buffer needs so far.
    pub sizes: Vec<u64>,
}

impl BufferPacker {
    pub fn new(capacity: u64, alignment: u64) -> Self {
        Self { capacity, alignment, sizes: Vec::new() }
    }

    /// Gives the number of the item's buffer, and its offset there. An item that exceeds the capacity gets a
    /// buffer of its own.
    pub fn place(&mut self, bytes: u64) -> (usize, u64) {
        let offset = match self.sizes.last().map(|size| size.next_multiple_of(self.alignment)) {
            Some(offset) if offset + bytes <= self.capacity => offset,
            _ => *self.sizes.push_mut(0),
        };
        let buffer = self.sizes.len() - 1;
        self.sizes[buffer] = offset + bytes;
        (buffer, offset)
    }
}
