//! Carries a TIFF's tags in metadata, and gives them back.
//!
//! A tag is carried unless our writer would write the same one anyway, or it only lays out the samples, or it
//! points to other places in the file.

use super::directory::*;
use super::layout::Layout;
use super::pages::{Level, Part};
use crate::convert::carried::{XMP_KEYWORD, exif_with_orientation, put_text, take_text, xmp_chunk};
use crate::convert::inventory::Inventory;
use crate::image::tags::{ASCII, BYTE, DIRECTORY, DIRECTORY8, RATIONAL, UNDEFINED, split_shape};
use crate::image::{Metadata, RasterSpec, TiffTag};

// Two tags travel as PNG's `tEXt` chunks, which start with these keywords.
const DESCRIPTION_KEYWORD: &[u8] = b"Description\0";
const SOFTWARE_KEYWORD: &[u8] = b"Software\0";

const RESOLUTION_UNIT: u16 = 296;
const PAGE_NUMBER: u16 = 297;
/// This value of `EXTRA_SAMPLES` stands for alpha that the colours are not multiplied by.
const UNASSOCIATED_ALPHA: u64 = 2;

/// Whether a tag lays out or compresses the samples, which a writer does in its own way.
pub(super) fn is_layout(number: u16) -> bool {
    matches!(number, WIDTH | HEIGHT | COMPRESSION | FILL_ORDER | STRIP_OFFSETS | BANDS..=STRIP_LENGTHS | PREDICTOR)
        || matches!(number, TILE_WIDTH..=TILE_LENGTHS | SUB_DIRECTORIES | SAMPLE_FORMAT | JPEG_TABLES)
        // Some of these are the options of fax compression.
        || matches!(number, IMAGE_DEPTH | TILE_DEPTH | 292 | 293)
}

/// Whether the samples would be misread without a tag.
pub(super) fn shapes_samples(number: u16) -> bool {
    is_layout(number) || matches!(number, BITS | PHOTOMETRIC | PLANAR | COLOR_MAP | EXTRA_SAMPLES)
}

/// Whether a tag holds offsets into its file, which would be false in another. Beside TIFF's own and EXIF's,
/// these are the tags of Olympus, MetaMorph, FluoView, Zeiss, DNG's makers and Hamamatsu.
pub(super) fn holds_offsets(tag: &TiffTag) -> bool {
    matches!(tag.field_type, DIRECTORY | DIRECTORY8)
        || matches!(tag.number, 288 | 289 | 400 | 513 | 514 | 519..=521 | 34665 | 34853 | 40965)
        || matches!(
            tag.number,
            33560 | 33628..=33631 | 34361 | 34362 | 34412 | 50740 | 65426 | 65432
        )
}

/// Whether a tag says what most writers say of every image: that it is upright, and has no resolution.
pub(in crate::convert) fn says_nothing(tag: &TiffTag) -> bool {
    match tag.number {
        SUBFILE_TYPE | PAGE_NUMBER => tag.integers().next() == Some(0),
        ORIENTATION | RESOLUTION_UNIT => tag.integers().eq([1]),
        X_RESOLUTION | Y_RESOLUTION => tag.values.len() == 8 && tag.values[..4] == tag.values[4..],
        _ => false,
    }
}

/// The description that tifffile gives every plain image.
fn shape_description(width: u32, height: u32, bands: u32) -> String {
    match bands {
        1 => format!("{{\"shape\": [{height}, {width}]}}"),
        _ => format!("{{\"shape\": [{height}, {width}, {bands}]}}"),
    }
}

/// Whether both TIFF and PNG can hold these bytes as text.
fn is_plain_text(text: &[u8]) -> bool {
    text.iter().all(|byte| (b' '..=b'~').contains(byte))
}

/// The palette that stands for gray in which 0 is white.
fn white_to_black(bits: u32) -> Vec<[u8; 3]> {
    let largest = (1 << bits) - 1;
    (0..=largest).map(|sample: u32| [(255 - sample * 255 / largest) as u8; 3]).collect()
}

