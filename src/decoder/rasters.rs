//! Decodes rasters of any kind, whole or a few rows at a time.

use super::backend::Decoder;
use crate::codec::simd::Level;
use crate::error::{Error, Result};
use crate::image::{Raster, RasterPart, RasterSpec, RowPosition, RowSource};
use crate::layout::{Layout, View};
use crate::memory::zeroed_bytes;
use crate::reader::{Reader, Source};
use std::fmt;
use std::ops::Range;

/// [`DecodedRows`] decodes about this many bytes at once.
const WINDOW_BYTES: u64 = 16 << 20;

/// Decodes all pages and overviews of a file on the CPU's threads, under the default [`Limits`](crate::Limits).
pub fn decode_raster(file: &[u8]) -> Result<Raster> {
    Decoder::on_cpu(Level::best(), None).decode_raster(View::new(file))
}

/// The columns and rows of a crop, as `[x, y, width, height]`. They are wide enough for any that a caller can name.
pub(super) type Crop = [i64; 4];

fn crop_of<T>(view: &View<T>) -> Option<Crop> {
    view.crop.map(|([x, y], (width, height))| [x.into(), y.into(), width.into(), height.into()])
}

impl Decoder {
    /// Verifies and decodes a view, with its samples as they are stored.
    ///
    /// A view that names no page gives all pages. One that names neither a level nor a crop gives all overviews
    /// too. A crop must lie within the image.
    ///
    /// Coordinates in the metadata are corrected to match the view. Metadata that would be false of it is left
    /// out, with a warning in the log. [`Self::rows`] gives those warnings to the caller.
    pub fn decode_raster(&self, view: View<impl Source>) -> Result<Raster> {
        self.decode_part(&view.source.reader(&self.limits)?, &view.of(()), crop_of(&view))
    }

    pub(super) fn decode_part(
        &self,
        reader: &Reader,
        view: &View<()>,
        crop: Option<Crop>,
    ) -> Result<Raster> {
        let rows = DecodedRows::new(self, reader.clone(), view, crop)?;
        for sentence in &rows.left_out {
            log::warn!("{sentence}");
        }
        let spec = &rows.spec;
        let mut samples = zeroed_bytes(spec.decoded_bytes() as usize)?;
        for (level, (_, height)) in (0..).zip(spec.levels()) {
            let start = spec.bytes_in(level as usize) as usize;
            rows.decode(level, 0..spec.pages, 0..height, &mut samples[start..])?;
        }
        Raster::new(rows.spec, samples)
    }

    /// Gives what [`Self::decode_raster`] does, but decodes the rows only as they are asked for, about 16 MiB at a
    /// time. The limits still apply to all of them together.
    pub fn rows<'a>(&'a self, view: View<&'a Reader<'a>>) -> Result<DecodedRows<'a>> {
        DecodedRows::new(self, view.source.clone(), &view.of(()), crop_of(&view))
    }

    /// Verifies and decodes all of a file, a few rows at a time, and keeps none of it.
    pub fn verify(&self, source: impl Source) -> Result<()> {
        let mut rows = DecodedRows::new(self, source.reader(&self.limits)?, &View::new(()), None)?;
        let spec = rows.spec.clone();
        for (level, (_, height)) in (0..).zip(spec.levels()) {
            let mut next = RowPosition::new(level, 0, 0);
            while next.page < spec.pages {
                let Window { pages, rows, .. } = rows.window_at(next)?;
                (next.page, next.row) =
                    if rows.end < height { (pages.start, rows.end) } else { (pages.end, 0) };
            }
        }
        Ok(())
    }
}

/// The rows of a view, decoded as they are asked for. [`Decoder::rows`] makes one.
pub struct DecodedRows<'a> {
    decoder: &'a Decoder,
    reader: Reader<'a>,
    /// This is the place in the file of what `spec` describes. Any overviews in `spec` are whole.
    part: RasterPart,
    spec: RasterSpec,
    left_out: Vec<String>,
    window: Window,
}

/// The rows that were decoded last. They are either some rows of one page, or all rows of some pages.
#[derive(Default)]
struct Window {
    level: u32,
    pages: Range<u32>,
    rows: Range<u32>,
    samples: Vec<u8>,
}

