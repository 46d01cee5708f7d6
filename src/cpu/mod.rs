//! Vectorised encoding and decoding, with one task for each row of patches on rayon's current pool.

pub(crate) mod array;
mod dense;
mod depth;
mod level;
mod paeth;
mod pixels;
mod values;
mod view;

use crate::format::{CodedImage, FileWriter, Header, Image, Limits, Method, Pieces, Result};
use crate::memory::zeroed_bytes;
use crate::reference;
use depth::{Eight, Sixteen};
pub(crate) use level::Level;
use level::on_level;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
pub(crate) use view::{decode_view, lay_out, verify_window};

/// Checksum blocks in a task: enough work to be worth handing to another thread.
const BLOCKS_PER_TASK: usize = 64;

/// What a core's own cache can be expected to hold.
const LARGEST_FETCH: usize = 512 << 10;

/// `ranks` gives each sample's place in the value table, if there is one.
fn encode_patch_row(
    level: Level,
    header: &Header,
    ranks: &[u16],
    patch_row: usize,
    rows: &[u8],
) -> Pieces {
    fetch(rows);
    let scalar = || reference::encode_patch_row(header, ranks, patch_row, rows);
    match (header.method, header.pixel_type.bytes_per_sample()) {
        (Method::Dense, 1) => {
            on_level!(level, simd => dense::encode_row::<_, Eight>(simd, header, ranks, patch_row, rows), scalar())
        }
        (Method::Dense, _) => {
            on_level!(level, simd => dense::encode_row::<_, Sixteen>(simd, header, ranks, patch_row, rows), scalar())
        }
        (Method::Paeth, 1) => {
            on_level!(level, simd => paeth::encode_row::<_, Eight>(simd, header, patch_row, rows), scalar())
        }
        (Method::Paeth, _) => {
            on_level!(level, simd => paeth::encode_row::<_, Sixteen>(simd, header, patch_row, rows), scalar())
        }
    }
}

pub(crate) fn encode(level: Level, image: &Image<&[u8]>, header: &Header) -> Result<Vec<u8>> {
    finish(encode_patches(level, image, header)?)
}

/// A file that lacks only its checksums.
pub(crate) fn encode_patches(
    level: Level,
    image: &Image<&[u8]>,
    header: &Header,
) -> Result<FileWriter> {
    let encode_row = |header: &Header, ranks: &[u16], patch_row: usize| {
        let rows = &image.pixels()[header.bytes_in(patch_row..patch_row + 1)];
        encode_patch_row(level, header, ranks, patch_row, rows)
    };
    let mut file = FileWriter::new(header, image.metadata())?;
    // Each thread holds a coded row of patches, which grows by doubling.
    let rows_at_once = rayon::current_num_threads().min(header.patch_rows());
    crate::memory::check_available(header.bytes_in(0..1).len().saturating_mul(2 * rows_at_once))?;
    let mut table = values::ValueTable::default();
    if header.method == Method::Dense {
        table = values::choose(image, header, encode_row).unwrap_or_default();
        file.append(
            &table.values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>(),
            [2 * table.values.len()],
        )?;
    }
    let header = &Header { value_count: table.values.len(), ..*header };

    // Rows are taken in order and written as soon as their turn comes, so few are held at once.
    let progress = Mutex::new((file, 0, BTreeMap::new()));
    (0..header.patch_rows()).par_bridge().try_for_each(|patch_row| {
        let pieces = encode_row(header, &table.ranks, patch_row);
        let (file, next, waiting) = &mut *progress.lock().expect("no task panics");
        waiting.insert(patch_row, pieces);
        while let Some(pieces) = waiting.remove(next) {
            file.append(&pieces.bytes, pieces.lengths)?;
            *next += 1;
        }
        Ok(())
    })?;
    Ok(progress.into_inner().expect("no task panics").0)
}

/// Adds the checksums to a file that has all of its pieces.
pub(crate) fn finish(file: FileWriter) -> Result<Vec<u8>> {
    let blocks = file.checksum_blocks().into_par_iter().with_min_len(BLOCKS_PER_TASK);
    let checksums: Vec<u32> = blocks.map(|block| file.checksum(block)).collect();
    file.finish(&checksums)
}

/// Parses a file and verifies all of its checksums.
pub(crate) fn open<'a>(file: &'a [u8], limits: &Limits) -> Result<CodedImage<'a>> {
    let coded = CodedImage::parse(file, limits)?;
    verify(&coded).map(|()| coded)
}

pub(crate) fn verify(coded: &CodedImage) -> Result<()> {
    let blocks = coded.checksum_blocks().into_par_iter().with_min_len(BLOCKS_PER_TASK);
    first_error(blocks.map(|block| coded.verify_block(block)))
}

/// Decodes to `pixels`, which runs from the first row's start to the last row's end.
pub(crate) fn decode_into(
    level: Level,
    coded: &CodedImage,
    pixels: &mut [u8],
    stride: usize,
) -> Result<()> {
    let header = &coded.header;
    let columns = &header.window().columns;
    let patch_rows = pixels.par_chunks_mut(stride.saturating_mul(header.patch_height as usize));
    first_error(
        patch_rows
            .enumerate()
            .map(|(row, rows)| decode_patch_row(level, coded, row, columns, rows, stride)),
    )
}

fn decode_patch_row(
    level: Level,
    coded: &CodedImage,
    row: usize,
    columns: &Range<usize>,
    rows: &mut [u8],
    stride: usize,
) -> Result<()> {
    let scalar = |rows: &mut [u8]| {
        let header = &coded.header;
        let mut packed = zeroed_bytes(header.bytes_in(row..row + 1).len())?;
        reference::decode_patch_row(coded, row, columns, &mut packed)?;
        let (pixels, size) = (header.pixel_columns(columns), header.pixel_type.bytes_per_pixel());
        for (row, whole) in rows.chunks_mut(stride).zip(packed.chunks(header.row_bytes())) {
            row[..pixels.len() * size]
                .copy_from_slice(&whole[pixels.start * size..pixels.end * size]);
        }
        Ok(())
    };
    match (coded.header.method, coded.header.pixel_type.bytes_per_sample()) {
        (Method::Dense, 1) => {
            on_level!(level, simd => dense::decode_row::<_, Eight>(simd, coded, row, columns, rows, stride), scalar(rows))
        }
        (Method::Dense, _) => {
            on_level!(level, simd => dense::decode_row::<_, Sixteen>(simd, coded, row, columns, rows, stride), scalar(rows))
        }
        (Method::Paeth, 1) => {
            on_level!(level, simd => paeth::decode_row::<_, Eight>(simd, coded, row, columns, rows, stride), scalar(rows))
        }
        (Method::Paeth, _) => {
            on_level!(level, simd => paeth::decode_row::<_, Sixteen>(simd, coded, row, columns, rows, stride), scalar(rows))
        }
    }
}

/// Brings rows into the cache in the order in which memory is fastest. A patch walks down them, which
/// a CPU's prefetcher does not foresee.
fn fetch(rows: &[u8]) {
    if rows.len() <= LARGEST_FETCH {
        std::hint::black_box(rows.iter().step_by(64).fold(0, |bits, byte| bits | byte));
    }
}

/// The earliest failure in order, not in time, so that the verdict is the same on every run.
fn first_error(results: impl ParallelIterator<Item = Result<()>>) -> Result<()> {
    results.find_map_first(Result::err).map_or(Ok(()), Err)
}
