//! Fills a pass's input buffer, on many threads.

use super::plan::{Band, Pass};
use super::{GpuDecoder, gpu_error};
use crate::format::dense::{self, Kind};
use crate::format::{CodedImage, Method, Result};
use rayon::prelude::*;
use wgpu::{BufferUsages as Usage, WriteOnly};

/// Bytes in one task of a threaded copy.
pub(super) const COPY_PIECE: usize = 1 << 20;

enum Part<'a> {
    /// As they are in the file.
    Bytes(&'a [u8]),
    /// Two words for each patch of a `dense` row. The file gives only lengths, which are smaller,
    /// but a lane needs its place at once.
    Entries(&'a CodedImage<'a>, usize),
}

impl Part<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Entries(coded, _) => 8 * coded.header.patches_across(),
        }
    }

    fn write(self, mut destination: WriteOnly<[u8]>) {
        let (coded, patch_row) = match self {
            Self::Bytes(bytes) => return destination.copy_from_slice(bytes),
            Self::Entries(coded, patch_row) => (coded, patch_row),
        };
        let row_at = coded.index.bytes_of(coded.header.pieces_in(patch_row..patch_row + 1)).start;
        // Places wrap at 32 bits, as does the shader's sum of a place and `payload_at`.
        let words = |start: usize, length: usize, kind: Kind| {
            let (place, length) = ((row_at + start) as u32, length as u32);
            (u64::from(place) | u64::from(4 * length + kind as u32) << 32).to_le_bytes()
        };
        let (mut destination, _) = destination.into_chunks::<8>();
        match dense::entries(&coded.header, patch_row, coded.dense_row(patch_row)) {
            Some(entries) => destination.write_iter(
                entries.map(|entry| words(entry.stream.start, entry.stream.len(), entry.kind)),
            ),
            // No stream is empty, so the shader will report the row's first patch.
            None => destination.fill(words(0, 0, Kind::Flat)),
        }
    }
}

/// The parts whose lengths [`Band::upload_words`] gives.
fn add_parts<'a>(band: &Band<'a>, parts: &mut Vec<Part<'a>>) {
    let coded = band.coded;
    match coded.header.method {
        Method::Dense => parts.extend(band.patch_rows.clone().map(|row| Part::Entries(coded, row))),
        Method::Paeth => parts.push(Part::Bytes(coded.index.entries(band.pieces()))),
    }
    parts.push(Part::Bytes(coded.values.as_flattened()));
    parts.extend(coded.payload[band.payload_bytes()].chunks(COPY_PIECE).map(Part::Bytes));
}

/// Queues the bands' bytes, one band after another, for a new buffer.
pub(super) fn upload_bands(gpu: &GpuDecoder, pass: &Pass) -> Result<wgpu::Buffer> {
    let buffer = gpu.link.buffer("l3 coded", pass.coded_bytes, Usage::STORAGE | Usage::COPY_DST);
    let mut staging = wgpu::BufferSize::new(pass.coded_bytes)
        .and_then(|size| gpu.link.queue.write_buffer_with(&buffer, 0, size))
        .ok_or_else(|| gpu_error("the upload was refused"))?;
    let mut parts = Vec::new();
    pass.bands.iter().for_each(|band| add_parts(band, &mut parts));
    let mut rest = staging.slice(..);
    let mut tasks = Vec::new();
    for part in parts {
        let destination;
        (destination, rest) = rest.split_at(part.len());
        tasks.push((part, destination));
    }
    rest.fill(0);
    tasks.into_par_iter().for_each(|(part, destination)| part.write(destination));
    Ok(buffer)
}
