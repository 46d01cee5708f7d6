//! Places the patches that a batch needs in buffers, and cuts the copying into tasks that also verify them.

use crate::codec::grid::Window;
use crate::codec::interface::{PatchRun, RowBytes, ShaderConstants, ShaderEntry};
use crate::container::{CodedImage, Header, Verifier};
use crate::error::Result;
use crate::gpu_plan::device::{BufferPacker, DeviceLimits};
use std::ops::Range;

/// Each buffer ends in this many spare bytes. Shaders load whole vectors, so they read a little past the end
/// of a valid stream, and drop what they find there.
const PADDING: u64 = 256;
/// A task copies about this many bytes, which is enough to be worth handing to another thread.
const TASK_BYTES: usize = 256 << 10;

/// Rows of patches that lie together in one buffer: first their index, and then their streams.
pub(crate) struct UploadedBand {
    pub window: Window,
    /// The index starts at this word of the buffer.
    pub index_at: u32,
}

/// All that decoding a window of an image takes, except for the buffers that hold its bands.
pub(crate) struct UploadedImage {
    pub header: Header,
    /// This is the image's value table, if it has one.
    pub values: Vec<[u8; 2]>,
    pub shader_parameter: u32,
    pub shader_constants: Option<ShaderConstants>,
    pub bands: Vec<UploadedBand>,
}

/// A window of an image that is to be uploaded. Its part of the file's index has been verified.
pub(crate) struct UploadRequest<'a> {
    coded: &'a CodedImage<'a>,
    window: Window,
    rows: Vec<RowBytes>,
}

impl<'a> UploadRequest<'a> {
    pub fn new(limits: &DeviceLimits, coded: &'a CodedImage<'a>, window: Window) -> Result<Self> {
        coded.verify_index(&window)?;
        let rows = window.rows.clone().map(|row| coded.row_bytes(row, &window.columns)).collect();
        let request = Self { coded, window, rows };
        if request.rows.iter().any(|row| request.bytes_of(row) > capacity(limits)) {
            return Err(limits.row_too_large());
        }
        Ok(request)
    }

    /// Describes the image, with none of its bands yet.
    pub fn image(&self) -> UploadedImage {
        let (header, payload) = (self.coded.header, &self.coded.payload());
        UploadedImage {
            header,
            values: payload.values.to_vec(),
            shader_parameter: header.codec().shader_parameter(payload),
            shader_constants: header.codec().shader_constants(payload),
            bands: Vec::new(),
        }
    }

    /// The shaders' index is larger than a file's, because a lane must find its patch without a search.
    fn index_row_bytes(&self) -> usize {
        size_of::<ShaderEntry>() * self.window.columns.len()
    }

    fn bytes_of(&self, row: &RowBytes) -> u64 {
        (self.index_row_bytes() + row.streams.len()) as u64
    }
}

fn capacity(limits: &DeviceLimits) -> u64 {
    limits.binding_bytes.saturating_sub(PADDING) / PADDING * PADDING
}

/// A band that has its place in a buffer, but has not been copied there.
pub(crate) struct PlacedBand<'a> {
    pub image: usize,
    request: &'a UploadRequest<'a>,
    /// These rows of patches are counted from the window's top.
    rows: Range<usize>,
    /// The band starts at byte `at` of the buffer with this number.
    pub buffer: usize,
    at: usize,
}

/// Fills one buffer after another with whole rows of patches, leaving no gaps. Gives the bands in that order,
/// and the buffers' sizes in bytes.
pub(crate) fn place_bands<'a>(
    limits: &DeviceLimits,
    batch: &'a [Result<UploadRequest<'a>>],
) -> (Vec<PlacedBand<'a>>, Vec<u64>) {
    let mut packer = BufferPacker::new(capacity(limits), 1);
    let mut bands = Vec::<PlacedBand>::new();
    for (image, request) in batch.iter().enumerate() {
        let Ok(request) = request else { continue };
        for (row, bytes) in request.rows.iter().enumerate() {
            let (buffer, at) = packer.place(request.bytes_of(bytes));
            match bands.last_mut() {
                Some(band) if band.image == image && band.buffer == buffer => band.rows.end += 1,
                _ => bands.push(PlacedBand {
                    image,
                    request,
                    rows: row..row + 1,
                    buffer,
                    at: at as usize,
                }),
            }
        }
    }
    (bands, packer.sizes.iter().map(|size| size + PADDING).collect())
}

impl<'a> PlacedBand<'a> {
    pub fn index_bytes(&self) -> usize {
        self.rows.len() * self.request.index_row_bytes()
    }

    /// Gives tasks that, in order, cover both the band's index and its streams.
    pub fn tasks(&self) -> Vec<UploadTask<'a>> {
        let request = self.request;
        let mut tasks = Vec::new();
        let mut streams_at = self.at + self.index_bytes();
        let mut first = self.rows.start;
        let mut stream_bytes = 0;
        for row in self.rows.clone() {
            stream_bytes += request.rows[row].streams.len();
            let rows = first..row + 1;
            let index_bytes = rows.len() * request.index_row_bytes();
            if index_bytes + stream_bytes >= TASK_BYTES || rows.end == self.rows.end {
                tasks.push(UploadTask { request, rows, index_bytes, stream_bytes, streams_at });
                first = row + 1;
                streams_at += stream_bytes;
                stream_bytes = 0;
            }
        }
        tasks
    }

    pub fn uploaded(&self) -> UploadedBand {
        let top = self.request.window.rows.start;
        let rows = top + self.rows.start..top + self.rows.end;
        UploadedBand {
            window: Window { rows, ..self.request.window.clone() },
            index_at: self.at as u32 / 4,
        }
    }
}

/// Rows of a band that one thread verifies and copies.
pub(crate) struct UploadTask<'a> {
    request: &'a UploadRequest<'a>,
    rows: Range<usize>,
    pub index_bytes: usize,
    pub stream_bytes: usize,
    /// The streams start at this byte of their buffer.
    streams_at: usize,
}

impl UploadTask<'_> {
    /// Hands each row's index entries and streams to `write`. It verifies one row at a time, so that the copy
    /// finds in the cache what the checksum has just read.
    pub fn run(mut self, write: &mut dyn FnMut(&[u8], &[u8])) -> Result<()> {
        let UploadRequest { coded, window, rows } = self.request;
        let (codec, payload) = (coded.header.codec(), &coded.payload());
        let mut verifier = Verifier::new(coded);
        let mut entries = Vec::with_capacity(window.columns.len());
        for row in self.rows {
            let bytes = &rows[row];
            verifier.row(bytes)?;
            entries.clear();
            let patches = PatchRun { row: window.rows.start + row, columns: &window.columns };
            codec.shader_entries(payload, patches, bytes, self.streams_at, &mut entries);
            write(bytemuck::cast_slice(&entries), &payload.bytes[bytes.streams.clone()]);
            self.streams_at += bytes.streams.len();
        }
        Ok(())
    }
}
