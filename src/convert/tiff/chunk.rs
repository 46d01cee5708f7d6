//! Decompresses one strip or tile.

use super::directory::*;
use super::layout::{Layout, Pixel, sample_format};
use super::stream::{Coded, Method, Stream};
use crate::convert::generic;
use crate::convert::input::Input;
use crate::convert::samples::unpack;
use crate::error::{Error, Result};
use crate::image::{Element, TiffTag};
use crate::limits::Limits;
use crate::memory::{check_available, zeroed_bytes};
use image::codecs::jpeg::JpegDecoder;
use image::codecs::webp::WebPDecoder;
use std::io::Cursor;

// These are values of `COMPRESSION`.
const NONE: u64 = 1;
const GROUP_4: u64 = 4;
const LZW: u64 = 5;
const JPEG: u64 = 7;
pub(super) const DEFLATE: u64 = 8;
const PACK_BITS: u64 = 32773;
const OLD_DEFLATE: u64 = 32946;
const LZMA: u64 = 34925;
const ZSTANDARD: u64 = 50000;
const WEBP: u64 = 50001;

const RECOMPRESS: &str = "`tiffcp -c zip IN OUT` gives one that is";
const WITH_TIFFFILE: &str =
    "Python's tifffile reads it with imagecodecs, and can save it with Deflate";

/// How the chunks of one directory are compressed.
pub(super) struct Coding {
    flavor: Flavor,
    compression: u64,
    predictor: u64,
    /// Whether the lowest bit of each byte comes first.
    is_reversed: bool,
    /// Whether the chunks are JPEGs in YCbCr, which are read as RGB.
    pub is_ycbcr_jpeg: bool,
    jpeg_tables: Option<TiffTag>,
}

/// Names the compression, and a program that reads it.
fn unknown_compression(code: u64) -> Error {
    let gdal = "`gdal_translate -co COMPRESS=DEFLATE IN OUT` gives one that is";
    let (name, advice) = match code {
        2 | 32771 => ("CCITT run-length", RECOMPRESS),
        3 => ("CCITT Group 3", RECOMPRESS),
        6 => ("old-style JPEG", "`tiff2rgba IN OUT` gives one that is"),
        32766 => ("NeXT", RECOMPRESS),
        32809 => ("ThunderScan", RECOMPRESS),
        32909 => ("PixarLog", RECOMPRESS),
        34661 => ("JBIG", RECOMPRESS),
        34676 | 34677 => ("SGI LogLuv", gdal),
        33003..=33005 | 34712 => ("JPEG 2000", WITH_TIFFFILE),
        34887 => ("LERC", gdal),
        34933 => ("PNG", WITH_TIFFFILE),
        22610 | 34934 => ("JPEG XR", WITH_TIFFFILE),
        50002 | 52546 => ("JPEG XL", WITH_TIFFFILE),
        _ => {
            return not_supported(
                format_args!("the compression {code}"),
                "save it again with Deflate",
            );
        }
    };
    not_supported(format_args!("{name} compression"), advice)
}

