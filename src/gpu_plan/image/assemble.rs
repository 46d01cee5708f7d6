//! Plans the kernel that joins digits into samples, converts those, and writes them to a buffer.
//!
//! A *line* is one row of one plane of the output. Lines are cut into *segments*, and 32 lanes write each.

use super::dispatch::{BoundOutput, GpuSlot, SlotStart};
use super::job::{JOBS_AT, TOKEN_AT};
use super::numbers;
use crate::codec::wgsl::{Library, shared_struct};
use crate::error::{Error, Result};
use crate::gpu_plan::device::{Binding, BufferRange, DeviceLimits};
use crate::image::{Element, PixelType};
use crate::layout::{Assembly, Conversion};
use std::ops::Range;

const SEGMENT_LANES: u32 = 32;
const SEGMENT_WORDS: u32 = 256;
const WORKGROUP_SEGMENTS: u32 = 8;
const JOB_WORDS: u32 = size_of::<AssemblyJob>() as u32 / 4;
/// An output's record starts with two words of padding, two of the opaque alpha, a mean and a deviation. Two words
/// follow for each digit: the byte of the digit buffer at which the first pixel has it, and the bytes of a pixel.
const DIGITS_AT: u32 = 6;

shared_struct! {
    /// Names some rows of some planes of a slot. Either all of those rows show pixels, or none does.
    struct AssemblyJob {
        /// This is the first of the dispatch's workgroups that works on the job.
        first_workgroup,
        /// This is the image's number in the batch, which selects its two words of `status`.
        status_at,
        /// These four give the lines' places and their length in the output, in bytes.
        output_at,
        row_stride,
        plane_stride,
        line_bytes,
        /// The job has this many rows in each plane, and this many lines in all.
        rows,
        lines,
        line_segments,
        /// A pixel has this many numbers in a line.
        interleaved,
        /// A row shows `columns` pixels from column `left`, which are mirrored if `flip` is 1.
        left,
        columns,
        flip,
        /// Rows start this many pixels apart in the digit buffer.
        row_pixels,
        /// The record of the first output starts at this word of `plan`.
        outputs_at,
    }
}

impl AssemblyJob {
    pub fn workgroups(&self) -> u32 {
        (self.lines * self.line_segments).div_ceil(WORKGROUP_SEGMENTS)
    }
}

/// One variant of the shader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AssemblyKernel {
    pub conversion: Conversion,
    /// This is the jobs' `interleaved` if that is at most 4, which spares a division. Otherwise it is 0.
    pub interleaved: u32,
}

impl AssemblyKernel {
    pub fn bindings(self) -> Vec<Binding> {
        numbers::BINDINGS.into()
    }

    pub fn library(self) -> (Library, &'static [&'static str]) {
        let mut library = numbers::library(self.conversion);
        for (name, value) in [
            ("INTERLEAVED", self.interleaved),
            ("SEGMENT_LANES", SEGMENT_LANES),
            ("SEGMENT_WORDS", SEGMENT_WORDS),
            ("WORKGROUP_SEGMENTS", WORKGROUP_SEGMENTS),
            ("DIGITS_AT", DIGITS_AT),
            ("TOKEN_AT", TOKEN_AT),
            ("JOB_WORDS", JOB_WORDS),
        ] {
            library.number(name, value);
        }
        library.structure::<AssemblyJob>();
        library.loader::<AssemblyJob>("load_job", "plan.wgsl", "plan");
        library.define("kernel", include_str!("../../shaders/assemble.wgsl"));
        (library, &["kernel"])
    }
}

/// Rows of a part that lie in the digit buffer, from byte `at`.
pub(super) struct DecodedPart {
    pub at: u32,
    pub pixel: PixelType,
}

/// Some rows of a slot, and the digits that they show. Rows that show no columns are padding.
#[derive(Default)]
pub(super) struct Rows {
    pub rows: Range<u32>,
    pub columns: Range<u32>,
    pub flip: bool,
    pub row_pixels: u32,
    pub parts: Vec<DecodedPart>,
}