impl<'a> DecodedRows<'a> {
    fn new(
        decoder: &'a Decoder,
        reader: Reader<'a>,
        view: &View<()>,
        crop: Option<Crop>,
    ) -> Result<Self> {
        if view.flip || view.place.is_some() {
            return Err(Error::invalid("a view needs a layout to be flipped or placed"));
        }
        let full = reader.spec();
        let level = view.checked_level(full)?;
        let (level_width, level_height) = full.size_of(level);
        let [x, y, width, height] = crop.unwrap_or([0, 0, level_width.into(), level_height.into()]);
        let is_within = |start: i64, length, side: u32| {
            start >= 0 && length > 0 && start + length <= side.into()
        };
        if !is_within(x, width, level_width) || !is_within(y, height, level_height) {
            return Err(Error::invalid(format!(
                "the crop of {width}x{height} at {x},{y} does not lie within the {level_width}x{level_height} image"
            )));
        }
        let [x, y, width, height] = [x, y, width, height].map(|number| number as u32);
        let part = RasterPart { level, page: view.page, x, y, width, height };
        let mut spec = RasterSpec { width, height, ..full.clone() };
        if view.page.is_some() {
            spec.pages = 1;
        }
        if view.level.is_some() || crop.is_some() {
            spec.overviews.clear();
        }
        decoder.limits.check_raster(&spec)?;
        if spec.pages > 1 || !spec.overviews.is_empty() {
            reader.check_directory()?;
        }
        reader.check_length()?;
        let is_whole =
            level == 0 && (width, height, spec.pages) == (full.width, full.height, full.pages);
        let left_out = if is_whole { Vec::new() } else { spec.metadata.narrow(full, &part) };
        Ok(Self { decoder, reader, part, spec, left_out, window: Window::default() })
    }

    /// A sentence for each piece of metadata that is left out, because it would be false of the view.
    pub fn left_out(&self) -> &[String] {
        &self.left_out
    }

    /// Decodes the same rows of some pages to the start of `samples`.
    fn decode(
        &self,
        level: u32,
        pages: Range<u32>,
        rows: Range<u32>,
        samples: &mut [u8],
    ) -> Result<()> {
        let (RasterPart { x, y, .. }, spec) = (self.part, &self.spec);
        let size = (spec.size_of(level).0, rows.len() as u32);
        let view = View::new(&self.reader).level(self.part.level + level);
        let view = view.crop(x as i32, (y + rows.start) as i32, size.0, size.1);
        let views: Vec<_> = pages.map(|page| view.page(self.part.page.unwrap_or(page))).collect();
        let layout = Layout::stored(size, spec.bands, spec.element);
        self.decoder.decode_batch_into(&views, &layout, samples)?.into_iter().collect()
    }

    /// Gives a window that holds this row, and decodes it if it is not the last one.
    fn window_at(&mut self, RowPosition { level, page, row }: RowPosition) -> Result<&Window> {
        let last = &self.window;
        if last.level != level || !last.pages.contains(&page) || !last.rows.contains(&row) {
            let (height, row_bytes) = (self.spec.size_of(level).1, self.spec.row_bytes(level));
            let most_pages = WINDOW_BYTES / (row_bytes * u64::from(height));
            let (pages, rows) = if most_pages > 0 {
                (page..self.spec.pages.min(page + most_pages as u32), 0..height)
            } else {
                // Windows end where rows of patches do, so that no patch is decoded twice.
                let step = self.reader.head.coding.rows_within(WINDOW_BYTES / row_bytes);
                let start = (self.part.y + row) / step * step;
                (
                    page..page + 1,
                    start.saturating_sub(self.part.y)..height.min(start + step - self.part.y),
                )
            };
            let bytes = (pages.len() * rows.len())
                .saturating_mul(row_bytes.try_into().unwrap_or(usize::MAX));
            let mut samples = std::mem::take(&mut self.window).samples;
            if samples.len() < bytes {
                samples = zeroed_bytes(bytes)?;
            }
            self.decode(level, pages.clone(), rows.clone(), &mut samples)?;
            self.window = Window { level, pages, rows, samples };
        }
        Ok(&self.window)
    }
}

impl RowSource for DecodedRows<'_> {
    fn spec(&self) -> &RasterSpec {
        &self.spec
    }

    fn read_rows(&mut self, mut next: RowPosition, mut samples: &mut [u8]) -> Result<()> {
        let end = next.row + next.count_rows(&self.spec, samples.len())?;
        let row_bytes = self.spec.row_bytes(next.level) as usize;
        while next.row < end {
            let Window { pages, rows, samples: held, .. } = self.window_at(next)?;
            let first =
                (next.page - pages.start) as usize * rows.len() + (next.row - rows.start) as usize;
            let count = rows.end.min(end) - next.row;
            let filled =
                samples.split_off_mut(..count as usize * row_bytes).expect("the rows were counted");
            filled.copy_from_slice(&held[first * row_bytes..][..filled.len()]);
            next.row += count;
        }
        Ok(())
    }

    fn can_rewind(&self) -> bool {
        true
    }
}

impl fmt::Debug for DecodedRows<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "DecodedRows({})", self.spec)
    }
}
