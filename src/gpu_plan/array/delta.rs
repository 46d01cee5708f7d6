//! Plans for encoding and applying deltas that are on the GPU.
//!
//! An encoding job's windows are the new array, the base and the delta. A job that applies has the delta and the base.

use super::dispatch::{ArrayPlan, window, word_of};
use super::job::{BAD_BLOCK, BAD_HEADER, DELTA_LANES, DELTA_RECORD_WORDS, DeltaJob, LATE_FAULT};
use super::kernel::{ArrayKernel, ArrayTask};
use super::types::{CodedSpan, PlainSpan, check_apart};
use crate::codec::delta::syntax::{HEAD_WORDS, Unit, VERSION, max_delta_bytes};
use crate::error::{Error, Result};
use crate::gpu_plan::device::{BufferRange, DeviceLimits};
use crate::gpu_plan::results::{BatchResults, STATUS_BYTES};
use crate::magic::FileKind;

/// The dispatches of a batch of deltas, and what the host has found out about each.
pub(crate) struct DeltaPlan {
    pub jobs: ArrayPlan,
    pub results: BatchResults,
}

fn describe_fault(fault: usize) -> Error {
    match fault as u32 % LATE_FAULT {
        BAD_HEADER => bad_header(),
        fault if (fault - BAD_BLOCK).is_multiple_of(2) => {
            Error::damaged_block((fault - BAD_BLOCK) as usize / 2)
        }
        fault => Error::other_base((fault - BAD_BLOCK) as usize / 2),
    }
}

fn bad_header() -> Error {
    Error::corrupt("the delta's header is damaged, or not of the stated type and length")
}

fn blocks_of(array: &PlainSpan) -> u64 {
    array.bytes().div_ceil(Unit::of(array.dtype).block_bytes() as u64)
}

impl DeltaPlan {
    /// Plans to encode each new array against its base. Also gives the bytes of the buffer that is bound as `records`.
    pub fn encoding(
        limits: DeviceLimits,
        deltas: &[(PlainSpan, PlainSpan, CodedSpan)],
    ) -> Result<(Self, u64)> {
        let mut plan = Self::new(limits, deltas.len())?;
        let mut record_at = (4 + STATUS_BYTES) * deltas.len() as u64;
        for (number, (new, base, coded)) in deltas.iter().enumerate() {
            let (room, needed) =
                (coded.bytes.end - coded.bytes.start, max_delta_bytes(new.dtype, new.elements));
            let job = DeltaJob {
                number: number as u32,
                new_at: word_of(new.offset),
                record_at: word_of(record_at),
                status_at: (deltas.len() + 2 * number) as u32,
                ..Default::default()
            };
            let added = if room < needed {
                Err(Error::invalid(format!("it may take {needed} bytes, and its room has {room}")))
            } else {
                plan.add(number, Some(new), base, coded, needed, job)
            };
            added.map_err(|error| error.within(format_args!("delta {number}")))?;
            record_at += 4 * DELTA_RECORD_WORDS * blocks_of(new);
        }
        if record_at > plan.jobs.room {
            return Err(Error::too_large("the batch has more blocks than the GPU binds; split it"));
        }
        Ok((plan, record_at))
    }

    /// Plans to apply each delta to its base. What is wrong with one of them goes to its result.
    pub fn applying(limits: DeviceLimits, deltas: &[(CodedSpan, PlainSpan)]) -> Result<Self> {
        let mut plan = Self::new(limits, deltas.len())?;
        for (number, (coded, base)) in deltas.iter().enumerate() {
            let job = DeltaJob { status_at: 2 * number as u32, ..Default::default() };
            let bytes = coded.bytes.end - coded.bytes.start;
            plan.results.results[number] = if bytes / 4 <= HEAD_WORDS as u64 + blocks_of(base) {
                Err(bad_header())
            } else {
                plan.add(number, None, base, coded, bytes, job)
            };
        }
        Ok(plan)
    }

    fn new(limits: DeviceLimits, deltas: usize) -> Result<Self> {
        Ok(Self {
            jobs: ArrayPlan::new(limits)?,
            results: BatchResults::new(vec![Ok(()); deltas], describe_fault),
        })
    }

    /// Adds a job for each band of blocks. They encode if there is a `new` array. If it fails, nothing was added.
    fn add(
        &mut self,
        number: usize,
        new: Option<&PlainSpan>,
        base: &PlainSpan,
        coded: &CodedSpan,
        coded_bytes: u64,
        job: DeltaJob,
    ) -> Result<()> {
        for array in new.into_iter().chain([base]) {
            check_apart(array.buffer, coded.buffer)?;
            if (array.dtype, array.elements) != (coded.dtype, coded.elements) {
                return Err(Error::invalid(format!(
                    "an array has {} {} elements, and the delta is for {} {}",
                    array.elements, array.dtype, coded.elements, coded.dtype
                )));
            }
        }
        if coded_bytes > self.jobs.room {
            return Err(Error::too_large(format!(
                "the delta may take {coded_bytes} bytes, and the GPU binds {}; split the array",
                self.jobs.room
            )));
        }
        let (unit, blocks) = (Unit::of(base.dtype), blocks_of(base));
        let kind = u32::from(VERSION) | (base.dtype as u32) << 8;
        let fixed_words =
            [u32::from_le_bytes(FileKind::Delta.magic()), kind, base.elements as u32, 0];
        let job = DeltaJob {
            kind,
            elements: base.elements as u32,
            head_checksum_start: !crc32fast::hash(fixed_words.map(u32::to_le_bytes).as_flattened()),
            exponent_shift: unit.exponent_shift,
            exponent_mask: unit.exponent_mask,
            half_exponents: unit.exponent(0, 0) | unit.exponent(0, 1) << 8,
            bytes: base.bytes() as u32,
            blocks: blocks as u32,
            base_at: word_of(base.offset),
            coded_at: word_of(coded.bytes.start),
            capacity: word_of(coded_bytes),
            ..job
        };
        let task = if new.is_some() { ArrayTask::EncodeDelta } else { ArrayTask::ApplyDelta };
        let kernel = ArrayKernel { task, element_bytes: unit.bytes };
        let block_bytes = unit.block_bytes() as u64;
        let most_blocks =
            (DELTA_LANES * self.jobs.most_workgroups(kernel)).min(self.jobs.room / block_bytes);
        // An empty array has a band too.
        for first in (0..blocks.max(1)).step_by(most_blocks as usize) {
            let end = blocks.min(first + most_blocks);
            let band_of = |array: &PlainSpan| -> Option<BufferRange> {
                let byte_of = |block: u64| array.offset + array.bytes().min(block * block_bytes);
                window(array.buffer, byte_of(first)..byte_of(end))
            };
            let delta = window(coded.buffer, coded.bytes.start..coded.bytes.start + coded_bytes);
            let windows = match new {
                Some(new) => [band_of(new), band_of(base), delta, None],
                None => [delta, band_of(base), None, None],
            };
            let groups = (end - first).max(1).div_ceil(DELTA_LANES);
            let job = DeltaJob { first_block: first as u32, end_block: end as u32, ..job };
            self.jobs.add(kernel, windows, groups, bytemuck::cast_slice(&[job]));
            self.results.workgroups[number] += kernel.workgroups_of_job(groups);
        }
        Ok(())
    }
}
