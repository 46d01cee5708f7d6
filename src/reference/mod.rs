//! Plain scalar codecs: `docs/format.md` in code, and the oracle for every faster path.

pub(crate) mod array;
pub(crate) mod bits;
pub(crate) mod dense;
pub(crate) mod paeth;
mod patch;

use crate::format::{CodedImage, Error, Header, Image, Method, Pieces, Result};
use crate::memory::zeroed_bytes;
use patch::Patch;
use std::ops::Range;

/// A stream broke the rules of its mode.
pub(crate) struct Damaged;

pub(crate) fn decode(coded: &CodedImage) -> Result<Image> {
    coded.checksum_blocks().try_for_each(|block| coded.verify_block(block))?;
    let mut pixels = zeroed_bytes(coded.header.image_bytes())?;
    for (patch_row, rows) in pixels.chunks_mut(coded.header.patch_row_bytes()).enumerate() {
        decode_patch_row(coded, patch_row, &coded.header.window().columns, rows)?;
    }
    coded.image_from(pixels)
}

/// Decodes some patches of one row into `rows`, the whole pixel rows that it covers.
pub(crate) fn decode_patch_row(
    coded: &CodedImage,
    patch_row: usize,
    columns: &Range<usize>,
    rows: &mut [u8],
) -> Result<()> {
    let header = &coded.header;
    match header.method {
        Method::Dense => dense::decode_row(coded, patch_row, columns, rows),
        Method::Paeth => header.patches_at(patch_row, columns).try_for_each(|number| {
            let rect = header.patch_rect(number);
            let patch = paeth::decode(header, rect, coded.paeth_patch(number));
            patch.map_err(|Damaged| Error::damaged_patch(number))?.store(header, rect, rows);
            Ok(())
        }),
    }
}

/// Encodes one row of patches from `rows`, the pixel rows that it covers. `ranks` gives each
/// sample's place in the value table, if there is one.
pub(crate) fn encode_patch_row(
    header: &Header,
    ranks: &[u16],
    patch_row: usize,
    rows: &[u8],
) -> Pieces {
    let mut pieces = Pieces::default();
    match header.method {
        Method::Dense => {
            pieces.push(|piece| dense::encode_row(header, ranks, patch_row, rows, piece))
        }
        Method::Paeth => header.patches_in(patch_row..patch_row + 1).for_each(|number| {
            pieces.push(|piece| paeth::encode(header, header.patch_rect(number), rows, piece));
        }),
    }
    pieces
}