/// Jobs that share a kernel and its bindings.
pub(crate) struct AssemblyDispatch {
    pub kernel: AssemblyKernel,
    pub output: BoundOutput,
    pub workgroups: u32,
    /// Its workgroups write this many bytes.
    pub bytes: u64,
    /// The `outputs_at` of these jobs count from the start of `records`.
    pub jobs: Vec<AssemblyJob>,
    records: Vec<u32>,
}

/// Dispatches that write different bytes, and so may run in any order.
pub(crate) struct AssemblyPlan {
    limits: DeviceLimits,
    pub dispatches: Vec<AssemblyDispatch>,
}

impl AssemblyPlan {
    pub fn new(limits: DeviceLimits) -> Self {
        Self { limits, dispatches: Vec::new() }
    }

    /// Adds the jobs that write some whole rows of a slot in a buffer.
    pub(super) fn add(
        &mut self,
        assembly: &Assembly,
        shown: &Rows,
        slot: GpuSlot,
        status_at: usize,
    ) -> Result<()> {
        let SlotStart::Buffer(buffer, slot_at) = slot.start else {
            unreachable!("textures get a copy")
        };
        let (shape, limits) = (slot.shape, self.limits);
        let (planes, line_bytes) = (shape.pixel.planes() as u64, shape.row_bytes());
        let interleaved = assembly.outputs.len() as u64 / planes;
        // A line that does not start on a word may reach into one more.
        let is_aligned = (slot_at | shape.row_stride | shape.plane_stride).is_multiple_of(4);
        let line_words = (line_bytes + if is_aligned { 0 } else { 3 }).div_ceil(4);
        let line_segments = line_words.div_ceil(SEGMENT_WORDS.into());
        let most_segments = u64::from(limits.most_workgroups() * WORKGROUP_SEGMENTS);
        if line_bytes > limits.room() || line_segments > most_segments {
            return Err(limits.row_too_large());
        }
        let record_bytes = 4 * record_words(assembly.conversion.from) as u64;
        let planes_in_plan =
            limits.binding_bytes.saturating_sub(plan_bytes(1, 0)) / (record_bytes * interleaved);
        if planes_in_plan == 0 {
            return Err(Error::too_large("the layout's bands exceed what the GPU binds"));
        }
        let most_lines = (limits.pass_bytes / line_bytes).clamp(1, most_segments / line_segments);
        let most_rows = most_lines.min((limits.room() - line_bytes) / shape.row_stride + 1);

        for row in shown.rows.clone().step_by(most_rows as usize) {
            let rows = most_rows.min((shown.rows.end - row).into());
            let extent = (rows - 1) * shape.row_stride + line_bytes;
            let most_planes = (most_lines / rows)
                .min((limits.room() - extent) / shape.plane_stride + 1)
                .min(planes_in_plan);
            for plane in (0..planes).step_by(most_planes as usize) {
                let count = most_planes.min(planes - plane);
                let start =
                    slot_at + plane * shape.plane_stride + u64::from(row) * shape.row_stride;
                // A stride that the job uses is smaller than a binding, so it fits 32 bits.
                let job = AssemblyJob {
                    status_at: status_at as u32,
                    row_stride: shape.row_stride as u32,
                    plane_stride: shape.plane_stride as u32,
                    line_bytes: line_bytes as u32,
                    rows: rows as u32,
                    lines: (rows * count) as u32,
                    line_segments: line_segments as u32,
                    interleaved: interleaved as u32,
                    left: shown.columns.start,
                    columns: shown.columns.len() as u32,
                    flip: shown.flip.into(),
                    row_pixels: shown.row_pixels,
                    ..AssemblyJob::default()
                };
                let outputs = (plane * interleaved..(plane + count) * interleaved)
                    .map(|output| output as usize);
                let outputs = outputs
                    .map(|output| if slot.is_bgr && output % 2 == 0 { 2 - output } else { output });
                let records = records(assembly, outputs, shown, row - shown.rows.start);
                let bytes = start..start + (count - 1) * shape.plane_stride + extent;
                let interleaved = if job.interleaved <= 4 { job.interleaved } else { 0 };
                let kernel = AssemblyKernel { conversion: assembly.conversion, interleaved };
                self.add_job(kernel, job, records, BufferRange::around(buffer, bytes), start);
            }
        }
        Ok(())
    }

