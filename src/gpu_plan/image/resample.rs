//! Plans the kernels that resize, mirror and turn decoded regions into their slots.
//!
//! A region is decoded to the *region buffer*. If it is blended, one kernel filters its columns into the *row
//! buffer*, and another filters those rows into the slot. Otherwise the second kernel reads the region itself.

use super::dispatch::BoundOutput;
use super::job::{JOBS_AT, TOKEN_AT};
use super::numbers;
use crate::codec::wgsl::{Library, shared_struct};
use crate::error::{Error, Result};
use crate::gpu_plan::device::{ALIGNMENT, Binding, BufferId, BufferRange, DeviceLimits};
use crate::image::Element;
use crate::layout::{Conversion, Filter, Resampling, Shape, Taps, WEIGHT_BITS};

const WORKGROUP_LANES: u32 = 256;
const WORKGROUP_WORDS: u32 = 1024;
const JOB_WORDS: u32 = size_of::<ResampleJob>() as u32 / 4;
/// This bounds the region buffer and the row buffer, in bytes, unless a single region needs more.
const LARGEST_SCRATCH: u64 = 256 << 20;

shared_struct! {
    /// Names a packed array of numbers to write: a slot, or the filtered rows of a region.
    struct ResampleJob {
        /// This is the first of the dispatch's workgroups that works on the job.
        first_workgroup,
        /// This is the image's number in the batch, which selects its two words of `status`.
        status_at,
        /// The numbers take `output_bytes` from this byte of the output.
        output_at,
        output_bytes,
        /// They are `height` rows of `width` pixels, in one plane for each channel if `planar` is 1.
        width,
        height,
        channels,
        planar,
        transposes,
        /// The input's rows start at this byte, and lie `input_stride` bytes apart.
        input_at,
        input_stride,
        /// Each axis has `count` entries of taps, which take `stride` words each, from this word of `plan`.
        across_at,
        across_stride,
        across_count,
        down_at,
        down_stride,
        down_count,
        /// From this word of `plan`, each channel has two words of padding, a mean and a deviation.
        outputs_at,
        /// The table of converted samples starts at this word of `plan`, if there is one.
        table_at,
    }
}

impl ResampleJob {
    pub fn workgroups(&self) -> u32 {
        // Numbers that do not start on a word may reach into one more.
        (self.output_bytes + 3).div_ceil(4 * WORKGROUP_WORDS)
    }
}

/// One variant of the shader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ResampleKernel {
    pub conversion: Conversion,
    pub filter: Filter,
    /// Whether it filters down the columns. It then writes the row buffer, and converts nothing.
    pub is_down: bool,
}

impl ResampleKernel {
    pub fn bindings(self) -> Vec<Binding> {
        numbers::BINDINGS.into()
    }

    pub fn library(self) -> (Library, &'static [&'static str]) {
        let mut library = numbers::library(self.conversion);
        let is_blended_input = self.filter != Filter::Nearest && !self.is_down;
        let from = self.conversion.from;
        let input = if is_blended_input { between_passes(from) } else { from };
        for (name, value) in [
            ("INPUT_BITS", input.bits()),
            ("WEIGHT_BITS", WEIGHT_BITS),
            ("WORKGROUP_LANES", WORKGROUP_LANES),
            ("WORKGROUP_WORDS", WORKGROUP_WORDS),
            ("TOKEN_AT", TOKEN_AT),
            ("JOB_WORDS", JOB_WORDS),
        ] {
            library.number(name, value);
        }
        library.flag("IS_DOWN", self.is_down);
        library.flag("BLENDS", self.filter != Filter::Nearest);
        library.flag("HAS_TABLE", self.conversion.has_table());
        library.structure::<ResampleJob>();
        library.loader::<ResampleJob>("load_job", "plan.wgsl", "plan");
        library.define("kernel", include_str!("../../shaders/resample.wgsl"));
        (library, &["kernel"])
    }
}

/// Gives the type of the row buffer's samples.
fn between_passes(from: Element) -> Element {
    if from.is_float() { Element::F32 } else { Element::U16 }
}

fn filtered_row_bytes(recipe: &Resampling) -> u64 {
    let samples = u64::from(recipe.scratch.size().0) * recipe.outputs.len() as u64;
    samples * between_passes(recipe.conversion.from).bytes() as u64
}

/// Where a view's region and its filtered rows lie, in bytes. A *round* fills both buffers once and empties them again.
#[derive(Clone, Copy, Default)]
pub(crate) struct ScratchPlace {
    pub round: usize,
    pub region_at: u64,
    rows_at: u64,
}

