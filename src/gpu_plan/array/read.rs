//! Plans for decoding and verifying arrays that are on the GPU.
//!
//! A job's windows are the array's head, its blocks, the output and the rows' numbers, in that order.

use super::dispatch::{ArrayPlan, window, word_of};
use super::job::{BAD_BLOCK, BAD_HEADER, BAD_ROW, GROUP_BLOCKS, ReadJob, TEAMS};
use super::kernel::{ArrayKernel, ArrayTask};
use super::types::{BufferTraits, CodedSpan, PlainSpan, check_apart, check_storage};
use crate::codec::rans::syntax::{BLOCK_ELEMENTS, SYMBOLS, VECTOR_BYTES};
use crate::cpu::array::check_range;
use crate::error::{Error, Result};
use crate::gpu_plan::device::{BufferId, BufferRange, DeviceLimits};
use crate::gpu_plan::results::BatchResults;

/// No valid block takes this many bytes, so the windows of a coded array overlap by as many.
const LONGEST_BLOCK: u64 = 160 << 10;
const VECTOR: u64 = VECTOR_BYTES as u64;

/// Which elements of a coded array to decode. `B` names a buffer.
#[derive(Clone, Copy)]
pub(crate) enum ElementSelection<B> {
    Whole,
    From(u64),
    /// The rows have this many `elements` each, and their numbers start at byte `offset` of a buffer.
    Rows {
        elements: u64,
        numbers: B,
        offset: u64,
    },
}

/// The dispatches of a batch of reads, and what the host has found out about each read.
pub(crate) struct ReadPlan {
    pub jobs: ArrayPlan,
    pub results: BatchResults,
}

impl ReadPlan {
    pub fn new(limits: DeviceLimits, reads: usize) -> Result<Self> {
        let results = BatchResults::new(vec![Ok(()); reads], describe_fault);
        Ok(Self { jobs: ArrayPlan::new(limits)?, results })
    }

    /// Adds the jobs that verify the array with this number in the batch.
    pub fn add_checksums(&mut self, number: usize, coded: &CodedSpan) {
        let pieces = 1 + coded.elements.div_ceil(BLOCK_ELEMENTS as u64);
        for (first, count) in runs(pieces, self.jobs.most_workgroups(reader_of(coded)) * TEAMS) {
            let job =
                ReadJob { source_at: first as u32, status_at: number as u32, ..Default::default() };
            add_job(self, ArrayTask::Verify, coded, [None, None], count.div_ceil(TEAMS), job);
        }
    }

    /// Adds the jobs of the read with this number in the batch, or else records why it is invalid.
    pub fn add_read(
        &mut self,
        number: usize,
        coded: &CodedSpan,
        selection: ElementSelection<(BufferId, BufferTraits)>,
        output: &PlainSpan,
    ) {
        let job = ReadJob { status_at: number as u32, ..Default::default() };
        self.results.results[number] = add_selection(self, coded, selection, output, job);
    }
}

/// Gives a kernel that reads the array. They all take the same blocks in a workgroup, or fewer.
fn reader_of(coded: &CodedSpan) -> ArrayKernel {
    ArrayKernel { task: ArrayTask::DecodeVectors, element_bytes: coded.dtype.bytes() }
}

fn describe_fault(fault: usize) -> Error {
    match fault as u32 {
        BAD_HEADER => {
            Error::corrupt("the array's header is damaged, or not of the stated type and length")
        }
        BAD_ROW => Error::invalid("a row's number is past the array's last row"),
        _ => Error::damaged_block(fault - BAD_BLOCK as usize),
    }
}

/// Cuts `total` into runs of at most `most`, and gives the start and the length of each.
fn runs(total: u64, most: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..total.div_ceil(most)).map(move |run| (run * most, most.min(total - run * most)))
}

/// If it fails, nothing was added.
fn add_selection(
    plan: &mut ReadPlan,
    coded: &CodedSpan,
    selection: ElementSelection<(BufferId, BufferTraits)>,
    output: &PlainSpan,
    job: ReadJob,
) -> Result<()> {
    check_apart(coded.buffer, output.buffer)?;
    if output.dtype != coded.dtype {
        return Err(Error::invalid(format!(
            "the array is {}, and the output {}",
            coded.dtype, output.dtype
        )));
    }
    match selection {
        ElementSelection::Whole if output.elements != coded.elements => {
            Err(Error::invalid(format!(
                "the array has {} elements, and the output {}",
                coded.elements, output.elements
            )))
        }
        ElementSelection::Whole => add_range(plan, coded, 0, output, job),
        ElementSelection::From(first) => add_range(plan, coded, first, output, job),
        ElementSelection::Rows { elements, numbers, offset } => {
            check_rows(coded, output, elements)?;
            let (numbers, traits) = numbers;
            check_storage(traits, offset, 4 * (output.elements / elements))?;
            add_rows(plan, coded, output, elements, (numbers, offset), job)
        }
    }
}

