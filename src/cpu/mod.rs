//! Threaded encoding and decoding: one task for each row of patches, on rayon's current pool.

use crate::format::{CodedImage, Header, Image, Limits, Result, write_file, zeroed_bytes};
use crate::reference;
use rayon::prelude::*;

/// Checksum blocks in a task: enough work to be worth handing to another thread.
const BLOCKS_PER_TASK: usize = 16;

pub(crate) fn encode(image: &Image, header: &Header) -> Result<Vec<u8>> {
    let parts = (image.pixels().par_chunks(header.patch_row_bytes()).enumerate())
        .map(|(patch_row, rows)| reference::encode_patch_row(header, patch_row, rows))
        .collect();
    write_file(header, image.metadata(), parts)
}

/// Parses a file and verifies all of its checksums.
pub(crate) fn open<'a>(file: &'a [u8], limits: &Limits) -> Result<CodedImage<'a>> {
    let coded = CodedImage::parse(file, limits)?;
    let blocks = coded.checksum_blocks().into_par_iter().with_min_len(BLOCKS_PER_TASK);
    first_error(blocks.map(|block| coded.verify_block(block)))?;
    Ok(coded)
}

pub(crate) fn decode(file: &[u8], limits: &Limits) -> Result<Image> {
    let coded = open(file, limits)?;
    let mut pixels = zeroed_bytes(coded.header.image_bytes())?;
    let patch_rows = pixels.par_chunks_mut(coded.header.patch_row_bytes()).enumerate();
    first_error(patch_rows.map(|(row, rows)| reference::decode_patch_row(&coded, row, rows)))?;
    coded.image_from(pixels)
}

/// The earliest failure in order, not in time, so that the verdict is the same on every run.
fn first_error(results: impl ParallelIterator<Item = Result<()>>) -> Result<()> {
    results.find_map_first(Result::err).map_or(Ok(()), Err)
}