/// Shares the region buffer and the row buffer out among the views of a batch.
pub(crate) struct ScratchPlaces {
    limits: DeviceLimits,
    next: ScratchPlace,
    /// These are the bytes that the region buffer and the row buffer need.
    pub sizes: [u64; 2],
}

impl ScratchPlaces {
    pub fn new(limits: DeviceLimits) -> Self {
        Self { limits, next: ScratchPlace::default(), sizes: [ALIGNMENT; 2] }
    }

    /// Finds room for a view that goes to a slot of this shape. It fails unless the device can resample the view.
    pub fn place(&mut self, recipe: &Resampling, slot: &Shape) -> Result<ScratchPlace> {
        let rows = if recipe.filter == Filter::Nearest { 0 } else { recipe.taps[1].count() as u64 };
        let [region, rows] =
            [recipe.scratch.shape()?.image_stride, rows * filtered_row_bytes(recipe)]
                .map(|bytes| bytes.next_multiple_of(ALIGNMENT));
        let room = self.limits.room();
        let most_written =
            room.min(u64::from(self.limits.most_workgroups() - 1) * 4 * u64::from(WORKGROUP_WORDS));
        let words = recipe.taps.iter().map(|taps| taps.words.len()).sum::<usize>()
            + 260 * recipe.outputs.len();
        if region.max(plan_bytes(1, words)) > room || rows.max(slot.image_stride) > most_written {
            let (width, height) = recipe.scratch.size();
            return Err(Error::gpu(format!(
                "resampling {width}x{height} pixels to {}x{} needs more than the {most_written} bytes that \
                     the GPU handles at once; take a smaller region, or load on the CPU",
                slot.width, slot.height
            )));
        }
        let ScratchPlace { round, region_at, rows_at } = self.next;
        let is_full = (region_at + region).max(rows_at + rows) > room.min(LARGEST_SCRATCH);
        let place = if is_full {
            ScratchPlace { round: round + 1, region_at: 0, rows_at: 0 }
        } else {
            self.next
        };
        self.next = ScratchPlace {
            region_at: place.region_at + region,
            rows_at: place.rows_at + rows,
            ..place
        };
        self.sizes = [self.sizes[0].max(self.next.region_at), self.sizes[1].max(self.next.rows_at)];
        Ok(place)
    }
}

/// Jobs that share a kernel and its bindings.
pub(crate) struct ResampleDispatch {
    pub kernel: ResampleKernel,
    pub input: BufferId,
    pub output: BoundOutput,
    pub workgroups: u32,
    /// Its workgroups read and write this many bytes.
    pub bytes: u64,
    /// The places of these jobs' tables count from the start of `tables`.
    pub jobs: Vec<ResampleJob>,
    tables: Vec<u32>,
}

/// The dispatches of one round.
pub(crate) struct ResamplePlan {
    limits: DeviceLimits,
    regions: BufferId,
    rows: BufferId,
    dispatches: Vec<ResampleDispatch>,
}

impl ResamplePlan {
    pub fn new(limits: DeviceLimits, regions: BufferId, rows: BufferId) -> Self {
        Self { limits, regions, rows, dispatches: Vec::new() }
    }

    /// Adds the jobs that write a packed slot, which starts at this byte of a buffer.
    pub fn add(
        &mut self,
        recipe: &Resampling,
        place: ScratchPlace,
        (shape, buffer, slot_at): (&Shape, BufferId, u64),
        status_at: usize,
    ) -> Result<()> {
        let (region, [across, down]) = (recipe.scratch.shape()?, &recipe.taps);
        let Resampling { conversion, filter, .. } = *recipe;
        let mut job = ResampleJob {
            status_at: status_at as u32,
            channels: recipe.outputs.len() as u32,
            input_at: place.region_at as u32,
            input_stride: region.row_stride as u32,
            ..ResampleJob::default()
        };
        let mut tables = Vec::new();
        [job.down_at, job.down_stride, job.down_count] = append_taps(down, &mut tables);
        let mut input = self.regions;
        if filter != Filter::Nearest {
            let row_bytes = filtered_row_bytes(recipe) as u32;
            let (from, height) = (conversion.from, down.count() as u32);
            let conversion =
                Conversion { from, to: between_passes(from), scale: 1, normalizes: false };
            let kernel = ResampleKernel { conversion, filter, is_down: true };
            let job_down = ResampleJob {
                output_bytes: height * row_bytes,
                width: region.width,
                height,
                ..job
            };
            self.add_job(
                kernel,
                job_down,
                &tables,
                (input, region.image_stride),
                (self.rows, place.rows_at),
            );
            (input, job.input_at, job.input_stride) = (self.rows, place.rows_at as u32, row_bytes);
        }

        [job.across_at, job.across_stride, job.across_count] = append_taps(across, &mut tables);
        job.outputs_at = tables.len() as u32;
        for output in &recipe.outputs {
            tables.extend([output.pad as u32, (output.pad >> 32) as u32]);
            tables.extend([output.mean, output.deviation].map(f32::to_bits));
        }
        job.table_at = tables.len() as u32;
        tables.extend(&recipe.table);
        let job = ResampleJob {
            output_bytes: shape.image_stride as u32,
            width: shape.width,
            height: shape.height,
            planar: shape.pixel.planar.into(),
            transposes: recipe.transposes.into(),
            ..job
        };
        let kernel = ResampleKernel { conversion, filter, is_down: false };
        let read = u64::from(job.input_stride) * down.count() as u64;
        self.add_job(kernel, job, &tables, (input, read), (buffer, slot_at));
        Ok(())
    }

