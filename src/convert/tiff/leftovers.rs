//! Accounts for the bytes of a TIFF that no directory points to.

use super::directory::{Flavor, X_RESOLUTION, Y_RESOLUTION, not_supported};
use super::pages::Level;
use super::parse;
use crate::convert::input::Input;
use crate::convert::inventory::Inventory;
use crate::error::Result;

/// A shorter gap behind the pixels is not taken for a plane.
const SMALLEST_PLANE_BYTES: u64 = 1024;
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

    // tifffile writes a stack's resolution after each directory, and has them all point to the first copy.
    let first = &levels[0].0[0];
    let resolution =
        [X_RESOLUTION, Y_RESOLUTION].into_iter().flat_map(|number| first.directory.get(number));
    let mut resolution: Vec<u8> =
        resolution.flat_map(|tag| tag.values.iter().take(8)).copied().collect();
    flavor.reorder(&mut resolution, 4);
    for gap in inventory.unclaimed(input.length) {
        if input.up_to(gap.start, resolution.len() as u64)? == resolution {
            inventory.claim_at(gap.start, resolution.len() as u64);
        }
        // Whenever libtiff changes a tag, it writes the directory anew and leaves the old one where it was.
        inventory.claim_at(gap.start, parse::directories_within(gap, flavor, input)?);
    }

    // Whatever program wrote it, a stack under one directory has its other planes right after the first.
    for gap in inventory.unclaimed(input.length) {
        if first.layout.coding.is_bare()
            && (levels.len(), levels[0].0.len(), gap.start) == (1, 1, end)
            && gap.end - gap.start >= first.layout.slice_bytes().max(SMALLEST_PLANE_BYTES)
            && !input.is_zeros(gap)?
        {
            let what = "several pages, as planes that its directory does not list,";
            return Err(not_supported(what, "`tiffcp IN OUT` keeps only the first"));
        }
    }
    Ok(())
}