    /// Adds a job whose first line starts at byte `start` of its `output`'s buffer.
    fn add_job(
        &mut self,
        kernel: AssemblyKernel,
        mut job: AssemblyJob,
        records: Vec<u32>,
        output: BufferRange,
        start: u64,
    ) {
        let (limits, output) = (self.limits, BoundOutput::Buffer(output));
        let bytes = u64::from(job.lines) * u64::from(job.line_bytes);
        let joined = self.dispatches.iter().enumerate().rev().find_map(|(number, dispatch)| {
            let has_room = dispatch.kernel == kernel
                && dispatch.workgroups + job.workgroups() <= limits.most_workgroups()
                && dispatch.bytes + bytes <= limits.pass_bytes
                && plan_bytes(dispatch.jobs.len() + 1, dispatch.records.len() + records.len())
                    <= limits.binding_bytes;
            Some((
                number,
                dispatch.output.joined(&output, limits.binding_bytes).filter(|_| has_room)?,
            ))
        });
        let dispatch = match joined {
            Some((number, output)) => {
                self.dispatches[number].output = output;
                &mut self.dispatches[number]
            }
            None => self.dispatches.push_mut(AssemblyDispatch {
                kernel,
                output,
                workgroups: 0,
                bytes: 0,
                jobs: Vec::new(),
                records: Vec::new(),
            }),
        };
        if let BoundOutput::Buffer(range) = &dispatch.output {
            job.output_at = (start - range.bytes.start) as u32;
        }
        job.first_workgroup = dispatch.workgroups;
        job.outputs_at = dispatch.records.len() as u32;
        dispatch.workgroups += job.workgroups();
        dispatch.bytes += bytes;
        dispatch.jobs.push(job);
        dispatch.records.extend(records);
    }
}

fn record_words(from: Element) -> usize {
    DIGITS_AT as usize + 2 * from.digits()
}

fn plan_bytes(jobs: usize, record_words: usize) -> u64 {
    4 * (u64::from(JOBS_AT) + jobs as u64 * u64::from(JOB_WORDS) + record_words as u64)
}

/// Gives the records of some outputs, for a job that starts `skipped` rows into those that are `shown`.
fn records(
    assembly: &Assembly,
    outputs: impl Iterator<Item = usize>,
    shown: &Rows,
    skipped: u32,
) -> Vec<u32> {
    let mut words = Vec::new();
    for output in outputs.map(|number| &assembly.outputs[number]) {
        words.extend(
            [output.pad, output.opaque]
                .into_iter()
                .flat_map(|bits| [bits as u32, (bits >> 32) as u32]),
        );
        words.extend([output.mean, output.deviation].map(f32::to_bits));
        for digit in 0..assembly.conversion.from.digits() {
            let place = output.source.and_then(|source| {
                let DecodedPart { at, pixel } = shown.parts.get(source.first_part + digit)?;
                let (step, within) =
                    (pixel.bytes_per_pixel() as u32, source.channel * pixel.bytes_per_sample());
                Some([at + skipped * shown.row_pixels * step + within as u32, step])
            });
            // The shader takes a pixel of no bytes to mean that there is no source.
            words.extend(place.unwrap_or_default());
        }
    }
    words
}

impl AssemblyDispatch {
    /// Gives the words that the shader binds as `plan`.
    pub fn words(&self, token: u32) -> Vec<u32> {
        let records_at = JOBS_AT + self.jobs.len() as u32 * JOB_WORDS;
        let mut words = vec![self.jobs.len() as u32, token];
        for job in &self.jobs {
            let job = AssemblyJob { outputs_at: records_at + job.outputs_at, ..*job };
            words.extend_from_slice(bytemuck::cast_slice(&[job]));
        }
        words.extend_from_slice(&self.records);
        words
    }
}