fn add_range(
    plan: &mut ReadPlan,
    coded: &CodedSpan,
    first: u64,
    output: &PlainSpan,
    job: ReadJob,
) -> Result<()> {
    check_range(coded.elements, first, output.elements)?;
    let start = first * coded.dtype.bytes() as u64;
    let block = coded.dtype.block_bytes() as u64;
    // Whole vectors go to the faster kernel, if they are aligned in the output as they are in the array.
    let head = if start % VECTOR == output.offset % VECTOR {
        output.bytes().min(start.next_multiple_of(VECTOR) - start)
    } else {
        output.bytes()
    };
    let tail = head + (output.bytes() - head) / VECTOR * VECTOR;
    let most = plan
        .jobs
        .room
        .min((plan.jobs.most_workgroups(reader_of(coded)) * GROUP_BLOCKS - 1) * block);
    for (task, bytes) in [
        (ArrayTask::DecodeBytes, 0..head),
        (ArrayTask::DecodeVectors, head..tail),
        (ArrayTask::DecodeBytes, tail..output.bytes()),
    ] {
        for (at, length) in runs(bytes.end - bytes.start, most) {
            let (from, to) = (start + bytes.start + at, output.offset + bytes.start + at);
            let blocks = (from + length).div_ceil(block) - from / block;
            let job = ReadJob {
                rows: 1,
                row_bytes: length as u32,
                row_blocks: blocks as u32,
                output_at: to as u32,
                source_at: from as u32,
                ..job
            };
            let windows = [window(output.buffer, to..to + length), None];
            add_job(plan, task, coded, windows, blocks.div_ceil(GROUP_BLOCKS), job);
        }
    }
    Ok(())
}

fn check_rows(coded: &CodedSpan, output: &PlainSpan, row_elements: u64) -> Result<()> {
    let is_rows = |elements: u64| elements.is_multiple_of(row_elements);
    if coded.elements == 0 || !is_rows(coded.elements) || !is_rows(output.elements) {
        return Err(Error::invalid(format!(
            "the array's {} elements and the output's {} must be whole rows of {row_elements}",
            coded.elements, output.elements
        )));
    }
    Ok(())
}

fn add_rows(
    plan: &mut ReadPlan,
    coded: &CodedSpan,
    output: &PlainSpan,
    row_elements: u64,
    (numbers, offset): (BufferId, u64),
    job: ReadJob,
) -> Result<()> {
    let rows = output.elements / row_elements;
    let row_bytes = row_elements * coded.dtype.bytes() as u64;
    check_apart(numbers, output.buffer)?;
    let block = coded.dtype.block_bytes() as u64;
    let row_blocks =
        if block.is_multiple_of(row_bytes) { 1 } else { (row_bytes - 1).div_ceil(block) + 1 };
    let most = (plan.jobs.room / row_bytes.max(4))
        .min(plan.jobs.largest_grid() * GROUP_BLOCKS / row_blocks)
        .min((plan.jobs.most_workgroups(reader_of(coded)) * GROUP_BLOCKS / row_blocks).max(1));
    if most == 0 {
        return Err(Error::too_large(format!(
            "a row of {row_bytes} bytes exceeds what the GPU binds; read it as a range"
        )));
    }
    let is_aligned = (row_bytes | output.offset).is_multiple_of(VECTOR);
    let task = if is_aligned { ArrayTask::DecodeVectors } else { ArrayTask::DecodeBytes };
    for (first, count) in runs(rows, most) {
        let (from, to) = (offset + 4 * first, output.offset + first * row_bytes);
        let job = ReadJob {
            rows: count as u32,
            row_bytes: row_bytes as u32,
            row_blocks: row_blocks as u32,
            output_at: to as u32,
            source_at: word_of(from),
            row_limit: (coded.elements / row_elements) as u32,
            ..job
        };
        let windows = [
            window(output.buffer, to..to + count * row_bytes),
            window(numbers, from..from + 4 * count),
        ];
        add_job(plan, task, coded, windows, (count * row_blocks).div_ceil(GROUP_BLOCKS), job);
    }
    Ok(())
}

/// Adds a job once for each window of the coded array. The host does not read the array's index, so it cannot
/// tell which window holds a block. Each copy of the job skips the blocks that start in other windows.
fn add_job(
    plan: &mut ReadPlan,
    task: ArrayTask,
    coded: &CodedSpan,
    [output, numbers]: [Option<BufferRange>; 2],
    workgroups: u64,
    job: ReadJob,
) {
    let kernel = ArrayKernel { task, element_bytes: coded.dtype.bytes() };
    // Another encoder's array may exceed `max_coded_bytes`, but no valid array exceeds this capacity.
    let blocks = coded.elements.div_ceil(BLOCK_ELEMENTS as u64);
    let head_bytes = 4 * (8 + SYMBOLS as u64 + blocks);
    let start = coded.bytes.start;
    let capacity = (coded.bytes.end - start).min(head_bytes + blocks * LONGEST_BLOCK).min(4 << 30);
    let coded_window =
        |at: u64, bytes: u64| window(coded.buffer, start + at..start + capacity.min(at + bytes));
    let step = if capacity <= plan.jobs.room { capacity } else { plan.jobs.room - LONGEST_BLOCK };
    for (at, length) in runs(capacity, step) {
        let job = ReadJob {
            array_at: word_of(start),
            capacity: word_of(capacity),
            dtype: coded.dtype as u32,
            elements: coded.elements as u32,
            first_start: word_of(at),
            last_start: if at + length == capacity { u32::MAX } else { word_of(at + length) - 1 },
            first_block: coded.first_block,
            ..job
        };
        let windows = [
            coded_window(0, head_bytes),
            coded_window(at, plan.jobs.room),
            output.clone(),
            numbers.clone(),
        ];
        plan.results.workgroups[job.status_at as usize] += workgroups as u32;
        plan.jobs.add(kernel, windows, workgroups, bytemuck::cast_slice(&[job]));
    }
}
