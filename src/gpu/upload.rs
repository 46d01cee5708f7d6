//! Verifies the patches that are wanted and writes them to mapped buffers, on many threads.

use super::ring::Slot;
use super::submit::{Link, device_lost};
use super::wgpu::{self, WriteOnly};
use crate::codec::grid::Window;
use crate::codec::interface::PatchRun;
use crate::codec::interface::RowBytes;
use crate::container::{CodedImage, Header, Verifier};
use crate::error::{Error, Result};
use rayon::prelude::*;
use std::ops::Range;

/// Shaders read a little past a sound stream's end, in whole vectors, and drop what they find there.
const PADDING: u64 = 256;
/// What the shaders' index gives each patch: a file's is smaller, but a lane needs its place at once.
const ENTRY_BYTES: usize = 8;
/// Enough work to be worth handing to another thread.
const TASK_BYTES: usize = 256 << 10;

/// Rows of patches in a buffer: their index, then their streams.
#[derive(Debug)]
pub(crate) struct Band {
    pub buffer: wgpu::Buffer,
    pub window: Window,
    /// In words.
    pub index_at: u32,
}

/// A window of an image on the GPU, with all else that decoding it takes.
#[derive(Debug)]
pub(crate) struct Uploaded {
    pub header: Header,
    pub values: Vec<[u8; 2]>,
    pub shader_parameter: u32,
    pub bands: Vec<Band>,
}

/// A window whose index is verified.
pub(crate) struct Wanted<'a> {
    coded: &'a CodedImage<'a>,
    window: Window,
    rows: Vec<RowBytes>,
}

impl<'a> Wanted<'a> {
    pub fn new(link: &Link, coded: &'a CodedImage<'a>, window: Window) -> Result<Self> {
        coded.verify_index(&window)?;
        let rows = window.rows.clone().map(|row| coded.row_bytes(row, &window.columns)).collect();
        let wanted = Self { coded, window, rows };
        if wanted.rows.iter().any(|row| wanted.bytes_of(row) > capacity(link)) {
            return Err(link.row_too_large());
        }
        Ok(wanted)
    }

    fn index_row_bytes(&self) -> usize {
        ENTRY_BYTES * self.window.columns.len()
    }

    fn bytes_of(&self, row: &RowBytes) -> u64 {
        (self.index_row_bytes() + row.streams.len()) as u64
    }

    /// The window of some of its rows.
    fn part(&self, rows: &Range<usize>) -> Window {
        let first = self.window.rows.start;
        Window { rows: first + rows.start..first + rows.end, ..self.window.clone() }
    }
}

fn capacity(link: &Link) -> u64 {
    link.binding_limit().saturating_sub(PADDING) / PADDING * PADDING
}

/// Where a band will go.
struct Placed<'a> {
    image: usize,
    wanted: &'a Wanted<'a>,
    /// Counted from the window's top.
    rows: Range<usize>,
    buffer: usize,
    at: usize,
}

/// Fills one buffer after another with whole rows. Gives the bands, and the buffers' sizes.
fn place<'a>(batch: &'a [Result<Wanted<'a>>], capacity: u64) -> (Vec<Placed<'a>>, Vec<u64>) {
    let (mut bands, mut sizes) = (Vec::<Placed>::new(), Vec::new());
    for (image, wanted) in batch.iter().enumerate() {
        let Ok(wanted) = wanted else { continue };
        for (row, bytes) in wanted.rows.iter().map(|row| wanted.bytes_of(row)).enumerate() {
            if sizes.last().is_none_or(|size| size + bytes > capacity) {
                sizes.push(0);
            }
            let buffer = sizes.len() - 1;
            match bands.last_mut() {
                Some(band) if (band.image, band.buffer) == (image, buffer) => band.rows.end += 1,
                _ => {
                    let at = sizes[buffer] as usize;
                    bands.push(Placed { image, wanted, rows: row..row + 1, buffer, at });
                }
            }
            sizes[buffer] += bytes;
        }
    }
    (bands, sizes)
}

