//! Writes a TIFF with Deflate. All chunks come first, in the order of the rows, and the directories follow them.

use super::chunk::DEFLATE;
use super::directory::*;
use super::layout::{Pixel, sample_format};
use super::pages::REDUCED;
use super::tags;
use crate::convert::export::WriteSeek;
use crate::convert::samples::{check_maximum, for_each_batch, pack};
use crate::error::{Error, Result};
use crate::image::tags::LONG8;
use crate::image::{Metadata, RasterSpec, RowSource, TiffTag};
use crate::memory::check_available;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::io::{self, SeekFrom};
use tiff::encoder::compression::{CompressionAlgorithm, Deflate};

/// A raster with overviews is for viewers, which want tiles. Any other is written in strips.
const TILE_SIDE: u32 = 256;
const STRIP_BYTES: u64 = 256 << 10;

// These are values of `PREDICTOR`.
const NO_PREDICTOR: u64 = 1;
const DIFFERENCES: u64 = 2;
const FLOAT_DIFFERENCES: u64 = 3;

/// What all directories are made from.
struct Plan {
    spec: RasterSpec,
    pixel: Pixel,
    predictor: u64,
    is_big_endian: bool,
    /// The tags of every page.
    common: Directory,
    own: BTreeMap<u32, Vec<TiffTag>>,
}

/// The offsets and lengths of the chunks of one page of one level, in the order of their directory.
type Chunks = [Vec<u64>; 2];

/// Takes out of `left` what it stores.
pub(in crate::convert) fn write(
    source: &mut dyn RowSource,
    file: &mut dyn WriteSeek,
    left: &mut Metadata,
) -> Result<()> {
    let plan = Plan::new(source.spec().clone(), left);
    let mut end = Flavor::HEADER_BYTES;
    file.write_all(&[0; Flavor::HEADER_BYTES as usize]).map_err(Error::from_io)?;
    let mut levels = Vec::new();
    for level in 0..=plan.spec.overviews.len() as u32 {
        let pages = (0..plan.spec.pages)
            .map(|page| plan.write_chunks(source, (level, page), file, &mut end));
        levels.push(pages.collect::<Result<Vec<_>>>()?);
    }
    plan.write_directories(&levels, file, end).map_err(Error::from_io)
}

impl Plan {
    fn new(spec: RasterSpec, left: &mut Metadata) -> Self {
        let RasterSpec { bands, element, pages, .. } = spec;
        // Few programs read packed samples, so only those of a TIFF are packed again.
        let stated = left.tiff_tags.extract_if(.., |tag| tag.number == BITS).last();
        let packed_bits = stated.and_then(|tag| tag.integers().next()).filter(|&bits| {
            let is_valid =
                sample_format(element) == 1 && bits < spec.depth.min(32).into() && bits != 24;
            is_valid && left.max_sample.take_if(|maximum| *maximum == (1 << bits) - 1).is_some()
        });
        let pixel = Pixel { bands, element, bits: packed_bits.unwrap_or(spec.depth.into()) as u32 };

        let mut common = tags::from_fields(&spec, left);
        common.tags.extend(tags::implied_colors(&spec, pixel.bits).tags);
        let has_palette = left.palette.take().is_some();
        let mut own = BTreeMap::<u32, Vec<TiffTag>>::new();
        let is_written = |tag: &mut TiffTag| {
            let suits_bands = match (tag.number, tag.integers().next()) {
                (PHOTOMETRIC, Some(RGB | YCBCR)) => bands >= 3,
                (EXTRA_SAMPLES, _) => tag.integers().len() < bands as usize,
                _ => true,
            };
            suits_bands
                && !tags::is_layout(tag.number)
                && !tags::holds_offsets(tag)
                && tag.page < Some(pages)
        };
        let carried: Vec<TiffTag> = left.tiff_tags.extract_if(.., is_written).collect();
        if carried.iter().any(|tag| tag.number == PHOTOMETRIC) {
            common.tags.remove(&EXTRA_SAMPLES);
        }
        for tag in carried {
            match tag.page {
                Some(page) => own.entry(page).or_default().push(tag),
                None => common.insert(tag),
            }
        }
        // Some programs misread a predictor on 64-bit integers, or on the floats of a big-endian file. ImageJ
        // knows none with Deflate, and Bio-Formats, which reads OME-TIFF, none for floats.
        let is_big_endian = spec.metadata.tiff_is_big_endian;
        let predictor = match element.is_float() {
            _ if is_described_by(&spec, "ImageJ=") => NO_PREDICTOR,
            true if !is_big_endian && !is_described_by(&spec, "<OME") => FLOAT_DIFFERENCES,
            false if !has_palette && !pixel.is_packed() && pixel.bits <= 32 => DIFFERENCES,
            _ => NO_PREDICTOR,
        };
        Self { spec, pixel, predictor, is_big_endian, common, own }
    }

    fn own_tags(&self, page: u32) -> impl Iterator<Item = &TiffTag> {
        self.own.get(&page).into_iter().flatten()
    }

