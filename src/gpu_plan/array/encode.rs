//! Plans for encoding arrays that are on the GPU.
//!
//! A job's windows are the plain array, the scratch buffer and the coded array, in that order.

use super::dispatch::{ArrayPlan, window, word_of};
use super::job::{BLOCK_RECORD_WORDS, EncodeJob, GROUP_BLOCKS, RECORD_HEAD_WORDS};
use super::kernel::{ArrayKernel, ArrayTask};
use super::types::{CodedSpan, PlainSpan, check_apart};
use crate::codec::rans::syntax::{
    BLOCK_ELEMENTS, SLOT_BITS, STREAM_ELEMENTS, STREAMS, VECTOR_BYTES, max_coded_bytes,
};
use crate::error::{Error, Result};
use crate::gpu_plan::device::{BufferId, BufferPacker, DeviceLimits};
use crate::gpu_plan::results::STATUS_BYTES;

/// Blocks of one array, and their place in a scratch buffer.
struct BlockBand {
    array: usize,
    record_at: u64,
    blocks: std::ops::Range<u64>,
    /// The band starts at byte `at` of the scratch buffer with this number.
    buffer: usize,
    at: u64,
}

impl BlockBand {
    /// Gives the number of workgroups that encode its streams. An empty array has one too.
    fn groups(&self) -> u64 {
        (self.blocks.end - self.blocks.start).max(1).div_ceil(GROUP_BLOCKS)
    }
}

impl PlainSpan {
    fn kernel(&self) -> ArrayKernel {
        ArrayKernel { task: ArrayTask::Encode, element_bytes: self.dtype.bytes() }
    }

    /// Gives the most bytes that the array can take when it is coded.
    fn room(&self) -> u64 {
        max_coded_bytes(self.dtype, self.elements)
    }

    fn blocks(&self) -> u64 {
        self.elements.div_ceil(BLOCK_ELEMENTS as u64)
    }

    /// Gives the bytes of the array's record, which ends with a word for each group of blocks.
    fn record_bytes(&self) -> u64 {
        4 * (RECORD_HEAD_WORDS
            + BLOCK_RECORD_WORDS * self.blocks()
            + self.blocks().div_ceil(GROUP_BLOCKS))
    }

    /// Gives the words of the longest stream that the array could have. rANS rounding adds less than a bit to
    /// each symbol, and to each 16 bits of a field.
    fn scratch_rows(&self) -> u64 {
        let vectors = self.bytes().div_ceil((STREAMS * VECTOR_BYTES) as u64);
        let elements =
            (vectors * (VECTOR_BYTES / self.dtype.bytes()) as u64).min(STREAM_ELEMENTS as u64);
        let bits =
            SLOT_BITS + 1 + self.dtype.mantissa_bits() + self.dtype.mantissa_bits().div_ceil(16);
        (elements * u64::from(bits)).div_ceil(32) + 2
    }

    fn block_scratch_bytes(&self) -> u64 {
        4 * STREAMS as u64 * self.scratch_rows()
    }
}

/// A batch of arrays whose blocks have their places in scratch buffers that need not exist yet.
pub(crate) struct EncodePlan<'a> {
    arrays: &'a [(PlainSpan, CodedSpan)],
    plan: ArrayPlan,
    bands: Vec<BlockBand>,
    /// These are the scratch buffers' sizes in bytes. The first is bound as `records`, and the others hold the
    /// blocks' streams.
    pub scratch_sizes: Vec<u64>,
}

