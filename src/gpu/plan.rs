//! Cuts slots into jobs that fit a device's limits, and gathers the jobs into few dispatches.
//! No GPU work happens here.

use super::job::{JOB_WORDS, JOBS_AT, Job};
use super::kernel::{Kernel, Store};
use super::submit::Link;
use super::texel::Texels;
use super::upload::Uploaded;
use super::wgpu;
use crate::error::{Error, Result};
use crate::layout::{Area, Cut, Shape, Tables};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// Bindings start at multiples of this on every device.
pub(super) const ALIGNMENT: u64 = 256;
const MOST_WORKGROUPS: u32 = 1 << 16;

/// Where a slot starts.
#[derive(Clone, Copy)]
pub(super) enum Output<'a> {
    Buffer(&'a wgpu::Buffer, u64),
    Texture(&'a wgpu::TextureView, Texels, wgpu::Origin3d),
}

/// A slot on the GPU.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub shape: &'a Shape,
    pub is_bgr: bool,
    pub output: Output<'a>,
}

/// What a dispatch writes to.
#[derive(Clone)]
pub(super) enum Bound {
    Buffer(wgpu::Buffer, Range<u64>),
    Texture(wgpu::TextureView),
}

pub(super) struct Dispatch {
    pub kernel: Kernel,
    /// Nothing for padding.
    pub coded: Option<wgpu::Buffer>,
    pub output: Bound,
    pub workgroups: u32,
    /// What its workgroups decode, shown or not.
    pub bytes: u64,
    /// Their `tables_at` count from the start of `tables`.
    pub jobs: Vec<Job>,
    tables: Vec<u32>,
    /// Where tables lie, by their address. Holding them keeps the address theirs.
    known_tables: HashMap<usize, (Arc<[u32]>, u32)>,
}

/// Dispatches that write different bytes, and may run in any order.
pub(super) struct Plan<'a> {
    link: &'a Link,
    binding: u64,
    most_workgroups: u32,
    pub dispatches: Vec<Dispatch>,
}

/// Pixels that one kernel writes to one slot.
#[derive(Clone, Copy)]
struct Content<'a> {
    kernel: Kernel,
    coded: Option<&'a wgpu::Buffer>,
    tables: Option<&'a Tables>,
    place: Place<'a>,
}

impl<'a> Plan<'a> {
    pub fn new(link: &'a Link) -> Self {
        let side = link.limits.max_compute_workgroups_per_dimension;
        let most_workgroups = side.saturating_mul(side).min(MOST_WORKGROUPS);
        Self { link, binding: link.binding_limit(), most_workgroups, dispatches: Vec::new() }
    }

    /// Adds a slot: a cut of an image, through a layout's tables, and the padding around it.
    /// If it fails, nothing was added.
    pub fn add(
        &mut self,
        image: &Uploaded,
        cut: &Cut,
        tables: Option<&Tables>,
        place: Place,
        status_at: usize,
    ) -> Result<()> {
        let (header, shape) = (&image.header, place.shape);
        let tables = Tables::for_shader(tables, header.pixel_type, &image.values, shape.pixel);
        if plan_bytes(1, tables.as_ref().map_or(0, |tables| tables.words.len())) > self.binding {
            return Err(Error::too_large("the layout's tables exceed what the GPU binds"));
        }
        if matches!(place.output, Output::Buffer(..)) && shape.row_bytes() > self.room() {
            return Err(self.link.row_too_large());
        }
        let padding = Kernel::for_padding(place);
        let kernel = padding.for_image(header, tables.is_some(), cut.flip);
        let shown = cut.destination();
        for band in &image.bands {
            let [start, end] = [band.window.rows.start, band.window.rows.end].map(|patch_row| {
                let row = patch_row as u32 * header.patch_height;
                row.clamp(cut.source.rows.start, cut.source.rows.end) - cut.source.rows.start
            });
            let area = Area { rows: cut.top + start..cut.top + end, ..shown.clone() };
            let content =
                Content { kernel, coded: Some(&band.buffer), tables: tables.as_ref(), place };
            self.add_area(content, area, |area| {
                Job::decoding(image, band, &cut.in_rows(area.rows.clone()), status_at as u32)
            });
        }
        for area in shape.around(&shown).into_iter().filter(|area| !area.is_empty()) {
            let tables = Tables::new(shape.pad.len(), 1, |channel, _| shape.pad[channel]);
            let content = Content { kernel: padding, coded: None, tables: Some(&tables), place };
            self.add_area(content, area, |area| Job::filling(area, status_at as u32));
        }
        Ok(())
    }

