//! What becomes of a raster's metadata when only a part of the raster is kept.

use super::metadata::Metadata;
use super::spec::RasterSpec;
use super::tags::{DOUBLE, ExrAttribute, RATIONAL, TiffTag, split_shape};
use std::collections::BTreeSet;

/// A rectangle of one level of a raster, in that level's pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RasterPart {
    pub level: u32,
    /// Without a page, the part has all pages.
    pub page: Option<u32>,
    pub x: u32,
    pub y: u32,
    pub width: u32,
    pub height: u32,
}

// These are the numbers of GeoTIFF's tags.
const PIXEL_SCALE: u16 = 33550;
const TIE_POINTS: u16 = 33922;
const TRANSFORMATION: u16 = 34264;
const GEO_KEYS: u16 = 34735;
/// This key has the value 2 if coordinates name the centres of pixels, and not their corners.
const RASTER_TYPE_KEY: u64 = 1025;

/// How a part differs from its raster.
struct Change {
    /// The part's first pixel, in the pixels of its level.
    origin: [u32; 2],
    /// A pixel of the part spans this many pixels of the full size, across and down.
    scale: [f64; 2],
    /// Whether pixels are cut off or scaled.
    is_reshaped: bool,
    loses_pages: bool,
    /// It is 0.5 if GeoTIFF's coordinates name the centres of pixels, and else 0.
    centre: f64,
    /// The model's units for each pixel of the full size, if the file states them.
    pixel_scale: Option<Vec<f64>>,
}

impl Metadata {
    /// Makes the metadata of `full` true of a part that lies within it. Gives a sentence for each thing dropped.
    pub(crate) fn narrow(&mut self, full: &RasterSpec, part: &RasterPart) -> Vec<String> {
        let find = |number| self.tiff_tags.iter().find(|tag| tag.number == number);
        let keys: Vec<u64> = find(GEO_KEYS).into_iter().flat_map(TiffTag::integers).collect();
        let names_centres = keys.chunks(4).any(|key| key == [RASTER_TYPE_KEY, 0, 1, 2]);
        let (width, height) = full.size_of(part.level);
        let mut change = Change {
            origin: [part.x, part.y],
            scale: [(full.width, width), (full.height, height)]
                .map(|(whole, level)| f64::from(whole) / f64::from(level)),
            is_reshaped: (part.width, part.height) != (full.width, full.height),
            loses_pages: part.page.is_some() && full.pages > 1,
            centre: if names_centres { 0.5 } else { 0.0 },
            pixel_scale: None,
        };
        if !change.is_reshaped && !change.loses_pages {
            return Vec::new();
        }

        if change.is_reshaped {
            self.tiff_overview_tags.clear();
        }
        let mut dropped = BTreeSet::new();
        let scales: std::collections::HashMap<_, _> = (self.tiff_tags.iter())
            .filter(|tag| tag.number == PIXEL_SCALE)
            .map(|tag| (tag.page, doubles(tag)))
            .collect();
        self.tiff_tags.retain_mut(|tag| {
            let is_of_part = part.page.is_none() || tag.page.is_none() || tag.page == part.page;
            // The first page's description and ImageJ's metadata speak for all pages.
            if !is_of_part && (tag.page != Some(0) || !matches!(tag.number, 270 | 50838 | 50839)) {
                return false;
            }
            if tag.number == TIE_POINTS {
                let scale = scales.get(&tag.page).or(scales.get(&None));
                change.pixel_scale = scale.cloned().flatten().filter(|scale| scale.len() >= 2);
            }
            let is_kept = change.correct_tag(tag, &mut dropped).is_some();
            if !is_kept && !is_only_shape(tag) {
                dropped.insert(tag.meaning());
            }
            tag.page = tag.page.filter(|_| part.page.is_none());
            is_kept && (is_of_part || tag.text().starts_with("ImageJ="))
        });
        self.exr_attributes.retain_mut(|attribute| {
            if let Some(page) = part.page
                && std::mem::take(&mut attribute.page) != page
            {
                return false;
            }
            let is_kept = change.correct_attribute(attribute, part).is_some();
            if !is_kept {
                dropped.insert(format!("its attribute {}", attribute.name.escape_ascii()));
            }
            is_kept
        });
        self.png_chunks.retain(|(name, content)| {
            let (is_false, what) = match name {
                // tifffile's description of a plain image tells nothing but its size.
                b"tEXt" if content.starts_with(b"Description\0{\"shape\": [") => return false,
                b"pHYs" | b"sCAL" => (change.is_scaled(), "its resolution"),
                b"oFFs" => (change.is_scaled() || change.origin != [0; 2], "its position"),
                _ => return true,
            };
            dropped.extend(is_false.then(|| what.into()));
            !is_false
        });
        let sentence = |what| format!("{what} may not be true of this part, and is left out");
        dropped.into_iter().map(sentence).collect()
    }
}

