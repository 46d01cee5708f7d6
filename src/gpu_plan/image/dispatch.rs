//! Cuts slots into jobs that fit a device's limits, and gathers the jobs into few dispatches.

use super::job::{DecodeJob, JOB_WORDS, JOBS_AT};
use super::kernel::{DecodeKernel, Store};
use super::upload::UploadedImage;
use crate::error::{Error, Result};
use crate::gpu_plan::device::{BufferId, BufferRange, DeviceLimits, StorageTexture};
use crate::layout::{Area, Shape, Tables, VisibleArea};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// Where a slot starts.
#[derive(Clone, Copy)]
pub(crate) enum SlotStart {
    /// It starts at this byte of a buffer.
    Buffer(BufferId, u64),
    /// It starts at this column, row and layer of the target's texture. A plan writes at most one texture.
    Texture(StorageTexture, [u32; 3]),
}

/// A slot on the GPU.
#[derive(Clone, Copy)]
pub(crate) struct GpuSlot<'a> {
    pub shape: &'a Shape,
    pub is_bgr: bool,
    pub start: SlotStart,
}

impl GpuSlot<'_> {
    /// Gives the slot that has this shape, and that starts at this column and row of this one.
    pub fn within<'a>(&self, shape: &'a Shape, x: u32, y: u32) -> GpuSlot<'a> {
        let start = match self.start {
            SlotStart::Buffer(buffer, at) => SlotStart::Buffer(
                buffer,
                at + u64::from(y) * shape.row_stride + shape.bytes_of(&(0..x)).end,
            ),
            SlotStart::Texture(texture, [left, top, layer]) => {
                SlotStart::Texture(texture, [left + x, top + y, layer])
            }
        };
        GpuSlot { shape, is_bgr: self.is_bgr, start }
    }

    fn padding_kernel(&self) -> DecodeKernel {
        let store = match self.start {
            SlotStart::Buffer(..) => Store::Words,
            SlotStart::Texture(texture, _) => Store::Texels(texture),
        };
        DecodeKernel::for_padding(self.shape.pixel, self.is_bgr, store)
    }
}

/// What a dispatch writes to.
#[derive(Clone)]
pub(crate) enum BoundOutput {
    Buffer(BufferRange),
    Texture,
}

/// Jobs that share a kernel and its bindings.
pub(crate) struct ImageDispatch {
    pub kernel: DecodeKernel,
    /// A dispatch that writes padding reads no coded bytes.
    pub coded: Option<BufferId>,
    pub output: BoundOutput,
    pub workgroups: u32,
    /// Its workgroups decode this many bytes, whether they are shown or not.
    pub bytes: u64,
    /// The `tables_at` and `constants_at` of these jobs count from the start of `tables`.
    pub jobs: Vec<DecodeJob>,
    tables: Vec<u32>,
    /// This maps the address of a table in host memory to its place in `tables`. Holding the `Arc` keeps
    /// another table from taking that address.
    known_tables: HashMap<usize, (Arc<[u32]>, u32)>,
}

/// Dispatches that write different bytes, and so may run in any order.
pub(crate) struct ImagePlan {
    limits: DeviceLimits,
    pub dispatches: Vec<ImageDispatch>,
}

/// Pixels that one kernel writes to one slot.
#[derive(Clone, Copy)]
struct Content<'a> {
    kernel: DecodeKernel,
    coded: Option<BufferId>,
    tables: Option<&'a Tables>,
    constants: Option<&'a Arc<[u32]>>,
    slot: GpuSlot<'a>,
}

impl Content<'_> {
    /// Gives the most bytes that one of its jobs adds to a plan.
    fn plan_bytes(&self) -> u64 {
        let lookups = [self.tables.map(|tables| &tables.words), self.constants];
        plan_bytes(1, lookups.into_iter().flatten().map(|words| words.len()).sum())
    }
}

impl ImagePlan {
    pub fn new(limits: DeviceLimits) -> Self {
        Self { limits, dispatches: Vec::new() }
    }

    /// Adds the jobs that write the visible area of an image, converted by a layout's tables. `band_buffers` names the
    /// buffer of each of the image's bands. If it fails, nothing was added.
    pub fn add_image(
        &mut self,
        image: &UploadedImage,
        band_buffers: &[BufferId],
        visible: &VisibleArea,
        tables: Option<&Tables>,
        slot: GpuSlot,
        status_at: usize,
    ) -> Result<()> {
        let (header, shape) = (&image.header, slot.shape);
        let tables = Tables::for_shader(tables, header.pixel_type, &image.values, shape.pixel);
        let kernel = slot.padding_kernel().for_image(image, tables.is_some(), visible.flip);
        let constants = image.shader_constants.as_ref().map(|constants| &constants.words);
        let content = Content { kernel, coded: None, tables: tables.as_ref(), constants, slot };
        if content.plan_bytes() > self.limits.binding_bytes {
            return Err(Error::too_large("the layout's tables exceed what the GPU binds"));
        }
        self.check_row(slot)?;
        let shown = visible.destination();
        for (band, &buffer) in image.bands.iter().zip(band_buffers) {
            let [start, end] = [band.window.rows.start, band.window.rows.end].map(|patch_row| {
                let row = patch_row as u32 * header.patch_height;
                row.clamp(visible.source.rows.start, visible.source.rows.end)
                    - visible.source.rows.start
            });
            let area = Area { rows: visible.top + start..visible.top + end, ..shown.clone() };
            self.add_area(Content { coded: Some(buffer), ..content }, area, |area| {
                DecodeJob::decoding(
                    image,
                    band,
                    &visible.in_rows(area.rows.clone()),
                    status_at as u32,
                )
            });
        }
        Ok(())
    }

