//! Threaded encoding and decoding: one task for each row of patches, on rayon's current pool.

mod values;

use crate::format::{
    CodedImage, Header, Image, Limits, Mode, Pieces, Result, write_file, zeroed_bytes,
};
use crate::reference;
use rayon::prelude::*;

/// Checksum blocks in a task: enough work to be worth handing to another thread.
const BLOCKS_PER_TASK: usize = 16;

pub(crate) fn encode(image: &Image, header: &Header) -> Result<Vec<u8>> {
    let mut table = values::ValueTable::default();
    let mut parts = vec![Pieces::default()];
    if header.mode == Mode::Dense {
        table = values::choose(image, header).unwrap_or_default();
        parts[0].push(|piece| piece.extend(table.values.iter().flat_map(|v| v.to_le_bytes())));
    }
    let header = &Header { value_count: table.values.len(), ..*header };
    let patch_rows = (0..header.patch_rows()).into_par_iter();
    parts.par_extend(patch_rows.map(|row| encode_patch_row(image, header, &table.ranks, row)));
    write_file(header, image.metadata(), parts)
}

fn encode_patch_row(image: &Image, header: &Header, ranks: &[u16], patch_row: usize) -> Pieces {
    let rows = &image.pixels()[header.bytes_in(patch_row..patch_row + 1)];
    reference::encode_patch_row(header, ranks, patch_row, rows)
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
