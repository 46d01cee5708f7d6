//! Decoding and verifying arrays that are on the GPU.

use super::super::launch::Launch;
use super::super::ring::Slot;
use super::super::work::Work;
use super::super::{GpuDecoder, Status};
use super::kernel::{ArrayKernel, Task};
use super::plan::{GROUP_BLOCKS, Plan, Sent, TEAMS, Window, word_of};
use super::{ArrayRead, GpuArray, ResidentArray, Selection, check_apart, check_storage, wgpu};
use crate::codec::rans::syntax::{BLOCK_ELEMENTS, SYMBOLS, VECTOR_BYTES};
use crate::cpu::array::check_range;
use crate::error::{Error, Result};
use std::borrow::Borrow;

/// More than any sound block takes. Windows of a coded array overlap by so much.
const LONGEST_BLOCK: u64 = 160 << 10;
const VECTOR: u64 = VECTOR_BYTES as u64;

/// Twin of `Job` in `shaders/array/read.wgsl`, which describes the fields.
#[repr(C)]
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
pub(crate) struct ReadJob {
    pub first_workgroup: u32,
    pub array_at: u32,
    pub capacity: u32,
    pub dtype: u32,
    pub elements: u32,
    pub first_start: u32,
    pub last_start: u32,
    pub status_at: u32,
    pub first_block: u32,
    pub rows: u32,
    pub row_bytes: u32,
    pub row_blocks: u32,
    pub output_at: u32,
    pub source_at: u32,
    pub row_limit: u32,
}

/// Twin of the faults in `shaders/array/read.wgsl`.
fn describe(fault: usize) -> Error {
    match fault {
        0 => Error::corrupt("the array's header is damaged, or not of the stated type and length"),
        1 => Error::invalid("a row's number is past the array's last row"),
        _ => Error::damaged_block(fault - 2),
    }
}

impl GpuDecoder {
    /// Adds commands that decode each read from buffer to buffer, touching only the blocks under it.
    /// Nothing crosses to the host but the status, and nothing is submitted or waited for.
    ///
    /// Reads whose arrays share a buffer, and whose outputs do, share a dispatch. Outputs must not
    /// overlap. No checksum is verified here: [`Self::upload_arrays`] and
    /// [`Self::record_array_checksums`] do that.
    ///
    /// It fails, with nothing recorded, if the device lacks wgpu's default limits or refuses a buffer.
    /// What is wrong with one read goes to the status, and does not affect the others.
    pub fn record_arrays(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        reads: &[ArrayRead],
    ) -> Result<Status> {
        Ok(self.prepare_reads(reads, Vec::new())?.record(encoder))
    }

    /// Adds commands that verify the checksums of each array, for those that reached the GPU in
    /// another way than [`Self::upload_arrays`].
    pub fn record_array_checksums(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        arrays: &[impl Borrow<ResidentArray>],
    ) -> Result<Status> {
        Ok(self.prepare_checksums(arrays)?.record(encoder))
    }

    pub(crate) fn prepare_checksums(&self, arrays: &[impl Borrow<ResidentArray>]) -> Result<Work> {
        let mut plan = Plan::new(&self.link)?;
        for (status_at, coded) in arrays.iter().map(Borrow::borrow).enumerate() {
            let pieces = 1 + coded.elements.div_ceil(BLOCK_ELEMENTS as u64);
            for (first, count) in runs(pieces, plan.most_workgroups(coded.dtype.bytes()) * TEAMS) {
                let job = ReadJob {
                    source_at: first as u32,
                    status_at: status_at as u32,
                    ..Default::default()
                };
                add_job(&mut plan, Task::Verify, coded, [None, None], count.div_ceil(TEAMS), job);
            }
        }
        self.work_on_arrays(&plan, Vec::new(), vec![Ok(()); arrays.len()])
    }

    pub(crate) fn prepare_reads(&self, reads: &[ArrayRead], uploads: Vec<Slot>) -> Result<Work> {
        let mut plan = Plan::new(&self.link)?;
        let add = |(status_at, read)| add_read(&mut plan, read, status_at);
        let verdicts = (0..).zip(reads).map(add).collect();
        self.work_on_arrays(&plan, uploads, verdicts)
    }

    fn work_on_arrays(
        &self,
        plan: &Plan,
        uploads: Vec<Slot>,
        verdicts: Vec<Result<()>>,
    ) -> Result<Work> {
        let link = &self.link;
        let mut work = Work::idle(self, uploads, verdicts, describe)?;
        let Sent { slot, factors, plans } = plan.send(&self.plans, work.token)?;
        work.workgroups[..plan.workgroups.len()].copy_from_slice(&plan.workgroups);
        for (dispatch, plan) in plan.dispatches.iter().zip(plans) {
            let (kernel, [head, coded, output, numbers]) = (dispatch.kernel, &dispatch.windows);
            let (layout, mut steps) = self
                .array_pipelines
                .get(kernel, || link.guarded(|| kernel.compile(&link.device)))?;
            let read =
                [Some(&plan), numbers.as_ref().or(Some(&factors)), head.as_ref(), coded.as_ref()];
            let resources = (read.into_iter().flatten().map(Window::binding))
                .chain([work.status_binding()])
                .chain(output.iter().map(Window::binding));
            let bind_group = link.guarded(|| link.bind_group(&layout, resources))?;
            let (pipeline, grid) = (steps.remove(0), [dispatch.workgroups, 1]);
            work.passes
                .launch(link, Launch { pipeline, bind_group, grid, bytes: dispatch.bytes() });
        }
        work.add_upload(slot);
        Ok(work)
    }
}