impl<'a> EncodePlan<'a> {
    pub fn new(limits: DeviceLimits, arrays: &'a [(PlainSpan, CodedSpan)]) -> Result<Self> {
        for (number, (raw, coded)) in arrays.iter().enumerate() {
            check_pair(raw, coded).map_err(|error| error.within(format_args!("array {number}")))?;
        }
        let plan = ArrayPlan::new(limits)?;
        let mut packer = BufferPacker::new(plan.room, 1);
        let mut bands = Vec::new();
        let mut record_at = (4 + STATUS_BYTES) * arrays.len() as u64;
        for (array, (raw, _)) in arrays.iter().enumerate() {
            let in_binding = plan.room / (GROUP_BLOCKS * raw.block_scratch_bytes());
            let most_blocks = GROUP_BLOCKS * in_binding.min(plan.most_workgroups(raw.kernel()));
            // An empty array has a band too.
            for first in (0..raw.blocks().max(1)).step_by(most_blocks as usize) {
                let blocks = first..raw.blocks().min(first + most_blocks);
                let (buffer, at) =
                    packer.place((blocks.end - first).max(1) * raw.block_scratch_bytes());
                bands.push(BlockBand { array, record_at, blocks, buffer: buffer + 1, at });
            }
            record_at += raw.record_bytes();
        }
        if record_at > plan.room {
            return Err(Error::too_large("the batch has more arrays than the GPU binds; split it"));
        }
        packer.sizes.insert(0, record_at);
        Ok(Self { arrays, plan, bands, scratch_sizes: packer.sizes })
    }

    /// Takes a buffer for each of the scratch sizes. Gives the dispatches, and the number of each array's
    /// workgroups over all steps.
    pub fn finish(mut self, scratch: &[BufferId]) -> (ArrayPlan, Vec<u32>) {
        let mut workgroups = vec![0; self.arrays.len()];
        for band in &self.bands {
            let windows = self.arrays[band.array].0.room().div_ceil(self.plan.room) as u32;
            let kernel = self.arrays[band.array].0.kernel();
            workgroups[band.array] += windows * kernel.workgroups_of_job(band.groups());
        }
        for band in &self.bands {
            let status_at = (self.arrays.len() + 2 * band.array) as u32;
            let pair = &self.arrays[band.array];
            add_band(
                &mut self.plan,
                pair,
                band,
                scratch[band.buffer],
                status_at,
                workgroups[band.array],
            );
        }
        (self.plan, workgroups)
    }
}

fn check_pair(raw: &PlainSpan, coded: &CodedSpan) -> Result<()> {
    check_apart(raw.buffer, coded.buffer)?;
    let (room, needed) = (coded.bytes.end - coded.bytes.start, raw.room());
    if (raw.dtype, raw.elements) != (coded.dtype, coded.elements) {
        return Err(Error::invalid(format!(
            "it has {} {} elements, and its room is for {} {}",
            raw.elements, raw.dtype, coded.elements, coded.dtype
        )));
    }
    if room < needed {
        return Err(Error::invalid(format!("it may take {needed} bytes, and its room has {room}")));
    }
    Ok(())
}

/// Adds a band once for each window of the coded array's room. A block's place depends on the sizes of those
/// before it, so the host cannot tell which window it will lie in.
fn add_band(
    plan: &mut ArrayPlan,
    (raw, coded): &(PlainSpan, CodedSpan),
    band: &BlockBand,
    scratch: BufferId,
    status_at: u32,
    workgroups: u32,
) {
    let byte_of = |block: u64| raw.offset + raw.bytes().min(block * raw.dtype.block_bytes() as u64);
    let blocks = (band.blocks.end - band.blocks.start).max(1);
    let (start, room) = (coded.bytes.start, raw.room());
    for at in (0..room).step_by(plan.room as usize) {
        let end = room.min(at + plan.room);
        let job = EncodeJob {
            first_workgroup: 0,
            number: band.array as u32,
            raw_at: word_of(raw.offset),
            bytes: raw.bytes() as u32,
            dtype: raw.dtype as u32,
            record_at: word_of(band.record_at),
            first_block: band.blocks.start as u32,
            end_block: band.blocks.end as u32,
            scratch_at: word_of(band.at),
            scratch_rows: raw.scratch_rows() as u32,
            coded_at: word_of(start),
            window_start: word_of(at),
            window_words: word_of(end - at),
            status_at,
            workgroups,
        };
        let windows = [
            window(raw.buffer, byte_of(band.blocks.start)..byte_of(band.blocks.end)),
            window(scratch, band.at..band.at + blocks * raw.block_scratch_bytes()),
            window(coded.buffer, start + at..start + end),
            None,
        ];
        plan.add(raw.kernel(), windows, band.groups(), bytemuck::cast_slice(&[job]));
    }
}