    /// Adds a job that reads this many bytes of a buffer, and that writes from this byte of another.
    fn add_job(
        &mut self,
        kernel: ResampleKernel,
        mut job: ResampleJob,
        tables: &[u32],
        (input, read): (BufferId, u64),
        (buffer, start): (BufferId, u64),
    ) {
        let (limits, written) = (self.limits, u64::from(job.output_bytes));
        let mut output = BoundOutput::Buffer(BufferRange::around(buffer, start..start + written));
        let last = self.dispatches.iter().rposition(|dispatch| dispatch.kernel == kernel);
        let joined = last.and_then(|number| {
            let last = &self.dispatches[number];
            let has_room = last.workgroups + job.workgroups() <= limits.most_workgroups()
                && last.bytes + read + written <= limits.pass_bytes
                && plan_bytes(last.jobs.len() + 1, last.tables.len() + tables.len())
                    <= limits.binding_bytes;
            output = last.output.joined(&output, limits.binding_bytes).filter(|_| has_room)?;
            Some(number)
        });
        let dispatch = match joined {
            Some(number) => &mut self.dispatches[number],
            None => self.dispatches.push_mut(ResampleDispatch {
                kernel,
                input,
                output: output.clone(),
                workgroups: 0,
                bytes: 0,
                jobs: Vec::new(),
                tables: Vec::new(),
            }),
        };
        if let BoundOutput::Buffer(range) = &output {
            job.output_at = (start - range.bytes.start) as u32;
        }
        job.first_workgroup = dispatch.workgroups;
        dispatch.output = output;
        dispatch.workgroups += job.workgroups();
        dispatch.bytes += read + written;
        dispatch.jobs.push(job.with_tables_moved(dispatch.tables.len() as u32));
        dispatch.tables.extend(tables);
    }

    /// Gives the dispatches in the order in which they must run.
    pub fn finish(mut self) -> Vec<ResampleDispatch> {
        self.dispatches.sort_by_key(|dispatch| !dispatch.kernel.is_down);
        self.dispatches
    }
}

/// Appends taps to a job's tables, and gives their first word, their stride and their count.
fn append_taps(taps: &Taps, tables: &mut Vec<u32>) -> [u32; 3] {
    let place = [tables.len(), taps.stride, taps.count()].map(|number| number as u32);
    tables.extend(&taps.words);
    place
}

fn plan_bytes(jobs: usize, table_words: usize) -> u64 {
    4 * (u64::from(JOBS_AT) + jobs as u64 * u64::from(JOB_WORDS) + table_words as u64)
}

impl ResampleJob {
    fn with_tables_moved(mut self, words: u32) -> Self {
        for at in [&mut self.across_at, &mut self.down_at, &mut self.outputs_at, &mut self.table_at]
        {
            *at += words;
        }
        self
    }
}

impl ResampleDispatch {
    /// Gives the words that the shader binds as `plan`.
    pub fn words(&self, token: u32) -> Vec<u32> {
        let tables_at = JOBS_AT + self.jobs.len() as u32 * JOB_WORDS;
        let mut words = vec![self.jobs.len() as u32, token];
        for job in &self.jobs {
            words.extend_from_slice(bytemuck::cast_slice(&[job.with_tables_moved(tables_at)]));
        }
        words.extend_from_slice(&self.tables);
        words
    }
}