    fn planes(&self, page: u32) -> u32 {
        let tag = self
            .own_tags(page)
            .filter(|tag| tag.number == PLANAR)
            .last()
            .or(self.common.get(PLANAR));
        if tag.is_some_and(|tag| tag.integers().eq([2])) { self.pixel.bands } else { 1 }
    }

    fn chunk_size(&self, page: u32) -> (u32, u32) {
        if !self.spec.overviews.is_empty() {
            return (TILE_SIDE, TILE_SIDE);
        }
        // The strips of all planes are in memory at once, so many planes get shorter ones.
        let rows = STRIP_BYTES * u64::from(self.planes(page).min(16)) / self.spec.row_bytes(0);
        (self.spec.width, (rows as u32).clamp(1, self.spec.height))
    }

    /// Writes the chunks of one page of one level at `end`, and moves that past them.
    fn write_chunks(
        &self,
        source: &mut dyn RowSource,
        (level, page): (u32, u32),
        file: &mut dyn WriteSeek,
        end: &mut u64,
    ) -> Result<Chunks> {
        let ((width, height), (chunk_width, chunk_height)) =
            (self.spec.size_of(level), self.chunk_size(page));
        let (across, down) =
            (width.div_ceil(chunk_width) as usize, height.div_ceil(chunk_height) as usize);
        let (planes, row_bytes) = (self.planes(page) as usize, self.spec.row_bytes(level) as usize);
        let [mut offsets, mut lengths] = [0; 2].map(|_| vec![0; planes * down * across]);
        for_each_batch(source, (level, page), chunk_height, |top, rows| {
            check_maximum(rows, self.pixel.element, u64::MAX >> (64 - self.pixel.bits))?;
            check_available(rows.len().saturating_mul(3))?;
            let mut chunks = Vec::new();
            for (row, rows) in ((top / chunk_height) as usize..)
                .zip(rows.chunks(row_bytes * chunk_height as usize))
            {
                chunks.extend((0..planes * across).map(|at| (at / across, row, at % across, rows)));
            }
            let coded = chunks.par_iter().map(|&(plane, _, column, rows)| {
                let (stored, mut coded) =
                    (self.store(rows.chunks(row_bytes), page, plane, column), Vec::new());
                Deflate::default().write_to(&mut coded, &stored).map(|_| coded)
            });
            for (&(plane, row, column, _), coded) in chunks.iter().zip(coded.collect::<Vec<_>>()) {
                let length =
                    coded.and_then(|coded| file.write_all(&coded).map(|()| coded.len() as u64));
                let number = (plane * down + row) * across + column;
                (offsets[number], lengths[number]) = (*end, length.map_err(Error::from_io)?);
                *end += lengths[number];
            }
            Ok(())
        })?;
        Ok([offsets, lengths])
    }

