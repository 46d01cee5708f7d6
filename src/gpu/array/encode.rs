//! Encoding arrays that are on the GPU.

use super::super::GpuEncoder;
use super::super::launch::{Launch, Passes};
use super::super::ring::Slot;
use super::super::status::{STATUS_BYTES, Status, new_token};
use super::kernel::{ArrayKernel, Task};
use super::plan::{GROUP_BLOCKS, Plan, Sent, TEAMS, Window, word_of};
use super::wgpu::{self, BufferUsages as Usage};
use super::{GpuArray, ResidentArray, check_apart, check_within};
use crate::codec::rans::syntax::max_coded_bytes;
use crate::codec::rans::syntax::{
    BLOCK_ELEMENTS, SLOT_BITS, STREAM_ELEMENTS, STREAMS, SYMBOLS, VECTOR_BYTES,
};
use crate::error::{Error, Result};
use std::sync::PoisonError;

/// Twin of `Job` in `shaders/array/encode.wgsl`, which describes the fields.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(crate) struct EncodeJob {
    pub first_workgroup: u32,
    pub number: u32,
    pub raw_at: u32,
    pub bytes: u32,
    pub dtype: u32,
    pub record_at: u32,
    pub first_block: u32,
    pub end_block: u32,
    pub slots_at: u32,
    pub slot_rows: u32,
    pub coded_at: u32,
    pub window_start: u32,
    pub window_words: u32,
    pub status_at: u32,
    pub workgroups: u32,
}

/// Blocks of one array, and their place in one of the buffers of slots.
struct Band {
    array: usize,
    record_at: u64,
    blocks: std::ops::Range<u64>,
    buffer: usize,
    at: u64,
}

impl Band {
    /// The workgroups that code its streams. An empty array has one too.
    fn groups(&self) -> u64 {
        (self.blocks.end - self.blocks.start).max(1).div_ceil(GROUP_BLOCKS)
    }
}

/// The workgroups of each of the five steps, for so many jobs with so many groups of blocks in all.
fn step_grids(jobs: u32, groups: u32) -> [u32; 5] {
    let parts = groups * (GROUP_BLOCKS / TEAMS) as u32;
    [parts, jobs, groups, jobs, parts]
}

impl GpuArray {
    /// The most bytes that it can take when it is coded.
    fn room(&self) -> u64 {
        max_coded_bytes(self.dtype, self.elements)
    }

    fn blocks(&self) -> u64 {
        self.elements.div_ceil(BLOCK_ELEMENTS as u64)
    }

    /// The bytes of its record, as `shaders/array/encode.wgsl` lays it out.
    fn record_bytes(&self) -> u64 {
        4 * (SYMBOLS as u64 + 5 + 5 * self.blocks() + self.blocks().div_ceil(GROUP_BLOCKS))
    }

    /// The words of the longest stream that it could have. Rounding adds less than a bit to a symbol,
    /// and to each 16 bits of a field.
    fn slot_rows(&self) -> u64 {
        let vectors = self.bytes().div_ceil((STREAMS * VECTOR_BYTES) as u64);
        let elements =
            (vectors * (VECTOR_BYTES / self.dtype.bytes()) as u64).min(STREAM_ELEMENTS as u64);
        let bits = SLOT_BITS + 1 + self.dtype.rest_bits() + self.dtype.rest_bits().div_ceil(16);
        (elements * u64::from(bits)).div_ceil(32) + 2
    }

    fn slot_bytes(&self) -> u64 {
        4 * STREAMS as u64 * self.slot_rows()
    }
}

impl GpuEncoder {
    /// Adds commands that encode each array into its room, with the same bytes as
    /// [`tensor::encode`](crate::tensor::encode), checksums included. Nothing crosses to the host, and
    /// nothing is submitted or waited for.
    ///
    /// Each coded array's real size in bytes goes to `sizes` as a `u32`, in order from byte `offset`. That
    /// buffer needs the usage `COPY_DST`. Arrays that share a buffer, and whose rooms do, share their
    /// dispatches. Rooms must not overlap.
    ///
    /// **A size of 0 means that the array was not encoded**, because the driver stopped a kernel. Its room then
    /// holds anything, perhaps an earlier array. If you do not read the sizes on the host, call
    /// [`Self::record_arrays_with_status`] instead.
    ///
    /// The encoder keeps scratch buffers of up to 1.5 times the largest batch, until
    /// [`Self::release_memory`]. If it fails, nothing was recorded.
    pub fn record_arrays(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        arrays: &[(GpuArray, ResidentArray)],
        sizes: &wgpu::Buffer,
        offset: u64,
    ) -> Result<()> {
        self.record_arrays_with_status(encoder, arrays, sizes, offset).map(drop)
    }