    /// Adds the jobs that pad a slot around the area that is shown. If it fails, nothing was added.
    pub fn add_padding(&mut self, shown: &Area, slot: GpuSlot, status_at: usize) -> Result<()> {
        self.check_row(slot)?;
        let (shape, padding) = (slot.shape, slot.padding_kernel());
        for area in shape.around(shown).into_iter().filter(|area| !area.is_empty()) {
            let tables = Tables::new(shape.pad.len(), 1, |channel, _| shape.pad[channel]);
            let content = Content {
                kernel: padding,
                coded: None,
                tables: Some(&tables),
                constants: None,
                slot,
            };
            self.add_area(content, area, |area| DecodeJob::filling(area, status_at as u32));
        }
        Ok(())
    }

    fn check_row(&self, slot: GpuSlot) -> Result<()> {
        if matches!(slot.start, SlotStart::Buffer(..))
            && slot.shape.row_bytes() > self.limits.room()
        {
            return Err(self.limits.row_too_large());
        }
        Ok(())
    }

    /// Cuts an area by rows, and by planes if they lie too far apart for one binding.
    fn add_area(&mut self, content: Content, mut area: Area, job_for: impl Fn(&Area) -> DecodeJob) {
        let shape = content.slot.shape;
        let planes = shape.pixel.planes();
        let in_row = shape.bytes_of(&area.columns);
        let (planes_at_once, most_rows) = match content.slot.start {
            SlotStart::Texture(..) => (1, u64::MAX),
            SlotStart::Buffer(..) => {
                let spare = self.limits.room() - (in_row.end - in_row.start);
                let to_last_plane = (planes as u64 - 1) * shape.plane_stride;
                let height = (area.rows.len() as u64).saturating_mul(shape.row_stride);
                if to_last_plane.saturating_add(height.min(spare / 4)) <= spare {
                    (planes, (spare - to_last_plane) / shape.row_stride + 1)
                } else {
                    (1, spare / shape.row_stride + 1)
                }
            }
        };
        while !area.is_empty() {
            let remaining = job_for(&area);
            let in_time =
                (self.limits.pass_bytes / content.kernel.workgroup_bytes(&remaining)) as u32;
            let in_grid = remaining.patch_rows_for(self.limits.most_workgroups().min(in_time))
                * remaining.patch_height;
            let mut rows = most_rows.min((in_grid - remaining.skip_top).into()) as u32;
            if rows < remaining.rows && rows >= remaining.patch_height {
                // A job that ends with a whole row of patches spares the next one from decoding that row
                // again.
                rows -= (remaining.skip_top + rows) % remaining.patch_height;
            }
            let end = area.rows.start + rows.min(remaining.rows);
            let part = Area { rows: area.rows.start..end, ..area.clone() };
            for plane in (0..planes).step_by(planes_at_once) {
                self.add_job(content, job_for(&part), &part, plane..plane + planes_at_once);
            }
            area.rows.start = end;
        }
    }