/// Whether a tag is tifffile's description, with nothing in it but the array's shape.
fn is_only_shape(tag: &TiffTag) -> bool {
    tag.number == 270 && split_shape(&tag.text()).is_some_and(|(_, rest)| rest == "}")
}

fn doubles(tag: &TiffTag) -> Option<Vec<f64>> {
    let values = tag.values.as_chunks().0.iter().copied().map(f64::from_le_bytes);
    (tag.field_type == DOUBLE).then(|| values.collect())
}

/// Removes the lines of a text that `is_false` picks. Tells whether there were any.
fn remove_lines(tag: &mut TiffTag, is_false: impl Fn(&[u8]) -> bool) -> bool {
    let lines = tag.values.split_inclusive(|&byte| byte == b'\n');
    let mut kept = lines.filter(|line| !is_false(line)).collect::<Vec<_>>().concat();
    if kept.len() == tag.values.len() {
        return false;
    }
    if kept.last() != Some(&0) {
        kept.push(0);
    }
    tag.values = kept;
    true
}

impl Change {
    fn is_scaled(&self) -> bool {
        self.scale != [1.0; 2]
    }

    /// Gives the raster coordinate that the full size has where the part has 0, along one axis.
    fn start(&self, axis: usize) -> f64 {
        (f64::from(self.origin[axis]) + self.centre) * self.scale[axis] - self.centre
    }

    /// Corrects a tag, or gives `None` if it must go. What it takes out of a tag is named in `dropped`.
    fn correct_tag(&self, tag: &mut TiffTag, dropped: &mut BTreeSet<String>) -> Option<()> {
        match tag.number {
            270 => return self.correct_description(tag, dropped),
            // These count pages, or hold something for each page or at some place.
            297 => return (!self.loses_pages).then_some(()),
            50838 | 50839 => return None,
            _ if !self.is_reshaped => {}
            282 | 283 if self.is_scaled() => {
                let words = tag.values.as_chunks().0.iter().copied().map(u32::from_le_bytes);
                let [above, below] = words.map(f64::from).collect::<Vec<_>>().try_into().ok()?;
                let below = below * self.scale[usize::from(tag.number - 282)];
                // Both numbers are stretched to fill their 32 bits, so that rounding loses little.
                let stretch = (31.0 - above.max(below).log2()).floor().exp2();
                let words = [above, below].map(|number| (number * stretch).round() as u32);
                tag.values = words.map(u32::to_le_bytes).concat();
                return (tag.field_type == RATIONAL).then_some(());
            }
            286 | 287 if self.origin != [0; 2] => return None,
            PIXEL_SCALE | TIE_POINTS | TRANSFORMATION | 50844 => {
                let mut values = doubles(tag)?;
                self.correct_coordinates(tag.number, &mut values)?;
                tag.values = values.into_iter().flat_map(f64::to_le_bytes).collect();
            }
            42112 => {
                let is_statistic =
                    |line: &[u8]| line.windows(11).any(|word| word == b"STATISTICS_");
                if remove_lines(tag, is_statistic) {
                    dropped.insert("GDAL's record of its statistics".into());
                    return tag.text().contains("</GDALMetadata>").then_some(());
                }
            }
            // The tags of TIFF itself and these others hold no coordinates. A private tag may.
            ..32768 | 33432 | 33723 | 34735..=34737 | 42113 => {}
            _ => return None,
        }
        Some(())
    }