    /// Does what [`Self::record_arrays`] does, and also gives a status that tells whether each array's
    /// kernels ran to their end.
    pub fn record_arrays_with_status(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        arrays: &[(GpuArray, ResidentArray)],
        sizes: &wgpu::Buffer,
        offset: u64,
    ) -> Result<Status> {
        if !sizes.usage().contains(Usage::COPY_DST) {
            return Err(Error::invalid("the buffer for the sizes needs the usage COPY_DST"));
        }
        let (bytes, device) = (4 * arrays.len() as u64, self.link.device.clone());
        check_within(sizes, offset, bytes)?;
        // The encoding kernels report no faults.
        let (results, describe) = (vec![Ok(()); arrays.len()], Error::damaged_block);
        if arrays.is_empty() {
            return Ok(Status::ready(device, results, describe));
        }
        let prepared = self.prepare_arrays(arrays)?;
        let status = self.statuses.take(&self.link, STATUS_BYTES * arrays.len() as u64)?;
        prepared.record(encoder, None);
        encoder.copy_buffer_to_buffer(&prepared.records, 0, sizes, offset, bytes);
        encoder.copy_buffer_to_buffer(&prepared.records, bytes, &status.host, 0, status.bytes);
        prepared.plan.free_after(encoder);
        Ok(Status::after(encoder, device, status, prepared.expected_sums, results, describe))
    }

    pub(crate) fn prepare_arrays(
        &self,
        arrays: &[(GpuArray, ResidentArray)],
    ) -> Result<PreparedArrays> {
        for (number, (raw, coded)) in arrays.iter().enumerate() {
            check_pair(raw, coded).map_err(|error| error.within(format_args!("array {number}")))?;
        }
        let (link, mut plan) = (&self.link, Plan::new(&self.link)?);
        let (bands, sizes) = place(arrays, &plan);
        if sizes[0] > plan.room {
            return Err(Error::too_large("the batch has more arrays than the GPU binds; split it"));
        }
        let scratch = self.scratch(&sizes)?;
        let mut workgroups = vec![0; arrays.len()];
        for band in &bands {
            let windows = arrays[band.array].0.room().div_ceil(plan.room) as u32;
            workgroups[band.array] +=
                windows * step_grids(1, band.groups() as u32).iter().sum::<u32>();
        }
        for band in bands {
            let status_at = arrays.len() + 2 * band.array;
            let proof = [status_at as u32, workgroups[band.array]];
            add_band(&mut plan, &arrays[band.array], &band, &scratch[band.buffer], proof);
        }

        let token = new_token();
        let Sent { slot, factors, plans } = plan.send(&self.plans, token)?;
        let mut steps: [Vec<Launch>; 5] = Default::default();
        for (dispatch, plan) in plan.dispatches.iter().zip(plans) {
            let (kernel, [raw, slots, coded, _]) = (dispatch.kernel, &dispatch.windows);
            let (layout, pipelines) = self
                .array_pipelines
                .get(kernel, || link.guarded(|| kernel.compile(&link.device)))?;
            let windows = [
                Some(&plan),
                Some(&factors),
                raw.as_ref().or(Some(&plan)),
                slots.as_ref(),
                coded.as_ref(),
            ];
            let resources = windows.into_iter().flatten().map(Window::binding);
            let resources = resources.chain([scratch[0].as_entire_binding()]);
            let bind_group = link.guarded(|| link.bind_group(&layout, resources))?;
            let grids = step_grids(dispatch.job_count, dispatch.workgroups);
            for (step, (pipeline, grid)) in pipelines.into_iter().zip(grids).enumerate() {
                // The second and fourth steps do not touch the elements.
                let bytes = if step % 2 == 0 { dispatch.bytes() } else { 0 };
                steps[step].push(Launch {
                    pipeline,
                    bind_group: bind_group.clone(),
                    grid: [grid, 1],
                    bytes,
                });
            }
        }
        let mut passes = Passes::default();
        steps.into_iter().flatten().for_each(|launch| passes.launch(link, launch));
        Ok(PreparedArrays {
            plan: slot,
            records: scratch[0].clone(),
            record_bytes: sizes[0],
            passes,
            expected_sums: workgroups.iter().map(|count| count.wrapping_mul(token)).collect(),
        })
    }