    /// Cuts a chunk out of whole rows, and lays it out as it is before compression. Zeros pad a tile.
    fn store<'a>(
        &self,
        rows: impl Iterator<Item = &'a [u8]>,
        page: u32,
        plane: usize,
        column: usize,
    ) -> Vec<u8> {
        let (size, pixel_bytes) = (self.pixel.element.bytes(), self.spec.bytes_per_pixel());
        let (part_bytes, chunk_width) =
            (pixel_bytes / self.planes(page) as usize, self.chunk_size(page).0 as usize);
        let least_rows = if self.spec.overviews.is_empty() { 0 } else { TILE_SIDE as usize };
        let (mut stored, mut samples, mut count) = (Vec::new(), Vec::new(), 0);
        for row in rows {
            let pixels =
                row.chunks(chunk_width * pixel_bytes).nth(column).expect("the column exists");
            samples.clear();
            if part_bytes == pixel_bytes {
                samples.extend(pixels);
            } else {
                samples.extend(
                    pixels.chunks(pixel_bytes).flat_map(|pixel| &pixel[plane * size..][..size]),
                );
            }
            samples.resize(chunk_width * part_bytes, 0);
            match self.predictor {
                _ if self.pixel.is_packed() => samples = pack(&samples, size, self.pixel.bits),
                FLOAT_DIFFERENCES => {
                    // The highest bytes of all samples come first, then the next ones, and so on.
                    samples = (0..size)
                        .rev()
                        .flat_map(|byte| samples[byte..].iter().step_by(size))
                        .copied()
                        .collect();
                    subtract_neighbours::<1>(&mut samples, part_bytes / size);
                }
                predictor => {
                    match (predictor, size) {
                        (DIFFERENCES, 1) => subtract_neighbours::<1>(&mut samples, part_bytes),
                        (DIFFERENCES, 2) => subtract_neighbours::<2>(&mut samples, part_bytes / 2),
                        (DIFFERENCES, _) => subtract_neighbours::<4>(&mut samples, part_bytes / 4),
                        _ => {}
                    }
                    Flavor { is_big_endian: self.is_big_endian, is_big: false }
                        .reorder(&mut samples, size);
                }
            }
            stored.extend(&samples);
            count += 1;
        }
        stored.resize(samples.len() * least_rows.max(count), 0);
        stored
    }

    fn directory(&self, level: u32, page: u32, [offsets, lengths]: &Chunks) -> Directory {
        let mut directory = self.common.clone();
        self.own_tags(page).for_each(|tag| directory.insert(tag.clone()));
        if level > 0 {
            let shape = tags::shape_of_overview(&directory, &self.spec, level);
            directory.tags.retain(|&number, _| {
                tags::shapes_samples(number) || matches!(number, 529..=532 | NO_DATA)
            });
            let own = self
                .spec
                .metadata
                .tiff_overview_tags
                .iter()
                .filter(|tag| tags::suits_overviews(tag));
            own.cloned().chain(shape).for_each(|tag| directory.insert(tag));
            directory.set(SUBFILE_TYPE, &[REDUCED]);
        }
        let (Pixel { bands, element, bits }, (width, height)) =
            (self.pixel, self.spec.size_of(level));
        for (number, value) in [
            (WIDTH, width.into()),
            (HEIGHT, height.into()),
            (BANDS, bands.into()),
            (COMPRESSION, DEFLATE),
            (PREDICTOR, self.predictor),
            (PLANAR, 1 + u64::from(self.planes(page) > 1)),
        ] {
            directory.set(number, &[value]);
        }
        directory.set(BITS, &vec![bits.into(); bands as usize]);
        directory.set(SAMPLE_FORMAT, &vec![sample_format(element); bands as usize]);
        let (sides, lists): (&[u16], _) = match self.spec.overviews.is_empty() {
            true => (&[ROWS_PER_STRIP], [STRIP_OFFSETS, STRIP_LENGTHS]),
            false => (&[TILE_WIDTH, TILE_HEIGHT], [TILE_OFFSETS, TILE_LENGTHS]),
        };
        sides.iter().for_each(|&side| directory.set(side, &[self.chunk_size(page).1.into()]));
        directory.set(lists[0], offsets);
        directory.set(lists[1], lengths);
        directory
    }

    /// Whether the file needs to be a BigTIFF. Its chunks end at `end`.
    fn is_big(&self, levels: &[Vec<Chunks>], mut end: u64) -> bool {
        let wide = Flavor { is_big_endian: false, is_big: true };
        for (level, pages) in (0..).zip(levels) {
            for (page, chunks) in (0..).zip(pages) {
                let directory = self.directory(level, page, chunks);
                // The 32 bytes make room for the tag that lists the overviews.
                end += directory.to_bytes(0, wide).len() as u64 + 32;
                if end > u32::MAX.into()
                    || directory.tags.values().any(|tag| tag.field_type >= LONG8)
                {
                    return true;
                }
            }
        }
        false
    }

    fn write_directories(
        &self,
        levels: &[Vec<Chunks>],
        file: &mut dyn WriteSeek,
        mut end: u64,
    ) -> io::Result<()> {
        let flavor = Flavor { is_big_endian: self.is_big_endian, is_big: self.is_big(levels, end) };
        let size = flavor.offset_bytes();
        file.write_all(&[0][..end as usize % 2])?;
        end += end % 2;
        file.seek(SeekFrom::Start(0))?;
        file.write_all(&flavor.header(0))?;
        let mut link = size as u64;
        let mut put = |directory: &Directory, is_chained: bool| {
            let (at, bytes) = (end, directory.to_bytes(end, flavor));
            if is_chained {
                file.seek(SeekFrom::Start(link))?;
                file.write_all(&flavor.number(at, size))?;
                link = at + flavor.link_at(directory.tags.len());
            }
            file.seek(SeekFrom::Start(at))?;
            end += bytes.len() as u64;
            file.write_all(&bytes).map(|()| at)
        };
        // GDAL expects overviews in the chain. There they would count as pages of a stack or of an OME-TIFF.
        let nests_overviews = self.spec.pages > 1 || is_described_by(&self.spec, "<OME");
        for page in 0..self.spec.pages {
            let mut directories = (0..)
                .zip(levels)
                .map(|(level, pages)| self.directory(level, page, &pages[page as usize]));
            let mut full = directories.next().expect("the full size is there");
            if nests_overviews && levels.len() > 1 {
                let places = directories.by_ref().map(|overview| put(&overview, false));
                full.set(SUB_DIRECTORIES, &places.collect::<io::Result<Vec<_>>>()?);
            }
            [full]
                .into_iter()
                .chain(directories)
                .try_for_each(|directory| put(&directory, true).map(drop))?;
        }
        Ok(())
    }
}

/// Whether the description of some page has this mark.
fn is_described_by(spec: &RasterSpec, mark: &str) -> bool {
    spec.metadata.tiff_tags.iter().any(|tag| tag.number == DESCRIPTION && tag.text().contains(mark))
}

/// Replaces each little-endian number of `N` bytes by its difference from the one `distance` before it.
fn subtract_neighbours<const N: usize>(row: &mut [u8], distance: usize) {
    let widen =
        |number: [u8; N]| number.iter().rfold(0u32, |value, &byte| value << 8 | u32::from(byte));
    let numbers = row.as_chunks_mut::<N>().0;
    for at in (distance..numbers.len()).rev() {
        let difference = widen(numbers[at]).wrapping_sub(widen(numbers[at - distance]));
        numbers[at].copy_from_slice(&difference.to_le_bytes()[..N]);
    }
}