    fn add_job(&mut self, content: Content, mut job: DecodeJob, area: &Area, planes: Range<usize>) {
        let Content { mut kernel, coded, slot, .. } = content;
        let shape = slot.shape;
        let (output, start) = match slot.start {
            SlotStart::Texture(_, [x, y, layer]) => {
                job.texel_x = x + area.columns.start;
                job.texel_y = y + area.rows.start;
                job.layer = layer;
                (BoundOutput::Texture, 0)
            }
            SlotStart::Buffer(buffer, slot_at) => {
                let in_row = shape.bytes_of(&area.columns);
                let row_at = |plane: usize, row: u32| {
                    slot_at + plane as u64 * shape.plane_stride + u64::from(row) * shape.row_stride
                };
                let start = row_at(planes.start, area.rows.start) + in_row.start;
                let end = row_at(planes.end - 1, area.rows.end - 1) + in_row.end;
                // A stride that the job uses is smaller than a binding, so it fits 32 bits.
                job.row_stride = shape.row_stride as u32;
                job.plane_stride = if planes.len() > 1 { shape.plane_stride as u32 } else { 0 };
                job.planes = (1 << planes.end) - (1 << planes.start);
                let skipped = job.skip_left * shape.pixel.step() as u32;
                let strides = u64::from(job.row_stride | job.plane_stride | skipped);
                let steps = start | (in_row.end - in_row.start) | strides;
                kernel.store = if steps.is_multiple_of(16) { Store::Vectors } else { Store::Words };
                (BoundOutput::Buffer(BufferRange::around(buffer, start..end)), start)
            }
        };
        let dispatch = ImageDispatch {
            kernel,
            coded,
            output,
            workgroups: 0,
            bytes: 0,
            jobs: Vec::new(),
            tables: Vec::new(),
            known_tables: HashMap::new(),
        };
        let bytes = u64::from(job.workgroups()) * kernel.workgroup_bytes(&job);
        let dispatch = self.join_or_add(dispatch, job.workgroups(), bytes, content.plan_bytes());
        if let BoundOutput::Buffer(range) = &dispatch.output {
            job.output_at = (start - range.bytes.start) as u32;
        }
        dispatch.bytes += bytes;
        dispatch.push(job, content);
    }

    /// Finds the latest dispatch that has room for a job of this size, and that can be adapted to run it. If there
    /// is none, it adds the empty dispatch `new`.
    fn join_or_add(
        &mut self,
        new: ImageDispatch,
        workgroups: u32,
        bytes: u64,
        plan_bytes: u64,
    ) -> &mut ImageDispatch {
        let DeviceLimits { binding_bytes, pass_bytes, .. } = self.limits;
        for number in (0..self.dispatches.len()).rev() {
            let dispatch = &mut self.dispatches[number];
            if dispatch.coded == new.coded
                && dispatch.workgroups + workgroups <= self.limits.most_workgroups()
                && dispatch.bytes + bytes <= pass_bytes
                && dispatch.plan_bytes() + plan_bytes <= binding_bytes
                && let Some(kernel) = dispatch.kernel.joined(new.kernel)
                && let Some(output) = dispatch.output.joined(&new.output, binding_bytes)
            {
                dispatch.kernel = kernel;
                dispatch.output = output;
                return &mut self.dispatches[number];
            }
        }
        self.dispatches.push_mut(new)
    }
}

impl BoundOutput {
    /// Gives this output, grown at its end to cover the other, if one binding can hold both.
    pub(super) fn joined(&self, other: &Self, binding_bytes: u64) -> Option<Self> {
        match (self, other) {
            (Self::Buffer(own), Self::Buffer(more))
                if own.buffer == more.buffer
                    && more.bytes.start >= own.bytes.start
                    && more.bytes.end - own.bytes.start <= binding_bytes =>
            {
                let bytes = own.bytes.start..own.bytes.end.max(more.bytes.end);
                Some(Self::Buffer(BufferRange { buffer: own.buffer, bytes }))
            }
            (Self::Texture, Self::Texture) => Some(Self::Texture),
            _ => None,
        }
    }
}

fn plan_bytes(jobs: usize, table_words: usize) -> u64 {
    4 * (u64::from(JOBS_AT) + jobs as u64 * u64::from(JOB_WORDS) + table_words as u64)
}

impl ImageDispatch {
    /// Gives the place of some words in `tables`, and adds them if they are new.
    fn place_of(&mut self, words: &Arc<[u32]>) -> u32 {
        let (_, at) = self.known_tables.entry(words.as_ptr().addr()).or_insert_with(|| {
            self.tables.extend_from_slice(words);
            (words.clone(), (self.tables.len() - words.len()) as u32)
        });
        *at
    }

    fn push(&mut self, mut job: DecodeJob, content: Content) {
        if let Some(Tables { words, entries, stride }) = content.tables {
            (job.tables_at, job.table_stride) = (self.place_of(words), *stride as u32);
            job.last_entry = *entries as u32 - 1;
        }
        job.constants_at = content.constants.map_or(0, |words| self.place_of(words));
        job.first_workgroup = self.workgroups;
        self.workgroups += job.workgroups();
        self.jobs.push(job);
    }

    fn plan_bytes(&self) -> u64 {
        plan_bytes(self.jobs.len(), self.tables.len())
    }

    /// Gives the words that the shader binds as `plan`.
    pub fn words(&self, token: u32) -> Vec<u32> {
        let tables_at = JOBS_AT + self.jobs.len() as u32 * JOB_WORDS;
        let mut words = vec![self.jobs.len() as u32, token];
        for job in &self.jobs {
            let job = DecodeJob {
                tables_at: tables_at + job.tables_at,
                constants_at: tables_at + job.constants_at,
                ..*job
            };
            words.extend_from_slice(bytemuck::cast_slice(&[job]));
        }
        words.extend_from_slice(&self.tables);
        words
    }
}