/// The tags that say what the bands mean, for a raster that carries none.
pub(super) fn implied_colors(spec: &RasterSpec, bits: u32) -> Directory {
    let mut directory = Directory::default();
    let photometric = match (&spec.metadata.palette, spec.bands) {
        (Some(palette), _) if *palette == white_to_black(bits) => WHITE_IS_ZERO,
        (Some(palette), _) => {
            let color = |index| palette.get(index).unwrap_or(&[0; 3]);
            let map = (0..3).flat_map(|channel| {
                (0..1 << bits).map(move |index| 257 * u64::from(color(index)[channel]))
            });
            directory.set(COLOR_MAP, &map.collect::<Vec<_>>());
            PALETTE
        }
        (None, 3 | 4) => RGB,
        (None, _) => BLACK_IS_ZERO,
    };
    directory.set(PHOTOMETRIC, &[photometric]);
    match spec.bands {
        1 | 3 => {}
        2 | 4 => directory.set(EXTRA_SAMPLES, &[UNASSOCIATED_ALPHA]),
        bands => directory.set(EXTRA_SAMPLES, &vec![0; bands as usize - 1]),
    }
    directory
}

/// Gives the tags that stay true in a rewritten file, and reports the others as left out.
fn portable_tags(
    Part { directory, layout, .. }: &Part,
    spec: &RasterSpec,
    inventory: &Inventory,
) -> Directory {
    let is_ycbcr = directory.integer(PHOTOMETRIC) == Some(YCBCR) && !layout.coding.is_ycbcr_jpeg;
    let mut portable = Directory::default();
    for tag in directory.tags.values() {
        match tag.number {
            number if is_layout(number) => {}
            BITS => {}
            PLANAR if layout.planes == 1 => {}
            529..=532 if !is_ycbcr => {}
            _ if holds_offsets(tag) => inventory.leave_out(tag.meaning()),
            _ => portable.insert(tag.clone()),
        }
    }
    if spec.metadata.max_sample.is_some() {
        portable.set(BITS, &[layout.pixel.bits.into()]);
    }
    if layout.coding.is_ycbcr_jpeg {
        portable.set(PHOTOMETRIC, &[RGB]);
    }
    if let Some(description) = portable.tags.get_mut(&DESCRIPTION).filter(|_| layout.slices > 1) {
        // Every page is written with a directory of its own.
        let mark = b", \"truncated\": true";
        if let Some(at) = description.values.windows(mark.len()).position(|text| text == mark) {
            description.values.drain(at..at + mark.len());
        }
    }
    portable
}

/// Puts the tags of all levels into the metadata, and names in the inventory those that it cannot.
pub(super) fn carry(
    levels: &[Level],
    flavor: Flavor,
    spec: &mut RasterSpec,
    inventory: &Inventory,
) {
    let parts = &levels[0].0;
    let pages: Vec<_> = parts.iter().map(|part| portable_tags(part, spec, inventory)).collect();
    let mut common = pages[0].clone();
    common.tags.retain(|number, tag| {
        // In a stack under one directory, these describe the whole and belong on the first page alone.
        let is_of_stack =
            parts[0].layout.slices > 1 && matches!(*number, DESCRIPTION | 50838 | 50839);
        !is_of_stack && pages.iter().all(|page| page.get(*number) == Some(tag))
    });
    let mut own = Vec::new();
    for (page, part) in pages.into_iter().zip(parts) {
        let tags = page.tags.into_values().filter(|tag| common.get(tag.number).is_none());
        own.extend(tags.map(|tag| TiffTag { page: Some(part.first_page), ..tag }));
    }
    spec.metadata.tiff_overview_tags = overview_tags(levels, spec, inventory);

    let colors_vary =
        own.iter().any(|tag| matches!(tag.number, PHOTOMETRIC | EXTRA_SAMPLES | COLOR_MAP));
    if !colors_vary {
        lift_colors(&mut common, spec, parts[0].layout.pixel.bits);
    }
    lift_others(&mut common, spec);
    // Without a unit, TIFF counts a resolution in inches.
    let counts_inches = common.get(X_RESOLUTION).is_some() && common.get(RESOLUTION_UNIT).is_none();
    let tags: Vec<TiffTag> = common.tags.into_values().chain(own).collect();
    if counts_inches || !tags.iter().all(says_nothing) {
        let is_opaque =
            |tag: &TiffTag| tag.number >= 32768 && matches!(tag.field_type, BYTE | UNDEFINED);
        spec.metadata.tiff_is_big_endian = flavor.is_big_endian && tags.iter().any(is_opaque);
        spec.metadata.tiff_tags = tags;
    }
}

