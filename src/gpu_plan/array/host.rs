//! The host's share of uploading arrays, and of decoding them to host memory.

use super::types::check_length;
use crate::codec::rans::syntax::{BLOCK_ELEMENTS, CodedArray};
use crate::cpu::array::{check_range, verify};
use crate::error::{Error, Result};
use crate::gpu_plan::device::{BufferPacker, DeviceLimits};
use crate::limits::Limits;
use std::ops::Range;

/// At most this many decoded bytes cross to the host at once.
const ROUND_BYTES: u64 = 64 << 20;

/// A coded array, the number of the first element to decode, and the bytes to fill.
pub(crate) type HostRead<'a> = (&'a CodedArray<'a>, u64, &'a mut [u8]);

/// Parses and verifies an array that is to stay on the GPU.
pub(crate) fn open_array<'a>(
    bytes: &'a [u8],
    limits: &Limits,
    device: &DeviceLimits,
) -> Result<CodedArray<'a>> {
    let coded = CodedArray::parse(bytes, limits)?;
    check_length(coded.model.dtype, coded.elements)?;
    let largest = device.buffer_bytes / 16 * 16;
    if bytes.len() as u64 > largest {
        return Err(Error::too_large(format!(
            "the coded array takes {} bytes, and this GPU's buffers hold {largest}",
            bytes.len()
        )));
    }
    verify(&coded)?;
    Ok(coded)
}

/// A part of a read to host memory, which goes through the scratch buffer.
pub(crate) struct ReadPiece<'a> {
    /// This is the read's number in the batch.
    pub read: usize,
    pub coded: &'a CodedArray<'a>,
    /// The piece starts at this element of the array.
    pub first: u64,
    pub raw: &'a mut [u8],
    /// The piece starts at this byte of the scratch buffer.
    pub at: u64,
}

impl ReadPiece<'_> {
    pub fn elements(&self) -> u64 {
        (self.raw.len() / self.coded.model.dtype.bytes()) as u64
    }

    pub fn blocks(&self) -> Range<usize> {
        let size = BLOCK_ELEMENTS as u64;
        (self.first / size) as usize..(self.first + self.elements()).div_ceil(size) as usize
    }

    /// Gives its share of the scratch buffer, in bytes. A short piece counts as the whole blocks under it,
    /// because those are uploaded.
    pub fn room(&self) -> u64 {
        let last = self.coded.bytes_in(self.blocks().end - 1);
        ((last.end - self.coded.bytes_in(self.blocks().start).start) as u64).next_multiple_of(16)
    }
}

/// Cuts the reads into pieces, and sorts those into rounds that each fill the scratch buffer once. Also gives a
/// result for each read; one that has failed has no pieces.
pub(crate) fn plan_rounds<'a>(
    limits: &DeviceLimits,
    reads: Vec<HostRead<'a>>,
) -> (Vec<Vec<ReadPiece<'a>>>, Vec<Result<()>>) {
    let capacity = (limits.binding_bytes / 2).min(ROUND_BYTES);
    let mut packer = BufferPacker::new(capacity, 1);
    let mut rounds = Vec::new();
    let mut results = Vec::new();
    for (read, (coded, mut first, raw)) in reads.into_iter().enumerate() {
        let elements = coded.model.dtype.elements_in(raw.len());
        results.push(elements.and_then(|count| check_range(coded.elements, first, count)));
        if results[read].is_err() {
            continue;
        }
        for raw in raw.chunks_mut(capacity as usize / 32 * 16) {
            let piece = ReadPiece { read, coded, first, raw, at: 0 };
            first += piece.elements();
            let (round, at) = packer.place(piece.room());
            rounds.resize_with(round + 1, Vec::new);
            rounds[round].push(ReadPiece { at, ..piece });
        }
    }
    (rounds, results)
}
