//! Encodes and decodes whole images, with a task for each row of patches.

use super::tasks::{BLOCKS_PER_TASK, first_error};
use crate::codec::interface::{EncodeRow, PatchRun, RowEncoder};
use crate::codec::payload::Pieces;
use crate::codec::simd::Level;
use crate::container::{CodedImage, FileWriter, Header};
use crate::error::Result;
use crate::image::Image;
use crate::memory;
use crate::options::EncodeOptions;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

/// Gives a file that lacks only its checksums.
pub(crate) fn encode_patches(
    level: Level,
    image: &Image<&[u8]>,
    header: &Header,
    options: &EncodeOptions,
) -> Result<FileWriter> {
    let encoder = header.codec().encoder(level, header.grid, options, Some(&mut image.pixels()))?;
    encode_patches_with(encoder, image, header, None)
}

/// `after_row` is called once for each row of patches, and may stop the work by failing.
pub(crate) fn encode_patches_with(
    RowEncoder { shared, encode_row }: RowEncoder,
    image: &Image<&[u8]>,
    header: &Header,
    mut after_row: Option<&mut (dyn FnMut() -> Result<()> + Send)>,
) -> Result<FileWriter> {
    let mut file = FileWriter::new(header, image.metadata())?;
    file.append(&shared.bytes, shared.lengths)?;
    let write = &mut |pieces: Pieces| {
        file.append(&pieces.bytes, pieces.lengths)?;
        after_row.as_mut().map_or(Ok(()), |call| call())
    };
    encode_rows(header, &encode_row, 0..header.patch_rows(), image.pixels(), write)?;
    Ok(file)
}

/// Encodes the rows of patches that `pixels` holds, and hands their pieces to `write` in order.
pub(crate) fn encode_rows(
    header: &Header,
    encode_row: &EncodeRow,
    patch_rows: Range<usize>,
    pixels: &[u8],
    write: &mut (dyn FnMut(Pieces) -> Result<()> + Send),
) -> Result<()> {
    // Each thread holds a coded row of patches, which grows by doubling.
    let rows_at_once = rayon::current_num_threads().min(patch_rows.len());
    memory::check_available(
        pixels.len().min(header.patch_row_bytes()).saturating_mul(2 * rows_at_once),
    )?;
    // Rows are taken in order and written as soon as their turn comes, so few are held at once.
    let progress = Mutex::new((write, patch_rows.start, BTreeMap::new()));
    patch_rows.zip(pixels.chunks(header.patch_row_bytes())).par_bridge().try_for_each(
        |(patch_row, pixels)| {
            let pieces = encode_row(patch_row, pixels);
            let (write, next, waiting) = &mut *progress.lock().expect("no task panics");
            waiting.insert(patch_row, pieces);
            while let Some(pieces) = waiting.remove(next) {
                write(pieces)?;
                *next += 1;
            }
            Ok(())
        },
    )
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

/// Decodes a verified image to `pixels`, which runs from the first row's start to the last row's end.
pub(crate) fn decode_into(
    level: Level,
    coded: &CodedImage,
    pixels: &mut [u8],
    stride: usize,
) -> Result<()> {
    let (codec, columns) = (coded.header.codec(), &coded.header.window().columns);
    let payload = &coded.payload();
    let patch_rows =
        pixels.par_chunks_mut(stride.saturating_mul(coded.header.patch_height as usize));
    let decode_row =
        |(row, rows)| codec.decode(level, payload, PatchRun { row, columns }, rows, stride);
    first_error(patch_rows.enumerate().map(decode_row))
}

/// Verifies and decodes a whole image with the scalar reference, on this thread alone.
pub(crate) fn decode_reference(coded: &CodedImage) -> Result<Vec<u8>> {
    for block in coded.checksum_blocks() {
        coded.verify_block(block)?;
    }
    let (header, columns) = (&coded.header, &coded.header.window().columns);
    let mut pixels = memory::zeroed_bytes(header.image_bytes())?;
    for (row, rows) in pixels.chunks_mut(header.patch_row_bytes()).enumerate() {
        header.codec().decode_reference(&coded.payload(), PatchRun { row, columns }, rows)?;
    }
    Ok(pixels)
}
