//! Accounts for the bytes of a TIFF that no directory points to.

use super::directory::{Flavor, not_supported};
use super::pages::{LONGEST_PADDING, Level, described_planes};
use super::parse;
use crate::convert::input::Input;
use crate::convert::inventory::Inventory;
use crate::error::Result;

/// A shorter gap behind the pixels is not taken for a plane.
const SMALLEST_PLANE_BYTES: u64 = 1024;
/// Only this many of a directory's values are looked for in gaps, which bounds the time for a hostile file.
const MOST_SHARED_VALUES: usize = 8;
/// In a cloud-optimised GeoTIFF this follows the header, with the length of a text on how the file is laid out.
const COG_MARK: &[u8] = b"GDAL_STRUCTURAL_METADATA_SIZE=";

/// Claims the chunks, and what writers leave between them that means nothing. Fails if samples lie there.
pub(super) fn claim(
    levels: &[Level],
    flavor: Flavor,
    input: &Input,
    inventory: &Inventory,
) -> Result<()> {
    let header_bytes = 2 * flavor.offset_bytes() as u64;
    let ghost = input.up_to(header_bytes, 43)?;
    let ghost_bytes = ghost
        .strip_prefix(COG_MARK)
        .and_then(|rest| str::from_utf8(rest.get(..6)?).ok()?.parse::<u64>().ok());
    let mut end = 0;
    for part in levels.iter().flat_map(|level| &level.0) {
        end = end.max(part.layout.claim(input, inventory)?);
        if let Some(bytes) = ghost_bytes {
            inventory.claim_at(header_bytes, ghost.len() as u64 + bytes);
            part.layout.claim_frames(inventory);
        }
    }

    // tifffile repeats the values that pages share after each directory, yet points only to the first copy.
    let (shared, magic) = (shared_values(levels, flavor), input.exactly(0, 4)?);
    let most = shared.iter().map(|value| value.len() as u64).sum::<u64>();
    for gap in inventory.unclaimed(input.length) {
        let bytes = input.up_to(gap.start, most.min(gap.end - gap.start))?;
        let mut rest = &bytes[..];
        for _ in &shared {
            let Some(after) = shared.iter().find_map(|value| rest.strip_prefix(&value[..])) else {
                break;
            };
            rest = after;
        }
        inventory.claim_at(gap.start, (bytes.len() - rest.len()) as u64);
        if gap.end - gap.start < 3 * LONGEST_PADDING + header_bytes {
            // Pillow pads each page, and starts each further one with a header that nothing points to.
            let bytes = input.up_to(gap.start, gap.end - gap.start)?;
            let rest = &bytes[bytes.iter().take_while(|&&byte| byte == 0).count()..];
            let rest = if rest.starts_with(&magic) {
                rest.get(header_bytes as usize..).unwrap_or(rest)
            } else {
                rest
            };
            if rest.iter().all(|&byte| byte == 0) {
                inventory.claim_at(gap.start, bytes.len() as u64);
            }
        }
        // Whenever libtiff changes a tag, it writes the directory anew and leaves the old one where it was.
        inventory.claim_at(gap.start, parse::directories_within(gap, flavor, input)?);
    }

    // Planes without a directory lie right after the last listed one. That holds for a stack under one directory,
    // whatever program wrote it, and for a stack whose chain of directories ends early.
    let first = &levels[0].0[0];
    let counts_more =
        described_planes(&first.directory, &first.layout) > Some(levels[0].pages().into());
    let smallest = if counts_more { 1 } else { SMALLEST_PLANE_BYTES };
    for gap in inventory.unclaimed(input.length) {
        if first.layout.coding.is_bare()
            && (counts_more || (levels.len(), levels[0].0.len()) == (1, 1))
            && gap.start == end
            && gap.end - gap.start >= first.layout.slice_bytes().max(smallest)
            && !input.is_zeros(gap)?
        {
            let what = "several pages, as planes that its directory does not list,";
            return Err(not_supported(what, "`tiffcp IN OUT` keeps only the listed ones"));
        }
    }
    Ok(())
}

/// Gives the values that lie outside the last directory of each level, as the file has them, with the longest first.
fn shared_values(levels: &[Level], flavor: Flavor) -> Vec<Vec<u8>> {
    let mut values = Vec::new();
    for part in levels.iter().filter_map(|level| level.0.last()) {
        let outside =
            part.directory.tags.values().filter(|tag| tag.values.len() > flavor.offset_bytes());
        for tag in outside.take(MOST_SHARED_VALUES) {
            flavor.reorder_values(values.push_mut(tag.values.clone()), tag.field_type);
        }
    }
    values.sort_by_key(|value: &Vec<u8>| std::cmp::Reverse(value.len()));
    values
}