impl Coding {
    pub fn of(directory: &Directory, pixel: Pixel, flavor: Flavor) -> Result<Self> {
        let compression = match directory.integer(COMPRESSION).unwrap_or(NONE) {
            // Zstandard had this number before it was registered.
            34926 => ZSTANDARD,
            known @ (NONE | GROUP_4 | LZW | JPEG | DEFLATE | PACK_BITS | OLD_DEFLATE | LZMA
            | ZSTANDARD | WEBP) => known,
            unknown => return Err(unknown_compression(unknown)),
        };
        let is_ycbcr = directory.integer(PHOTOMETRIC) == Some(YCBCR) && pixel.bands == 3;
        let is_picture = matches!(compression, JPEG | WEBP);
        let coding = Self {
            flavor,
            compression,
            // libtiff writes the tag even where it applies no predictor.
            predictor: directory
                .integer(PREDICTOR)
                .filter(|_| !is_picture && !matches!(compression, NONE | GROUP_4))
                .unwrap_or(1)
                .max(1),
            is_reversed: directory.integer(FILL_ORDER) == Some(2) && !is_picture,
            is_ycbcr_jpeg: is_ycbcr && compression == JPEG && directory.integer(PLANAR) != Some(2),
            jpeg_tables: directory
                .get(JPEG_TABLES)
                .filter(|tag| compression == JPEG && tag.values.len() > 4)
                .cloned(),
        };
        let Pixel { bits, element, bands } = pixel;
        if is_picture && (bits, element) != (8, Element::U8) {
            let name = if compression == JPEG { "JPEG" } else { "WebP" };
            return Err(not_supported(
                format_args!("{bits}-bit {name} compression"),
                WITH_TIFFFILE,
            ));
        }
        if compression == GROUP_4
            && (bits != 1 || (bands > 1 && directory.integer(PLANAR) != Some(2)))
        {
            return Err(Error::corrupt(
                "damaged TIFF: Group 4 compression needs pixels of one bit",
            ));
        }
        if is_ycbcr && !coding.is_ycbcr_jpeg && directory.integers(SUBSAMPLING) != [1, 1] {
            return Err(not_supported(
                "subsampled YCbCr colour",
                "`tiff2rgba IN OUT` turns it into RGB",
            ));
        }
        match coding.predictor {
            1 => Ok(coding),
            2 if !pixel.is_packed() => Ok(coding),
            3 if element.is_float() => Ok(coding),
            other => Err(not_supported(
                format_args!("the predictor {other} on {bits}-bit samples"),
                "save it again without a predictor",
            )),
        }
    }

    /// Whether there is no compression, so that any row of a chunk can be read by itself.
    pub fn is_bare(&self) -> bool {
        self.compression == NONE
    }

    /// Names the compression, if a chunk can be decompressed some rows at a time.
    pub fn method(&self) -> Option<Method> {
        match self.compression {
            DEFLATE | OLD_DEFLATE => Some(Method::Deflate),
            LZW => Some(Method::Lzw),
            LZMA => Some(Method::Lzma),
            ZSTANDARD => Some(Method::Zstandard),
            _ => None,
        }
    }

    pub fn may_be_lossy(&self) -> bool {
        matches!(self.compression, JPEG | WEBP)
    }

    /// Whether the chunk at `offset` has lost detail.
    pub fn is_lossy(&self, input: &Input, offset: u64) -> Result<bool> {
        Ok(self.compression == JPEG
            || (self.compression == WEBP && !input.up_to(offset, 16)?.ends_with(b"VP8L")))
    }
}

/// Gives `rows` rows of a chunk from its row `first` on, as whole little-endian samples. `stream` lets the next
/// call go on where this one stopped.
pub(super) fn read<'a>(
    layout: &Layout,
    input: &Input<'a>,
    (offset, length): (u64, u64),
    (first, rows): (u32, u32),
    stream: &mut Option<Stream<'a>>,
    limits: &Limits,
) -> Result<Vec<u8>> {
    let (coding, pixel, row_bytes) = (&layout.coding, layout.pixel, layout.chunk_row_bytes());
    let (skipped, wanted) = (u64::from(first) * row_bytes, u64::from(rows) * row_bytes);
    let high_bit_first = |mut data: Vec<u8>| {
        if coding.is_reversed {
            data.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        }
        data
    };
    let stored = if let Some(method) = coding.method() {
        let coded = Coded { method, offset, length, is_reversed: coding.is_reversed };
        let mut data = zeroed_bytes(wanted.try_into().unwrap_or(usize::MAX))?;
        let mut open = Stream::at(stream.take(), input, coded, skipped)?;
        open.fill(&mut data)?;
        *stream = Some(open);
        decode(layout, NONE, data, rows, limits)?
    } else if coding.is_bare() {
        let data = input.exactly(offset.saturating_add(skipped), wanted)?;
        decode(layout, NONE, high_bit_first(data), rows, limits)?
    } else {
        // No compression makes its input this much larger, so a false length costs little.
        let longest = layout.chunk_bytes().saturating_mul(8).saturating_add(16 << 10);
        let data = high_bit_first(input.up_to(offset, length.min(longest))?);
        let mut stored = decode(layout, coding.compression, data, first + rows, limits)?;
        stored.drain(..skipped as usize);
        stored
    };
    if !pixel.is_packed() {
        return Ok(stored);
    }
    let size = pixel.element.bytes();
    let unpacked_bytes =
        layout.chunk_width as usize * (pixel.bands / layout.planes) as usize * size;
    let mut samples = zeroed_bytes(unpacked_bytes * rows as usize)?;
    for (row, packed) in samples.chunks_mut(unpacked_bytes).zip(stored.chunks(row_bytes as usize)) {
        unpack(packed, pixel.bits, row, size);
    }
    Ok(samples)
}

