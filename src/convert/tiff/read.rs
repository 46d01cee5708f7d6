//! Opens a TIFF, and puts its rows together from its chunks.

use super::directory::NO_DATA;
use super::layout::Layout;
use super::pages::{self, Level};
use super::stream::Stream;
use super::{chunk, leftovers, parse, tags};
use crate::convert::input::Input;
use crate::convert::inventory::Inventory;
use crate::convert::rows::Rows;
use crate::convert::samples::{maximum_of, set_maximum};
use crate::error::Result;
use crate::image::{Element, RasterSpec, RowPosition, RowSource};
use crate::limits::Limits;
use crate::memory::zeroed_bytes;
use std::collections::HashMap;

/// A chunk of more bytes than this is read in pieces, if its compression allows. Rows are then read about this
/// many bytes at a time. A smaller chunk is decoded whole, because a decompressor's state could outweigh it.
const RUN_BYTES: usize = 2 << 20;

pub(in crate::convert) fn open<'a>(
    input: &Input<'a>,
    inventory: &Inventory,
    limits: &Limits,
) -> Result<Rows<'a>> {
    let (found, flavor) = parse::parse(input, inventory, limits)?;
    let levels = pages::sort(found, flavor, input, inventory, limits)?;
    let Layout { width, height, pixel, .. } = *levels[0].layout();
    let mut spec = RasterSpec::new(width, height, pixel.bands, pixel.element);
    spec.pages = levels[0].pages();
    spec.overviews =
        levels[1..].iter().map(|level| (level.layout().width, level.layout().height)).collect();
    if pixel.is_packed() {
        set_maximum(&mut spec, (1 << pixel.bits) - 1);
    }
    limits.check_raster(&spec)?;
    tags::carry(&levels, flavor, &mut spec, inventory);
    leftovers::claim(&levels, flavor, input, inventory)?;

    let fill = fill_sample(&levels[0].0[0].directory.text(NO_DATA), &spec);
    let (input, limits) = (input.clone(), *limits);
    Ok(Rows::Streamed(Box::new(TiffRows {
        spec,
        input,
        limits,
        levels,
        fill,
        held_at: None,
        held: Vec::new(),
        streams: HashMap::new(),
    })))
}

/// The sample that fills a chunk that was never written: GDAL's no-data value, or else 0.
fn fill_sample(no_data: &str, spec: &RasterSpec) -> [u8; 8] {
    let value = no_data.trim().parse().unwrap_or(0.0f64);
    let bits = match (spec.element, spec.element.range()) {
        (_, Some((least, greatest))) => {
            let greatest = greatest.min(maximum_of(spec).into());
            no_data.trim().parse().unwrap_or(value as i128).clamp(least, greatest) as u64
        }
        (Element::F64, _) => value.to_bits(),
        (element, _) => element.bits_of(value as f32),
    };
    bits.to_le_bytes()
}

struct TiffRows<'a> {
    spec: RasterSpec,
    input: Input<'a>,
    limits: Limits,
    levels: Vec<Level>,
    fill: [u8; 8],
    /// The first of the rows that were decoded last.
    held_at: Option<RowPosition>,
    held: Vec<u8>,
    /// The chunks that are partly read, by plane and column.
    streams: HashMap<(u32, u32), Stream<'a>>,
}

impl TiffRows<'_> {
    /// Decodes the run of rows that holds a row, unless it is held. Gives the run's first row.
    fn hold(&mut self, RowPosition { level, page, row }: RowPosition) -> Result<u32> {
        let part = self.levels[level as usize].part_of(page);
        let (layout, slice) = (&part.layout, page - part.first_page);
        let row_bytes = self.spec.row_bytes(level) as usize;
        let is_in_pieces = layout.chunk_bytes() > RUN_BYTES as u64
            && (layout.coding.is_bare() || layout.coding.method().is_some());
        let run =
            if is_in_pieces { (RUN_BYTES / row_bytes).max(1) as u32 } else { layout.chunk_height };
        let in_chunk = row % layout.chunk_height / run * run;
        let top = row - row % layout.chunk_height + in_chunk;
        let start = RowPosition::new(level, page, top);
        if self.held_at == Some(start) {
            return Ok(top);
        }
        let rows = run.min(layout.chunk_height - in_chunk).min(layout.height - top);
        self.held_at = None;
        if self.held.len() != row_bytes * rows as usize {
            self.held = Vec::new();
            self.held = zeroed_bytes(row_bytes * rows as usize)?;
        }

        let (size, pixel_bytes) = (self.spec.element.bytes(), self.spec.bytes_per_pixel());
        // This is what a chunk holds of each pixel.
        let part_bytes = pixel_bytes / layout.planes as usize;
        let chunk_width = layout.chunk_width as usize;
        let first = slice % layout.chunk_depth * layout.chunk_height + in_chunk;
        let goes_on = in_chunk + rows < layout.chunk_height && top + rows < layout.height;
        for (plane, column) in (0..layout.planes)
            .flat_map(|plane| (0..layout.across()).map(move |column| (plane, column)))
        {
            let left = column as usize * chunk_width;
            let span =
                ((layout.width as usize - left).min(chunk_width) - 1) * pixel_bytes + part_bytes;
            let start = left * pixel_bytes + plane as usize * size;
            let targets = self.held.chunks_mut(row_bytes).map(|row| &mut row[start..][..span]);
            let Some(place) = layout.locate(slice, plane, top, column) else {
                for pixel in targets.flat_map(|target| target.chunks_mut(pixel_bytes)) {
                    pixel[..part_bytes]
                        .chunks_mut(size)
                        .for_each(|sample| sample.copy_from_slice(&self.fill[..size]));
                }
                continue;
            };
            let mut stream = self.streams.remove(&(plane, column));
            let samples =
                chunk::read(layout, &self.input, place, (first, rows), &mut stream, &self.limits)?;
            match stream {
                Some(stream) if goes_on => _ = self.streams.insert((plane, column), stream),
                Some(stream) => stream.finish()?,
                None => {}
            }
            for (target, source) in targets.zip(samples.chunks(chunk_width * part_bytes)) {
                if layout.planes == 1 {
                    target.copy_from_slice(&source[..span]);
                    continue;
                }
                for (pixel, sample) in target.chunks_mut(pixel_bytes).zip(source.chunks(size)) {
                    pixel[..size].copy_from_slice(sample);
                }
            }
        }
        self.held_at = Some(start);
        Ok(top)
    }
}

impl RowSource for TiffRows<'_> {
    fn spec(&self) -> &RasterSpec {
        &self.spec
    }

    fn read_rows(&mut self, mut first: RowPosition, mut samples: &mut [u8]) -> Result<()> {
        let row_bytes = self.spec.row_bytes(first.level) as usize;
        while !samples.is_empty() {
            let top = self.hold(first)?;
            let held = &self.held[(first.row - top) as usize * row_bytes..];
            let rows =
                samples.split_off_mut(..held.len().min(samples.len())).expect("it is no longer");
            rows.copy_from_slice(&held[..rows.len()]);
            first.row += (rows.len() / row_bytes) as u32;
        }
        Ok(())
    }
}
