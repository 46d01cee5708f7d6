//! Sorts a TIFF's directories into pages and overviews.

use super::directory::*;
use super::layout::Layout;
use super::parse::Found;
use crate::convert::input::Input;
use crate::convert::inventory::Inventory;
use crate::error::{Error, Result};
use crate::image::tags::split_shape;
use crate::limits::Limits;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

/// MetaMorph gives this tag an entry for each plane of a stack.
const METAMORPH_PLANES: u16 = 33629;
/// Writers align what follows the samples to at most this many bytes.
pub(super) const LONGEST_PADDING: u64 = 16;

// These are the bits of `SUBFILE_TYPE`.
pub(super) const REDUCED: u64 = 1;
const MASK: u64 = 4;

/// A directory that holds one or more pages of a level.
pub(super) struct Part {
    pub directory: Directory,
    pub layout: Layout,
    pub first_page: u32,
}

/// The parts of one level, in the order of their pages.
#[derive(Default)]
pub(super) struct Level(pub Vec<Part>);

impl Level {
    pub fn pages(&self) -> u32 {
        self.0.last().map_or(0, |part| part.first_page.saturating_add(part.layout.slices))
    }

    /// Gives the size and the pixel type, which all parts share.
    pub fn layout(&self) -> &Layout {
        &self.0[0].layout
    }

    pub fn part_of(&self, page: u32) -> &Part {
        &self.0[self.0.partition_point(|part| part.first_page <= page) - 1]
    }

    fn push(&mut self, directory: Directory, layout: Layout) {
        self.0.push(Part { first_page: self.pages(), directory, layout });
    }
}

/// Gives the number of planes that a directory says its series has. ImageJ, tifffile and MetaMorph state one.
pub(super) fn described_planes(directory: &Directory, layout: &Layout) -> Option<u64> {
    let description = directory.text(DESCRIPTION);
    if let Some(planes) = directory.get(METAMORPH_PLANES) {
        return Some(
            (planes.values.len() / crate::TiffTag::bytes_of_type(planes.field_type)?) as u64,
        );
    }
    if description.starts_with("ImageJ=") {
        return description
            .lines()
            .find_map(|line| line.strip_prefix("images="))?
            .trim()
            .parse()
            .ok();
    }
    let mut sides = split_shape(&description)?.0.split(',');
    let samples =
        sides.try_fold(1u64, |samples, side| samples.checked_mul(side.trim().parse().ok()?))?;
    Some(
        samples
            / u64::from(layout.width)
            / u64::from(layout.height)
            / u64::from(layout.pixel.bands),
    )
}

/// Lets a directory stand for a whole stack, if the stack's other planes follow its own without directories.
/// `unclaimed` lists the parts of the file that hold no directory or tag.
fn expand_stack(
    Part { directory, layout, .. }: &mut Part,
    is_only: bool,
    unclaimed: &[Range<u64>],
    inventory: &Inventory,
) -> Result<()> {
    let described =
        described_planes(directory, layout).filter(|&planes| planes != u64::from(layout.slices));
    let Some(planes @ 2..) = described else { return Ok(()) };
    let description = directory.text(DESCRIPTION);
    if description.contains("\"truncated\": true")
        || (is_only && directory.get(METAMORPH_PLANES).is_some())
    {
        return layout.stack(planes);
    } else if !is_only || !description.starts_with("ImageJ=") {
        return Ok(());
    }
    // Programs that take one page out of ImageJ's stack copy its description. No further samples follow then.
    let start = layout.locate(0, 0, 0, 0).map_or(0, |(offset, _)| offset);
    let padding = LONGEST_PADDING.min(layout.slice_bytes().saturating_mul(planes - 1) - 1);
    let end = start.saturating_add(layout.slice_bytes()).saturating_add(padding);
    if layout.coding.is_bare() && unclaimed.iter().any(|gap| gap.contains(&start) && gap.end > end)
    {
        return layout.stack(planes);
    }
    inventory.lacks_pages.set(true);
    inventory.leave_out(format!(
        "the other {} planes that its description counts, which the file lacks",
        planes - 1
    ));
    Ok(())
}

/// Whether one size is the other scaled down, as far as whole pixels allow.
fn is_reduction(small: &Layout, full: &Layout) -> bool {
    let [width, height, full_width, full_height] =
        [small.width, small.height, full.width, full.height].map(u64::from);
    small.pixel == full.pixel
        && width <= full_width
        && height <= full_height
        && (width * full_height).abs_diff(height * full_width) <= full_width + full_height
}

/// Gives the levels, starting with the full size.
pub(super) fn sort(
    found: Vec<Found>,
    flavor: Flavor,
    input: &Input,
    inventory: &Inventory,
    limits: &Limits,
) -> Result<Vec<Level>> {
    let mut found = found.into_iter();
    let first = found.next().ok_or_else(|| Error::corrupt("the TIFF has no image"))?.directory;
    // Aperio's scanners do not mark their smaller images.
    let is_slide = first.text(DESCRIPTION).starts_with("Aperio");
    let mut full = Level::default();
    let layout = Layout::of(&first, flavor, input, limits)?;
    full.push(first, layout);

    let (mut smaller, mut has_thumbnails) = (BTreeMap::<_, Level>::new(), false);
    for Found { directory, is_nested } in found {
        let kind = directory.integer(SUBFILE_TYPE).unwrap_or(0);
        if kind & MASK != 0 {
            let advice = "`gdal_translate -b 1 -b mask -mask none IN OUT`, with a -b for each band, makes it a band";
            return Err(not_supported("a separate mask", advice));
        }
        let is_marked = kind & REDUCED != 0 || is_slide;
        let layout = match Layout::of(&directory, flavor, input, limits) {
            Err(_) if is_marked => {
                has_thumbnails = true;
                continue;
            }
            other => other?,
        };
        let base = full.layout();
        let is_full_size =
            (layout.width, layout.height, layout.pixel) == (base.width, base.height, base.pixel);
        let is_of_pyramid = is_marked || is_nested || (layout.is_tiled && base.is_tiled);
        if is_full_size && !is_nested {
            full.push(directory, layout);
        } else if is_of_pyramid && is_reduction(&layout, base) && (is_marked || !is_full_size) {
            smaller
                .entry(Reverse((layout.width, layout.height)))
                .or_default()
                .push(directory, layout);
        } else if is_marked {
            has_thumbnails = true;
        } else if is_nested {
            let advice = "`tiffcp IN,0 OUT` keeps only the first image";
            return Err(not_supported(
                "sub-images that are no overviews, as camera raw files have,",
                advice,
            ));
        } else {
            let advice = "`tiffsplit IN` writes each page to a file of its own";
            return Err(not_supported("several pages of different sizes or types", advice));
        }
    }

    let (parts, unclaimed) = (std::mem::take(&mut full.0), inventory.unclaimed(input.length));
    let is_only = parts.len() == 1;
    for mut part in parts {
        expand_stack(&mut part, is_only, &unclaimed, inventory)?;
        full.push(part.directory, part.layout);
    }
    let mut levels = vec![full];
    for level in smaller.into_values() {
        let larger = levels.last().expect("the full size is there");
        if level.pages() == larger.pages()
            && level.layout().height <= larger.layout().height
            && levels.len() < 32
        {
            levels.push(level);
        } else {
            has_thumbnails = true;
        }
    }
    if has_thumbnails {
        inventory.leave_out("its thumbnails and other small images that are no overviews");
    }
    Ok(levels)
}