/// Cuts `total` into runs of at most `most`: the start and the length of each.
fn runs(total: u64, most: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..total.div_ceil(most)).map(move |run| (run * most, most.min(total - run * most)))
}

/// If it fails, nothing was added.
fn add_read(plan: &mut Plan, read: &ArrayRead, status_at: u32) -> Result<()> {
    let ArrayRead { coded, output, selection } = *read;
    check_apart(&coded.buffer, &output.buffer)?;
    if output.dtype != coded.dtype {
        return Err(Error::invalid(format!(
            "the array is {}, and the output {}",
            coded.dtype, output.dtype
        )));
    }
    let job = ReadJob { status_at, ..Default::default() };
    match selection {
        Selection::Whole if output.elements != coded.elements => Err(Error::invalid(format!(
            "the array has {} elements, and the output {}",
            coded.elements, output.elements
        ))),
        Selection::Whole => add_range(plan, coded, 0, output, job),
        Selection::From(first) => add_range(plan, coded, first, output, job),
        Selection::Rows { elements, numbers, offset } => {
            add_rows(plan, read, elements, (numbers, offset), job)
        }
    }
}

fn add_range(
    plan: &mut Plan,
    coded: &ResidentArray,
    first: u64,
    output: &GpuArray,
    job: ReadJob,
) -> Result<()> {
    check_range(coded.elements, first, output.elements)?;
    let (start, block) = (first * coded.dtype.bytes() as u64, coded.dtype.block_bytes() as u64);
    // Whole vectors go to the faster kernel, if they fall on the output's.
    let head = match start % VECTOR == output.offset % VECTOR {
        true => output.bytes().min(start.next_multiple_of(VECTOR) - start),
        false => output.bytes(),
    };
    let tail = head + (output.bytes() - head) / VECTOR * VECTOR;
    let most =
        plan.room.min((plan.most_workgroups(coded.dtype.bytes()) * GROUP_BLOCKS - 1) * block);
    for (task, bytes) in [
        (Task::DecodeBytes, 0..head),
        (Task::DecodeVectors, head..tail),
        (Task::DecodeBytes, tail..output.bytes()),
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
            let windows = [Window::over(&output.buffer, to..to + length), None];
            add_job(plan, task, coded, windows, blocks.div_ceil(GROUP_BLOCKS), job);
        }
    }
    Ok(())
}

fn add_rows(
    plan: &mut Plan,
    &ArrayRead { coded, output, .. }: &ArrayRead,
    row_elements: u64,
    (numbers, offset): (&wgpu::Buffer, u64),
    job: ReadJob,
) -> Result<()> {
    let is_rows = |elements: u64| elements.is_multiple_of(row_elements);
    if coded.elements == 0 || !is_rows(coded.elements) || !is_rows(output.elements) {
        return Err(Error::invalid(format!(
            "the array's {} elements and the output's {} must be whole rows of {row_elements}",
            coded.elements, output.elements
        )));
    }
    let (rows, row_bytes) =
        (output.elements / row_elements, row_elements * coded.dtype.bytes() as u64);
    check_storage(numbers, offset, 4 * rows)?;
    check_apart(numbers, &output.buffer)?;
    let block = coded.dtype.block_bytes() as u64;
    let row_blocks =
        if block.is_multiple_of(row_bytes) { 1 } else { (row_bytes - 1).div_ceil(block) + 1 };
    let most = (plan.room / row_bytes.max(4))
        .min(plan.largest_grid() * GROUP_BLOCKS / row_blocks)
        .min((plan.most_workgroups(coded.dtype.bytes()) * GROUP_BLOCKS / row_blocks).max(1));
    if most == 0 {
        return Err(Error::too_large(format!(
            "a row of {row_bytes} bytes exceeds what the GPU binds; read it as a range"
        )));
    }
    let is_aligned = (row_bytes | output.offset).is_multiple_of(VECTOR);
    let task = if is_aligned { Task::DecodeVectors } else { Task::DecodeBytes };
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
            Window::over(&output.buffer, to..to + count * row_bytes),
            Window::over(numbers, from..from + 4 * count),
        ];
        add_job(plan, task, coded, windows, (count * row_blocks).div_ceil(GROUP_BLOCKS), job);
    }
    Ok(())
}

/// Only the GPU knows where a block lies, so the job is added for each window of the coded array.
fn add_job(
    plan: &mut Plan,
    task: Task,
    coded: &ResidentArray,
    [output, numbers]: [Option<Window>; 2],
    workgroups: u64,
    job: ReadJob,
) {
    let kernel = ArrayKernel { task, element_bytes: coded.dtype.bytes() };
    // Others' encoders may exceed `max_coded_bytes`, but no sound array exceeds this.
    let blocks = coded.elements.div_ceil(BLOCK_ELEMENTS as u64);
    let head_bytes = 4 * (8 + SYMBOLS as u64 + blocks);
    let start = coded.bytes.start;
    let capacity = (coded.bytes.end - start).min(head_bytes + blocks * LONGEST_BLOCK).min(4 << 30);
    let window = |at: u64, bytes: u64| {
        Window::over(&coded.buffer, start + at..start + capacity.min(at + bytes))
    };
    let step = if capacity <= plan.room { capacity } else { plan.room - LONGEST_BLOCK };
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
        let windows =
            [window(0, head_bytes), window(at, plan.room), output.clone(), numbers.clone()];
        plan.add(job.status_at as usize, kernel, windows, workgroups, bytemuck::cast_slice(&[job]));
    }
}
