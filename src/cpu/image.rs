//! Encodes and decodes whole images, with a task for each row of patches.

use super::tasks::{BLOCKS_PER_TASK, first_error};
use crate::codec::interface::{PatchRun, RowEncoder};
use crate::codec::simd::Level;
use crate::container::{CodedImage, FileWriter, Header};
use crate::error::Result;
use crate::image::Image;
use crate::memory;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::sync::Mutex;

pub(crate) fn encode(level: Level, image: &Image<&[u8]>, header: &Header) -> Result<Vec<u8>> {
    finish(encode_patches(level, image, header)?)
}

/// Gives a file that lacks only its checksums.
pub(crate) fn encode_patches(
    level: Level,
    image: &Image<&[u8]>,
    header: &Header,
) -> Result<FileWriter> {
    let mut file = FileWriter::new(header, image.metadata())?;
    // Each thread holds a coded row of patches, which grows by doubling.
    let rows_at_once = rayon::current_num_threads().min(header.patch_rows());
    memory::check_available(header.bytes_in(0..1).len().saturating_mul(2 * rows_at_once))?;
    let RowEncoder { shared, encode_row } =
        header.codec().encoder(level, header.grid, header.flags, image.pixels());
    file.append(&shared.bytes, shared.lengths)?;

    // Rows are taken in order and written as soon as their turn comes, so few are held at once.
    let progress = Mutex::new((file, 0, BTreeMap::new()));
    (0..header.patch_rows()).par_bridge().try_for_each(|patch_row| {
        let pieces = encode_row(patch_row);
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

/// Verifies all of a file's checksums.
pub(crate) fn verify(coded: &CodedImage) -> Result<()> {
    let blocks = coded.checksum_blocks().into_par_iter().with_min_len(BLOCKS_PER_TASK);
    first_error(blocks.map(|block| coded.verify_block(block)))
}

/// Verifies and decodes a whole image.
pub(crate) fn decode(level: Level, coded: &CodedImage) -> Result<Image> {
    verify(coded)?;
    let mut pixels = memory::zeroed_bytes(coded.header.image_bytes())?;
    decode_into(level, coded, &mut pixels, coded.header.row_bytes())?;
    coded.image_from(pixels)
}

/// Decodes a verified image to `pixels`, which runs from the first row's start to the last row's end.
pub(crate) fn decode_into(
    level: Level,
    coded: &CodedImage,
    pixels: &mut [u8],
    stride: usize,
) -> Result<()> {
    let (codec, columns) = (coded.header.codec(), &coded.header.window().columns);
    let patch_rows =
        pixels.par_chunks_mut(stride.saturating_mul(coded.header.patch_height as usize));
    let decode_row =
        |(row, rows)| codec.decode(level, &coded.payload, PatchRun { row, columns }, rows, stride);
    first_error(patch_rows.enumerate().map(decode_row))
}

/// Verifies and decodes a whole image with the scalar reference, on this thread alone.
pub(crate) fn decode_reference(coded: &CodedImage) -> Result<Image> {
    for block in coded.checksum_blocks() {
        coded.verify_block(block)?;
    }
    let (header, columns) = (&coded.header, &coded.header.window().columns);
    let mut pixels = memory::zeroed_bytes(header.image_bytes())?;
    for (row, rows) in pixels.chunks_mut(header.patch_row_bytes()).enumerate() {
        header.codec().decode_reference(&coded.payload, PatchRun { row, columns }, rows)?;
    }
    coded.image_from(pixels)
}
