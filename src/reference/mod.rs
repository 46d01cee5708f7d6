//! Plain scalar codecs: `docs/format.md` in code, and the oracle for every faster path.

mod paeth;
mod patch;

use crate::format::{CodedImage, CodedPatches, Error, Header, Image, Mode, Result, zeroed_bytes};
use patch::Patch;

/// A stream broke the rules of its mode.
struct Damaged;

pub(crate) fn decode(coded: &CodedImage) -> Result<Image> {
    coded.checksum_blocks().try_for_each(|block| coded.verify_block(block))?;
    let mut pixels = zeroed_bytes(coded.header.image_bytes())?;
    for (patch_row, rows) in pixels.chunks_mut(coded.header.patch_row_bytes()).enumerate() {
        decode_patch_row(coded, patch_row, rows)?;
    }
    coded.image_from(pixels)
}

/// Decodes one row of patches into `rows`, the pixel rows that it covers.
pub(crate) fn decode_patch_row(
    coded: &CodedImage,
    patch_row: usize,
    rows: &mut [u8],
) -> Result<()> {
    let header = &coded.header;
    for number in header.patches_in(patch_row..patch_row + 1) {
        let rect = header.patch_rect(number);
        let patch = match header.mode {
            Mode::Paeth => paeth::decode(header, rect, coded.stream(number)),
        };
        patch.map_err(|Damaged| Error::damaged_patch(number))?.store(header, rect, rows);
    }
    Ok(())
}

/// Encodes one row of patches from `rows`, the pixel rows that it covers.
pub(crate) fn encode_patch_row(header: &Header, patch_row: usize, rows: &[u8]) -> CodedPatches {
    let mut coded = CodedPatches::default();
    for number in header.patches_in(patch_row..patch_row + 1) {
        let rect = header.patch_rect(number);
        coded.push(|stream| match header.mode {
            Mode::Paeth => paeth::encode(header, rect, rows, stream),
        });
    }
    coded
}