/// Gives each image or its failure, and the slots that `take` gave, filled and unmapped.
pub(super) fn upload(
    link: &Link,
    batch: &[Result<Wanted>],
    take: impl Fn(u64) -> Result<Slot>,
) -> Result<(Vec<Result<Uploaded>>, Vec<Slot>)> {
    let (bands, sizes) = place(batch, capacity(link));
    let slots = sizes.iter().map(|size| take(size + PADDING)).collect::<Result<Vec<_>>>()?;
    let failures: Vec<(usize, Error)> = {
        let views = slots.iter().map(|slot| slot.host.get_mapped_range_mut(..slot.bytes));
        let mut views = views.collect::<Result<Vec<_>, _>>().map_err(device_lost)?;
        let mut unwritten: Vec<_> = views.iter_mut().map(|view| Part(view.slice(..))).collect();
        let mut tasks = Vec::new();
        bands.iter().for_each(|band| band.add_tasks(&mut unwritten[band.buffer], &mut tasks));
        let run = |task: Task| Some((task.image, task.run().err()?));
        tasks.into_par_iter().filter_map(run).collect()
    };
    link.guarded(|| slots.iter().for_each(|slot| slot.host.unmap()))?;

    let start = |wanted: &Result<Wanted>| {
        let coded = super::borrowed(wanted)?.coded;
        Ok(Uploaded {
            header: coded.header,
            values: coded.payload.values.to_vec(),
            shader_parameter: coded.header.codec().shader_parameter(&coded.payload),
            bands: Vec::new(),
        })
    };
    let mut images: Vec<Result<Uploaded>> = batch.iter().map(start).collect();
    // Backwards, so that an image keeps its first.
    failures.into_iter().rev().for_each(|(image, error)| images[image] = Err(error));
    for Placed { image, wanted, rows, buffer, at } in bands {
        if let Ok(image) = &mut images[image] {
            let (buffer, index_at) = (slots[buffer].device.clone(), at as u32 / 4);
            image.bands.push(Band { buffer, window: wanted.part(&rows), index_at });
        }
    }
    Ok((images, slots))
}

/// Mapped bytes that one task writes.
struct Part<'a>(WriteOnly<'a, [u8]>);

// SAFETY: a `WriteOnly` is an exclusive borrow of its bytes, as `&mut [u8]` is. wgpu 31 declares it
// `Send`; wgpu 30 does so only for sized types.
#[allow(unsafe_code)]
unsafe impl Send for Part<'_> {}

impl Part<'_> {
    fn take(&mut self, bytes: usize) -> Self {
        Self(self.0.split_off(..bytes).expect("the buffer was sized for it"))
    }
}

impl<'a> Placed<'a> {
    fn add_tasks(&self, unwritten: &mut Part<'a>, tasks: &mut Vec<Task<'a>>) {
        let Self { image, wanted, .. } = *self;
        let mut index = unwritten.take(self.rows.len() * wanted.index_row_bytes());
        let mut streams_at = self.at + index.0.len();
        let (mut first, mut bytes) = (self.rows.start, 0);
        for row in self.rows.clone() {
            bytes += wanted.rows[row].streams.len();
            let rows = first..row + 1;
            let index_bytes = rows.len() * wanted.index_row_bytes();
            if index_bytes + bytes >= TASK_BYTES || rows.end == self.rows.end {
                let (index, streams) = (index.take(index_bytes), unwritten.take(bytes));
                tasks.push(Task { image, wanted, rows, index, streams, streams_at });
                (first, streams_at, bytes) = (row + 1, streams_at + bytes, 0);
            }
        }
    }
}

struct Task<'a> {
    image: usize,
    wanted: &'a Wanted<'a>,
    rows: Range<usize>,
    index: Part<'a>,
    streams: Part<'a>,
    /// Where `streams` lies in its buffer.
    streams_at: usize,
}

impl Task<'_> {
    /// A row at a time, so that the copy finds in the cache what the checksum read.
    fn run(mut self) -> Result<()> {
        let Wanted { coded, window, rows } = self.wanted;
        let mut verifier = Verifier::new(coded);
        let mut entries = Vec::with_capacity(window.columns.len());
        for row in self.rows {
            let streams = &rows[row].streams;
            verifier.row(&rows[row])?;
            self.streams
                .take(streams.len())
                .0
                .copy_from_slice(&coded.payload.bytes[streams.clone()]);
            entries.clear();
            let patches = PatchRun { row: window.rows.start + row, columns: &window.columns };
            coded.header.codec().shader_entries(
                &coded.payload,
                patches,
                &rows[row],
                self.streams_at,
                &mut entries,
            );
            let entries: &[u8] = bytemuck::cast_slice(&entries);
            self.index.take(entries.len()).0.copy_from_slice(entries);
            self.streams_at += streams.len();
        }
        Ok(())
    }
}