    /// Buffers of at least these sizes. All calls share them: each writes and reads them within one
    /// command buffer, and a queue runs those in turn.
    fn scratch(&self, sizes: &[u64]) -> Result<Vec<wgpu::Buffer>> {
        let mut kept = self.scratch.lock().unwrap_or_else(PoisonError::into_inner);
        for (number, &size) in sizes.iter().enumerate() {
            if kept.get(number).is_none_or(|buffer| buffer.size() < size) {
                let usage = Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST;
                let buffer = self.link.guarded(|| self.link.buffer("l3 scratch", size, usage))?;
                match kept.get_mut(number) {
                    Some(outgrown) => *outgrown = buffer,
                    None => kept.push(buffer),
                }
            }
        }
        Ok(kept.clone())
    }
}

fn check_pair(raw: &GpuArray, coded: &ResidentArray) -> Result<()> {
    check_apart(&raw.buffer, &coded.buffer)?;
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

/// Gives the bands, and the sizes of the scratch buffers: the records' first, and then the slots'.
fn place(arrays: &[(GpuArray, ResidentArray)], plan: &Plan) -> (Vec<Band>, Vec<u64>) {
    let (mut bands, mut sizes) = (Vec::new(), vec![(4 + STATUS_BYTES) * arrays.len() as u64, 0]);
    for (array, (raw, _)) in arrays.iter().enumerate() {
        let record_at = sizes[0];
        sizes[0] += raw.record_bytes();
        let most = GROUP_BLOCKS
            * (plan.room / (GROUP_BLOCKS * raw.slot_bytes()))
                .min(plan.most_workgroups(raw.dtype.bytes()));
        // An empty array has a band too.
        for first in (0..raw.blocks().max(1)).step_by(most as usize) {
            let blocks = first..raw.blocks().min(first + most);
            let bytes = (blocks.end - first).max(1) * raw.slot_bytes();
            if sizes[sizes.len() - 1] + bytes > plan.room {
                sizes.push(0);
            }
            let buffer = sizes.len() - 1;
            bands.push(Band { array, record_at, blocks, buffer, at: sizes[buffer] });
            sizes[buffer] += bytes;
        }
    }
    (bands, sizes)
}

/// Only the GPU knows where a block will lie, so the band is added for each window of the room.
fn add_band(
    plan: &mut Plan,
    (raw, coded): &(GpuArray, ResidentArray),
    band: &Band,
    slots: &wgpu::Buffer,
    [status_at, workgroups]: [u32; 2],
) {
    let kernel = ArrayKernel { task: Task::Encode, element_bytes: raw.dtype.bytes() };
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
            slots_at: word_of(band.at),
            slot_rows: raw.slot_rows() as u32,
            coded_at: word_of(start),
            window_start: word_of(at),
            window_words: word_of(end - at),
            status_at,
            workgroups,
        };
        let windows = [
            Window::over(&raw.buffer, byte_of(band.blocks.start)..byte_of(band.blocks.end)),
            Window::over(slots, band.at..band.at + blocks * raw.slot_bytes()),
            Window::over(&coded.buffer, start + at..start + end),
            None,
        ];
        plan.add(band.array, kernel, windows, band.groups(), bytemuck::cast_slice(&[job]));
    }
}

/// A batch with its buffers. It can be recorded any number of times.
pub(crate) struct PreparedArrays {
    plan: Slot,
    /// It starts with the sizes, and then the status words.
    records: wgpu::Buffer,
    record_bytes: u64,
    passes: Passes,
    /// For each array, the sum of the tokens of all its workgroups.
    expected_sums: Vec<u32>,
}

impl PreparedArrays {
    pub fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        timestamps: Option<wgpu::ComputePassTimestampWrites>,
    ) {
        self.plan.send(encoder);
        encoder.clear_buffer(&self.records, 0, Some(self.record_bytes));
        self.passes.record(encoder, timestamps);
    }
}