/// Gives the first `rows` rows that `data` holds, with the predictor undone.
fn decode(
    layout: &Layout,
    compression: u64,
    mut data: Vec<u8>,
    rows: u32,
    limits: &Limits,
) -> Result<Vec<u8>> {
    let (coding, pixel, row_bytes) = (&layout.coding, layout.pixel, layout.chunk_row_bytes());
    let length = (row_bytes * u64::from(rows)).try_into().unwrap_or(usize::MAX);
    if coding.is_ycbcr_jpeg || compression == WEBP {
        return read_picture(layout, &data, length, limits);
    }
    if (compression, coding.predictor) == (NONE, 1) {
        if !pixel.is_packed() {
            coding.flavor.reorder(&mut data, pixel.element.bytes());
        }
        return Ok(data);
    }

    let mut directory = Directory::default();
    let (width, bands, bits) = match pixel.is_packed() && compression != GROUP_4 {
        true => (row_bytes, 1, 8),
        false => (layout.chunk_width.into(), pixel.bands / layout.planes, pixel.bits),
    };
    for (number, value) in [
        (WIDTH, width),
        (HEIGHT, rows.into()),
        (BANDS, bands.into()),
        (BITS, bits.into()),
        (SAMPLE_FORMAT, sample_format(pixel.element)),
        (COMPRESSION, compression),
        (PREDICTOR, coding.predictor),
    ] {
        directory.set(number, &[value]);
    }
    directory.tags.extend(coding.jpeg_tables.clone().map(|tables| (JPEG_TABLES, tables)));
    let mut decoder = directory.open_with(&data, Flavor { is_big: true, ..coding.flavor })?;
    drop(data);
    let mut stored = zeroed_bytes(length)?;
    if coding.may_be_lossy() {
        // These decoders work on copies of the chunk.
        check_available(length.saturating_mul(4))?;
    }
    decoder.read_chunk_bytes(0, &mut stored).map_err(error)?;
    Ok(stored)
}

/// Decodes a chunk as an image file of its own, and gives the first `length` bytes. The `tiff` crate would leave a JPEG
/// in YCbCr, and would refuse a WebP whose encoder has left out an opaque alpha.
fn read_picture(layout: &Layout, data: &[u8], length: usize, limits: &Limits) -> Result<Vec<u8>> {
    // The tables are a JPEG of their own. Their end marker and the chunk's start marker go.
    let file = Cursor::new(match &layout.coding.jpeg_tables {
        Some(TiffTag { values, .. }) => {
            [&values[..values.len() - 2], data.get(2..).unwrap_or_default()].concat()
        }
        None => data.to_vec(),
    });
    let image = match layout.coding.compression {
        WEBP => generic::read(WebPDecoder::new(file).map_err(generic::error)?, 3, limits)?,
        _ => generic::read(JpegDecoder::new(file).map_err(generic::error)?, 3, limits)?,
    };
    let (width, mut bands) = (image.width(), u32::from(image.pixel_type().channels()));
    let mut samples = image.into_pixels();
    if (bands, layout.pixel.bands) == (3, 4) {
        check_available(samples.len() / 3 * 4)?;
        (samples, bands) = (
            samples
                .as_chunks()
                .0
                .iter()
                .flat_map(|&[red, green, blue]| [red, green, blue, 255])
                .collect(),
            4,
        );
    }
    if (width, bands) != (layout.chunk_width, layout.pixel.bands / layout.planes)
        || samples.len() < length
    {
        return Err(Error::corrupt(
            "damaged TIFF: a picture in it has another size than its strip or tile",
        ));
    }
    samples.truncate(length);
    Ok(samples)
}
