//! Slots that go through a scratch buffer, on their way to a texture or to host memory.

use super::GpuDecoder;
use super::plan::{ALIGNMENT, Output, Place};
use super::submit::Link;
use super::wgpu::{self, BufferUsages as Usage};
use crate::error::Result;
use crate::layout::Shape;
use std::ops::Range;
use std::sync::PoisonError;

/// It bounds the GPU memory that a call holds.
const LARGEST_SCRATCH: u64 = 128 << 20;

/// Rows of a slot, packed in the scratch buffer.
pub(super) struct Piece {
    /// The slot's number in the batch.
    pub image: usize,
    pub rows: Range<u32>,
    /// As a slot of its own.
    pub shape: Shape,
    pub at: u64,
}

impl Piece {
    pub fn place<'a>(&'a self, scratch: &'a wgpu::Buffer, is_bgr: bool) -> Place<'a> {
        Place { shape: &self.shape, is_bgr, output: Output::Buffer(scratch, self.at) }
    }

    pub fn end(&self) -> u64 {
        self.at + self.shape.image_stride.next_multiple_of(ALIGNMENT)
    }
}

/// The pieces that fill the scratch buffer, each time that it is filled.
pub(super) struct Rounds<'a> {
    link: &'a Link,
    /// What rows start at multiples of.
    row_unit: u64,
    pub rounds: Vec<Vec<Piece>>,
}

impl<'a> Rounds<'a> {
    pub fn new(link: &'a Link, row_unit: u64) -> Self {
        Self { link, row_unit, rounds: Vec::new() }
    }

    /// Adds a slot, and tells how many pieces it took.
    pub fn add(&mut self, image: usize, shape: &Shape) -> Result<usize> {
        let capacity = self.link.binding_limit().min(LARGEST_SCRATCH) / ALIGNMENT * ALIGNMENT;
        let most_rows = (capacity / shape.packed(1, self.row_unit).image_stride) as usize;
        if most_rows == 0 {
            return Err(self.link.row_too_large());
        }
        let starts = (0..shape.height).step_by(most_rows);
        for start in starts.clone() {
            let rows = start..shape.height.min(start + most_rows as u32);
            let shape = shape.packed(rows.len() as u32, self.row_unit);
            let at = self.rounds.last().and_then(|round| round.last()).map_or(capacity, Piece::end);
            match self.rounds.last_mut() {
                Some(round) if at + shape.image_stride <= capacity => {
                    round.push(Piece { image, rows, shape, at });
                }
                _ => self.rounds.push(vec![Piece { image, rows, shape, at: 0 }]),
            }
        }
        Ok(starts.len())
    }
}

impl GpuDecoder {
    /// A buffer that holds any of these pieces. All calls share it: each writes and reads it within
    /// one command buffer, and a queue runs those in turn.
    pub(super) fn scratch<'a>(
        &self,
        pieces: impl Iterator<Item = &'a Piece>,
    ) -> Result<wgpu::Buffer> {
        self.scratch_of(pieces.map(Piece::end).fold(ALIGNMENT, u64::max))
    }

    pub(super) fn scratch_of(&self, size: u64) -> Result<wgpu::Buffer> {
        let mut scratch = self.scratch.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(buffer) = scratch.as_ref().filter(|buffer| buffer.size() >= size) {
            return Ok(buffer.clone());
        }
        let create = || self.link.buffer("l3 scratch", size, Usage::STORAGE | Usage::COPY_SRC);
        Ok(scratch.insert(self.link.guarded(create)?).clone())
    }
}
