//! Cuts slots into pieces that go through a scratch buffer, on their way to a texture or to host memory.

use super::dispatch::{GpuSlot, SlotStart};
use crate::error::Result;
use crate::gpu_plan::device::{ALIGNMENT, BufferId, BufferPacker, DeviceLimits};
use crate::layout::Shape;
use std::ops::Range;

/// This bounds the GPU memory that a call holds, in bytes.
const LARGEST_SCRATCH: u64 = 128 << 20;

/// Some rows of a slot, packed in the scratch buffer.
pub(crate) struct SlotPiece {
    /// This is the slot's number in the batch.
    pub image: usize,
    pub rows: Range<u32>,
    /// The piece has this shape, as if it were a slot of its own.
    pub shape: Shape,
    /// It starts at this byte of the scratch buffer.
    pub at: u64,
}

impl SlotPiece {
    pub fn slot(&self, scratch: BufferId, is_bgr: bool) -> GpuSlot<'_> {
        GpuSlot { shape: &self.shape, is_bgr, start: SlotStart::Buffer(scratch, self.at) }
    }
}

/// Gives the bytes of a scratch buffer that holds each of these pieces in its place.
pub(crate) fn scratch_bytes<'a>(pieces: impl IntoIterator<Item = &'a SlotPiece>) -> u64 {
    let end = |piece: &SlotPiece| piece.at + piece.shape.image_stride.next_multiple_of(ALIGNMENT);
    pieces.into_iter().map(end).fold(ALIGNMENT, u64::max)
}

/// Sorts pieces into rounds. A round fills the scratch buffer once, and empties it again.
pub(crate) struct ScratchRounds {
    limits: DeviceLimits,
    capacity: u64,
    packer: BufferPacker,
    /// Rows start at multiples of this many bytes.
    row_alignment: u64,
    pub rounds: Vec<Vec<SlotPiece>>,
}

impl ScratchRounds {
    pub fn new(limits: DeviceLimits, row_alignment: u64) -> Self {
        let capacity = limits.binding_bytes.min(LARGEST_SCRATCH) / ALIGNMENT * ALIGNMENT;
        let packer = BufferPacker::new(capacity, ALIGNMENT);
        Self { limits, capacity, packer, row_alignment, rounds: Vec::new() }
    }

    /// Adds a slot, and gives the number of pieces that it took.
    pub fn add(&mut self, image: usize, shape: &Shape) -> Result<usize> {
        let most_rows = (self.capacity / shape.packed(1, self.row_alignment).image_stride) as usize;
        if most_rows == 0 {
            return Err(self.limits.row_too_large());
        }
        let starts = (0..shape.height).step_by(most_rows);
        for start in starts.clone() {
            let rows = start..shape.height.min(start + most_rows as u32);
            let shape = shape.packed(rows.len() as u32, self.row_alignment);
            let (round, at) = self.packer.place(shape.image_stride);
            self.rounds.resize_with(round + 1, Vec::new);
            self.rounds[round].push(SlotPiece { image, rows, shape, at });
        }
        Ok(starts.len())
    }
}