/// Gives the tags that all overviews have and the full size lacks, such as GDAL's record of how they were made.
fn overview_tags(levels: &[Level], spec: &RasterSpec, inventory: &Inventory) -> Vec<TiffTag> {
    let mut shared = None;
    for part in levels[1..].iter().flat_map(|level| &level.0) {
        let Part { directory: full, layout: full_layout, .. } = levels[0].part_of(part.first_page);
        // A resolution that shrinks with the image tells nothing new.
        let is_scaled = |tag: &TiffTag, side: fn(&Layout) -> u32| {
            let share = full
                .get(tag.number)
                .and_then(ratio_in)
                .zip(ratio_in(tag))
                .map(|(full, own)| own / full);
            share.is_some_and(|share| {
                (share * f64::from(side(full_layout)) - f64::from(side(&part.layout))).abs() <= 1.0
            })
        };
        let is_own = |tag: &TiffTag| {
            let is_shape = tag.number == DESCRIPTION && tag.values.starts_with(b"{\"shape\"");
            let follows_from_size = match tag.number {
                X_RESOLUTION => is_scaled(tag, |layout| layout.width),
                Y_RESOLUTION => is_scaled(tag, |layout| layout.height),
                _ => is_shape,
            };
            let is_made_up = follows_from_size || says_nothing(tag) || !suits_overviews(tag);
            !is_made_up && full.get(tag.number) != Some(tag)
        };
        let own: Vec<_> =
            portable_tags(part, spec, inventory).tags.into_values().filter(is_own).collect();
        let shared = shared.get_or_insert_with(|| own.clone());
        if *shared != own {
            inventory.leave_out("the tags of its overviews");
            return Vec::new();
        }
    }
    shared.unwrap_or_default()
}

fn ratio_in(tag: &TiffTag) -> Option<f64> {
    let &[above, below] = tag.values.as_chunks().0 else { return None };
    Some(f64::from(u32::from_le_bytes(above)) / f64::from(u32::from_le_bytes(below)))
}

/// Gives an overview's description, if the full size has tifffile's. tifffile needs each level to state its shape.
pub(super) fn shape_of_overview(
    full: &Directory,
    spec: &RasterSpec,
    level: u32,
) -> Option<TiffTag> {
    let (description, (width, height)) = (full.text(DESCRIPTION), spec.size_of(level));
    let mut sides: Vec<_> = split_shape(&description)?.0.split(", ").map(String::from).collect();
    let at = sides
        .windows(2)
        .rposition(|pair| pair == [spec.height, spec.width].map(|side| side.to_string()))?;
    (sides[at], sides[at + 1]) = (height.to_string(), width.to_string());
    Some(TiffTag::new(
        DESCRIPTION,
        ASCII,
        format!("{{\"shape\": [{}]}}\0", sides.join(", ")).into(),
    ))
}

/// Whether overviews may have a tag that the full size lacks.
pub(super) fn suits_overviews(tag: &TiffTag) -> bool {
    !shapes_samples(tag.number) && tag.number != SUBFILE_TYPE && !holds_offsets(tag)
}

/// Moves a palette to the metadata's own field, and removes the tags that [`implied_colors`] gives back.
fn lift_colors(tags: &mut Directory, spec: &mut RasterSpec, bits: u32) {
    let (photometric, map) = (tags.integer(PHOTOMETRIC), tags.integers(COLOR_MAP));
    if (spec.element, spec.bands) == (crate::Element::U8, 1) {
        let entries = map.len() / 3;
        if photometric == Some(WHITE_IS_ZERO) {
            spec.metadata.palette = Some(white_to_black(bits));
        } else if photometric == Some(PALETTE) && entries > 0 {
            // Some programs write 8-bit colours where 16 belong.
            let shift = if map.iter().all(|&value| value < 256) { 0 } else { 8 };
            let color =
                |index| [0, 1, 2].map(|channel| (map[channel * entries + index] >> shift) as u8);
            spec.metadata.palette = Some((0..entries.min(1 << bits)).map(color).collect());
        }
    }
    let implied = implied_colors(spec, bits);
    let is_implied = |tags: &Directory, number| tags.integers(number) == implied.integers(number);
    // A fourth band beside RGB is alpha, unless the file says otherwise.
    let is_rgba = photometric == Some(RGB) && spec.bands == 4 && tags.get(EXTRA_SAMPLES).is_none();
    if is_implied(tags, PHOTOMETRIC) && (is_rgba || is_implied(tags, EXTRA_SAMPLES)) {
        tags.tags.retain(|number, _| !matches!(*number, PHOTOMETRIC | EXTRA_SAMPLES));
    }
    if is_implied(tags, COLOR_MAP) {
        tags.tags.remove(&COLOR_MAP);
    }
}