    /// The bytes that a job may span: its binding starts up to ALIGNMENT before it, and ends on a word.
    fn room(&self) -> u64 {
        self.binding.saturating_sub(ALIGNMENT + 4)
    }

    /// Cuts an area by rows, and by planes if they lie too far apart for one binding.
    fn add_area(&mut self, content: Content, mut area: Area, job_for: impl Fn(&Area) -> Job) {
        let Place { shape, output, .. } = content.place;
        let (planes, in_row) = (shape.pixel.planes(), shape.bytes_of(&area.columns));
        let (planes_at_once, most_rows) = match output {
            Output::Texture(..) => (1, u64::MAX),
            Output::Buffer(..) => {
                let spare = self.room() - (in_row.end - in_row.start);
                let to_last_plane = (planes as u64 - 1) * shape.plane_stride;
                let height = (area.rows.len() as u64).saturating_mul(shape.row_stride);
                match to_last_plane.saturating_add(height.min(spare / 4)) <= spare {
                    true => (planes, (spare - to_last_plane) / shape.row_stride + 1),
                    false => (1, spare / shape.row_stride + 1),
                }
            }
        };
        while !area.is_empty() {
            let rest = job_for(&area);
            let in_time = (self.link.pass_bytes / content.kernel.workgroup_bytes(&rest)) as u32;
            let in_grid =
                rest.patch_rows_for(self.most_workgroups.min(in_time)) * rest.patch_height;
            let mut rows = most_rows.min((in_grid - rest.skip_top).into()) as u32;
            if rows < rest.rows && rows >= rest.patch_height {
                // Ending with a row of patches spares decoding it twice.
                rows -= (rest.skip_top + rows) % rest.patch_height;
            }
            let end = area.rows.start + rows.min(rest.rows);
            let part = Area { rows: area.rows.start..end, ..area.clone() };
            for plane in (0..planes).step_by(planes_at_once) {
                self.add_job(content, job_for(&part), &part, plane..plane + planes_at_once);
            }
            area.rows.start = end;
        }
    }

