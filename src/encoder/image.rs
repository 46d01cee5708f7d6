//! The encoder's entry points. They choose the version of the format, and write version 1 themselves.

use super::{STRIP_BYTES, learned, raster};
use crate::codec::grid::Grid;
use crate::codec::interface::{Preview, RowEncoder};
use crate::codec::lll;
use crate::codec::simd::Level;
use crate::container::{Header, StreamWriter};
use crate::cpu;
use crate::error::{Error, Result};
use crate::image::{BorrowedRows, Image, Raster, RasterSpec, RowPosition, RowSource, check_depth};
use crate::memory::{MemoryFile, zeroed_bytes};
use crate::mode::Mode;
use crate::options::EncodeOptions;
use std::io::{Seek, Write};
use std::ops::Range;

/// The payload of version 1 holds 16 GiB, and no mode makes an image of this many bytes larger than that.
const LARGEST_IN_VERSION_1: u64 = 15 << 30;

/// Encodes an image, with its metadata, as the bytes of an `.l3` file.
///
/// The work runs on the current [rayon](https://docs.rs/rayon) pool. The bytes do not depend on the number of
/// threads. Nor do they depend on the machine, except that [`Mode::Learned`] may fit another network there.
pub fn encode(image: &Image<impl AsRef<[u8]>>, options: &EncodeOptions) -> Result<Vec<u8>> {
    encode_on(Level::best(), &image.lent(), options)
}

/// Encodes a raster of any kind as the bytes of an `.l3` file. Pass it [`Raster::rows`], or [`BorrowedRows`] for
/// samples that have a row stride.
///
/// A raster that an [`Image`] can hold gives the same file as [`encode`] does.
pub fn encode_raster(source: &mut dyn RowSource, options: &EncodeOptions) -> Result<Vec<u8>> {
    let mut file = MemoryFile::default();
    encode_rows(source, options, &mut file)?;
    file.into_bytes()
}

/// Does what [`encode_raster`] does, but writes the file to `sink` as it goes, and gives its length in bytes.
///
/// It holds about 32 MiB of rows at a time, but at least one row of patches. The file starts at the sink's
/// position, and the sink is left at its end. After a failure, what was written is not a valid file.
pub fn encode_rows(
    source: &mut dyn RowSource,
    options: &EncodeOptions,
    mut sink: impl Write + Seek,
) -> Result<u64> {
    encode_rows_on(Level::best(), STRIP_BYTES, source, options, &mut sink)
}

pub(crate) fn encode_on(
    level: Level,
    image: &Image<&[u8]>,
    options: &EncodeOptions,
) -> Result<Vec<u8>> {
    let is_too_large = options.mode == Mode::Learned && image.pixels().len() as u64 > STRIP_BYTES;
    if options.overviews.is_some() || is_too_large {
        let stride = image.width() as usize * image.pixel_type().bytes_per_pixel();
        let mut rows = BorrowedRows::new(RasterSpec::of_image(image), image.pixels(), stride)?;
        let mut file = MemoryFile::default();
        encode_rows_on(level, STRIP_BYTES, &mut rows, options, &mut file)?;
        return file.into_bytes();
    }
    if options.mode == Mode::Lll {
        return lll::encode(image);
    }
    encode_whole(level, image, options)
}

/// Encodes an image as a version 1 file, which is also what a part of a raster is.
pub(super) fn encode_whole(
    level: Level,
    image: &Image<&[u8]>,
    options: &EncodeOptions,
) -> Result<Vec<u8>> {
    let header = Header::new(options, image.width(), image.height(), image.pixel_type())?;
    if options.mode == Mode::Learned
        && (options.network_seed.is_none() || header.pixel_type.depth() < 8)
    {
        return learned::encode(level, image, options);
    }
    cpu::finish(cpu::encode_patches(level, image, &header, options)?)
}

/// What an encoder writes to. It is a trait object, so that the encoders are compiled only once.
pub(crate) trait Sink: Write + Seek {}

impl<W: Write + Seek> Sink for W {}

pub(crate) fn encode_rows_on(
    level: Level,
    strip_bytes: u64,
    source: &mut dyn RowSource,
    options: &EncodeOptions,
    sink: &mut dyn Sink,
) -> Result<u64> {
    let mut spec = source.spec().clone();
    spec.check()?;
    if options.overviews.is_some() {
        super::overviews::add_sizes(&mut spec);
    }
    // A network is fitted to pixels that are in memory, so each strip of a large image has its own.
    let largest = if options.mode == Mode::Learned { strip_bytes } else { LARGEST_IN_VERSION_1 };
    let Some(pixel) = spec.image_type().filter(|_| spec.decoded_bytes() <= largest) else {
        if options.mode == Mode::Lll {
            return Err(Error::unsupported(format!(
                "an LLL. file cannot hold this raster ({spec})"
            )));
        }
        return raster::encode(level, strip_bytes, source, spec, options, sink);
    };
    if spec.decoded_bytes() <= strip_bytes || options.mode == Mode::Lll {
        let image = Raster::from_rows(source)?.into_image()?;
        let file =
            encode_on(level, &image.lent(), &EncodeOptions { overviews: None, ..options.clone() })?;
        sink.write_all(&file).and_then(|()| sink.flush()).map_err(Error::from_io)?;
        return Ok(file.len() as u64);
    }

    let header = Header::new(options, spec.width, spec.height, pixel)?;
    let rows = header.rows_within(strip_bytes / spec.row_bytes(0));
    let can_rewind = source.can_rewind();
    let mut strips = Strips { source, pixels: zeroed_bytes(header.row_bytes() * rows as usize)? };
    let preview = can_rewind.then_some(&mut strips as &mut dyn Preview);
    let RowEncoder { shared, encode_row } =
        header.codec().encoder(level, header.grid, options, preview)?;
    let mut file = StreamWriter::new(&header, &spec.metadata, sink)?;
    file.append(&shared.bytes, shared.lengths)?;
    let mut written = Ok(());
    strips.show(&header, &mut |patch_rows, pixels| {
        // A sink need not be `Send`, so a strip's pieces wait here until all of them are coded.
        let mut coded = Vec::new();
        let keep = &mut |pieces| {
            coded.push(pieces);
            Ok(())
        };
        written = cpu::encode_rows(&header, &encode_row, patch_rows, pixels, keep).and_then(|()| {
            coded.into_iter().try_for_each(|pieces| file.append(&pieces.bytes, pieces.lengths))
        });
        written.is_ok()
    })?;
    written?;
    file.finish()
}

/// Reads an image as many rows at a time as `pixels` holds.
struct Strips<'a> {
    source: &'a mut dyn RowSource,
    pixels: Vec<u8>,
}

impl Preview for Strips<'_> {
    fn show(
        &mut self,
        grid: &Grid,
        look: &mut dyn FnMut(Range<usize>, &[u8]) -> bool,
    ) -> Result<()> {
        let step = self.pixels.len() / grid.patch_row_bytes();
        for first in (0..grid.patch_rows()).step_by(step) {
            let patch_rows = first..grid.patch_rows().min(first + step);
            let row = first as u32 * grid.patch_height;
            let rows = (grid.height - row).min(step as u32 * grid.patch_height);
            let pixels = &mut self.pixels[..rows as usize * grid.row_bytes()];
            self.source.read_rows(RowPosition::new(0, 0, row), pixels)?;
            check_depth(grid.pixel_type.depth(), pixels)?;
            if !look(patch_rows, pixels) {
                break;
            }
        }
        Ok(())
    }
}