/// Moves the tags that other formats have too to the metadata's own fields.
fn lift_others(tags: &mut Directory, spec: &mut RasterSpec) {
    let shape = shape_description(spec.width, spec.height, spec.bands);
    let (is_single, metadata) = (spec.pages == 1, &mut spec.metadata);
    tags.tags.retain(|number, tag| {
        match (*number, tag.integers().next()) {
            _ if tag.values.is_empty() => return true,
            (DESCRIPTION, _) if is_single && tag.text() == shape => {
                put_text(metadata, DESCRIPTION_KEYWORD, shape.as_bytes())
            }
            (SOFTWARE, _) if is_plain_text(tag.text().as_bytes()) => {
                put_text(metadata, SOFTWARE_KEYWORD, tag.text().as_bytes())
            }
            (ORIENTATION, Some(turn @ 2..=8)) => {
                metadata.exif = Some(exif_with_orientation(turn as u8))
            }
            (XMP, _) => metadata.png_chunks.push(xmp_chunk(&tag.values)),
            (ICC_PROFILE, _) => metadata.icc_profile = Some(tag.values.clone()),
            _ => return true,
        }
        false
    });
}

/// Undoes [`lift_others`]: takes out of `left` what every page gets as a tag.
pub(super) fn from_fields(spec: &RasterSpec, left: &mut Metadata) -> Directory {
    let mut tags = Directory::default();
    // Programs act on a description, so one that a crop has made false is not written.
    let shape = shape_description(spec.width, spec.height, spec.bands);
    let description = take_text(left, (b"tEXt", DESCRIPTION_KEYWORD), |text| {
        spec.pages == 1 && text == shape.as_bytes()
    });
    let software = take_text(left, (b"tEXt", SOFTWARE_KEYWORD), is_plain_text);
    let closed = |text: Option<Vec<u8>>| text.map(|text| [text, vec![0]].concat());
    let one =
        || spec.metadata.tiff_tags.is_empty().then(|| [1u32, 1].map(u32::to_le_bytes).concat());
    for (number, field_type, values) in [
        (DESCRIPTION, ASCII, closed(description)),
        (SOFTWARE, ASCII, closed(software)),
        (XMP, BYTE, take_text(left, (b"iTXt", XMP_KEYWORD), |_| true)),
        (ICC_PROFILE, UNDEFINED, left.icc_profile.take()),
        (X_RESOLUTION, RATIONAL, one()),
        (Y_RESOLUTION, RATIONAL, one()),
    ] {
        tags.tags.extend(values.map(|values| (number, TiffTag::new(number, field_type, values))));
    }
    if spec.metadata.tiff_tags.is_empty() {
        tags.set(RESOLUTION_UNIT, &[1]);
    }
    if let Some(turn) = (2..=8).find(|&turn| left.exif == Some(exif_with_orientation(turn))) {
        tags.set(ORIENTATION, &[turn.into()]);
        left.exif = None;
    }
    tags
}

fn carried(spec: &RasterSpec, number: u16) -> impl Iterator<Item = u64> {
    spec.metadata
        .tiff_tags
        .iter()
        .filter(move |tag| tag.number == number)
        .flat_map(TiffTag::integers)
}

/// Names the colour model of a raster that would look wrong as gray or RGB.
pub(in crate::convert) fn foreign_colors(spec: &RasterSpec) -> Option<&'static str> {
    let model = spec.metadata.foreign_color_model();
    model.or(carried(spec, EXTRA_SAMPLES).any(|kind| kind == 1).then_some("premultiplied alpha"))
}

/// Names bands that are neither gray, nor red, green and blue, nor alpha.
pub(in crate::convert) fn foreign_bands(spec: &RasterSpec) -> Option<&'static str> {
    carried(spec, PHOTOMETRIC).find_map(|photometric| match (photometric, spec.bands) {
        (11.., _) => Some("a colour model such as a camera's Bayer pattern"),
        (_, 2..) => Some("extra channels that are not alpha"),
        _ => None,
    })
}