    fn add_job(&mut self, content: Content, mut job: Job, area: &Area, planes: Range<usize>) {
        let Content { mut kernel, coded, tables, place: Place { shape, output, .. } } = content;
        let (bound, start) = match output {
            Output::Texture(view, _, origin) => {
                job.texel_x = origin.x + area.columns.start;
                job.texel_y = origin.y + area.rows.start;
                job.layer = origin.z;
                (Bound::Texture(view.clone()), 0)
            }
            Output::Buffer(buffer, slot_at) => {
                let in_row = shape.bytes_of(&area.columns);
                let row_at = |plane: usize, row: u32| {
                    slot_at + plane as u64 * shape.plane_stride + u64::from(row) * shape.row_stride
                };
                let start = row_at(planes.start, area.rows.start) + in_row.start;
                let end = row_at(planes.end - 1, area.rows.end - 1) + in_row.end;
                // A stride that is used lies within a binding, and so within 32 bits.
                job.row_stride = shape.row_stride as u32;
                job.plane_stride = if planes.len() > 1 { shape.plane_stride as u32 } else { 0 };
                job.planes = (1 << planes.end) - (1 << planes.start);
                let skipped = job.skip_left * shape.pixel.step() as u32;
                let strides = u64::from(job.row_stride | job.plane_stride | skipped);
                let steps = start | (in_row.end - in_row.start) | strides;
                kernel.store = if steps.is_multiple_of(16) { Store::Vectors } else { Store::Words };
                let window = start / ALIGNMENT * ALIGNMENT..end.next_multiple_of(4);
                (Bound::Buffer(buffer.clone(), window), start)
            }
        };
        let table_words = tables.map_or(0, |tables| tables.words.len());
        let bytes = u64::from(job.workgroups()) * kernel.workgroup_bytes(&job);
        let joined = self.dispatches.iter().enumerate().rev().find_map(|(number, dispatch)| {
            let has_room = dispatch.workgroups + job.workgroups() <= self.most_workgroups
                && dispatch.bytes + bytes <= self.link.pass_bytes
                && dispatch.plan_bytes() + plan_bytes(1, table_words) <= self.binding;
            let kernel = dispatch.kernel.joined(kernel)?;
            (has_room && dispatch.coded.as_ref() == coded).then_some(())?;
            Some((number, kernel, dispatch.output.joined(&bound, self.binding)?))
        });
        let dispatch = match joined {
            Some((number, kernel, output)) => {
                let dispatch = &mut self.dispatches[number];
                (dispatch.kernel, dispatch.output) = (kernel, output);
                dispatch
            }
            None => self.dispatches.push_mut(Dispatch {
                kernel,
                coded: coded.cloned(),
                output: bound,
                workgroups: 0,
                bytes: 0,
                jobs: Vec::new(),
                tables: Vec::new(),
                known_tables: HashMap::new(),
            }),
        };
        if let Bound::Buffer(_, window) = &dispatch.output {
            job.output_at = (start - window.start) as u32;
        }
        dispatch.bytes += bytes;
        dispatch.push(job, tables);
    }
}

impl Bound {
    /// This, grown at its end to cover the other, if one binding can.
    fn joined(&self, other: &Self, binding: u64) -> Option<Self> {
        match (self, other) {
            (Self::Buffer(buffer, window), Self::Buffer(other, more)) if buffer == other => {
                let fits = more.start >= window.start && more.end - window.start <= binding;
                fits.then(|| Self::Buffer(buffer.clone(), window.start..window.end.max(more.end)))
            }
            (Self::Texture(view), Self::Texture(other)) if view == other => Some(self.clone()),
            _ => None,
        }
    }
}

fn plan_bytes(jobs: usize, table_words: usize) -> u64 {
    4 * (u64::from(JOBS_AT) + jobs as u64 * u64::from(JOB_WORDS) + table_words as u64)
}

impl Dispatch {
    fn push(&mut self, mut job: Job, tables: Option<&Tables>) {
        if let Some(Tables { words, entries, stride }) = tables {
            let (_, at) = self.known_tables.entry(words.as_ptr().addr()).or_insert_with(|| {
                self.tables.extend_from_slice(words);
                (words.clone(), (self.tables.len() - words.len()) as u32)
            });
            (job.tables_at, job.table_stride) = (*at, *stride as u32);
            job.last_entry = *entries as u32 - 1;
        }
        job.first_workgroup = self.workgroups;
        self.workgroups += job.workgroups();
        self.jobs.push(job);
    }

    fn plan_bytes(&self) -> u64 {
        plan_bytes(self.jobs.len(), self.tables.len())
    }

    /// What the shader binds as `plan`.
    pub fn words(&self, token: u32) -> Vec<u32> {
        let tables_at = JOBS_AT + self.jobs.len() as u32 * JOB_WORDS;
        let mut words = vec![self.jobs.len() as u32, token];
        for job in &self.jobs {
            let job = Job { tables_at: tables_at + job.tables_at, ..*job };
            words.extend_from_slice(bytemuck::cast_slice(&[job]));
        }
        words.extend_from_slice(&self.tables);
        words
    }
}