    fn correct_description(&self, tag: &mut TiffTag, dropped: &mut BTreeSet<String>) -> Option<()> {
        let text = tag.text();
        if !text.starts_with("ImageJ=") {
            let states_size =
                ["{", "<", "shape=", "Aperio"].iter().any(|start| text.starts_with(start));
            return (!states_size && !text.contains("<OME")).then_some(());
        }
        let has_key =
            |line: &[u8], keys: &[&str]| keys.iter().any(|key| line.starts_with(key.as_bytes()));
        let counts =
            ["images=", "channels=", "slices=", "frames=", "hyperstack=", "mode=", "zorigin="];
        if self.loses_pages && remove_lines(tag, |line| has_key(line, &counts)) {
            dropped.insert("ImageJ's arrangement of its pages".into());
        }
        if self.is_reshaped && remove_lines(tag, |line| has_key(line, &["xorigin=", "yorigin="])) {
            dropped.insert("ImageJ's origin".into());
        }
        Some(())
    }

    fn correct_coordinates(&self, number: u16, values: &mut [f64]) -> Option<()> {
        for axis in 0..2 {
            let (start, scale) = (self.start(axis), self.scale[axis]);
            match (number, values.len(), &self.pixel_scale) {
                (PIXEL_SCALE, 2.., _) => values[axis] *= scale,
                // The point moves to the part's corner, where some programs expect it. The model's Y runs upwards.
                (TIE_POINTS, 6, Some(pixel_scale)) => {
                    let step = [pixel_scale[0], -pixel_scale[1]][axis];
                    values[3 + axis] += (start - std::mem::take(&mut values[axis])) * step;
                }
                (TIE_POINTS, ..) => {
                    for point in values.chunks_exact_mut(6) {
                        point[axis] = (point[axis] - start) / scale;
                    }
                }
                (TRANSFORMATION, 16, _) => {
                    for row in values.chunks_mut(4) {
                        row[3] += row[axis] * start;
                        row[axis] *= scale;
                    }
                }
                // An RPC model has the offsets of line and sample at 2 and 3, and their scales at 7 and 8. It
                // counts from the centre of the first pixel.
                (50844, 92, _) => {
                    let offset = &mut values[3 - axis];
                    *offset = (*offset + 0.5) / scale - 0.5 - f64::from(self.origin[axis]);
                    values[8 - axis] /= scale;
                }
                _ => return None,
            }
        }
        Some(())
    }

    /// Corrects an attribute, or gives `None` if it must go.
    fn correct_attribute(&self, attribute: &mut ExrAttribute, part: &RasterPart) -> Option<()> {
        match &attribute.name[..] {
            _ if !self.is_reshaped => Some(()),
            b"preview" | b"envmap" => None,
            b"dataWindow" | b"displayWindow" | b"originalDataWindow" => {
                let words = attribute.value.as_chunks().0.iter().copied().map(i32::from_le_bytes);
                // A window has its least x and y, and then its greatest.
                let mut window: [i32; 4] = words.collect::<Vec<_>>().try_into().ok()?;
                for axis in 0..2 {
                    let scaled = |edge: f64| (edge / self.scale[axis]).round() as i32;
                    window[axis] = scaled(window[axis].into());
                    window[axis + 2] = scaled(f64::from(window[axis + 2]) + 1.0)
                        .saturating_sub(1)
                        .max(window[axis]);
                    if attribute.name == b"dataWindow" {
                        let size = [part.width, part.height][axis];
                        window[axis] = window[axis].checked_add_unsigned(self.origin[axis])?;
                        window[axis + 2] = window[axis].checked_add_unsigned(size - 1)?;
                    }
                }
                attribute.value = window.map(i32::to_le_bytes).concat();
                Some(())
            }
            b"xDensity" => (!self.is_scaled()).then_some(()),
            _ => Some(()),
        }
    }
}
