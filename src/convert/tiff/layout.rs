//! Where the samples of one directory lie, and what they are.

use super::chunk::Coding;
use super::directory::*;
use crate::convert::input::Input;
use crate::convert::inventory::Inventory;
use crate::error::{Error, Result};
use crate::image::Element;
use crate::limits::Limits;

/// A tile of a volume is decompressed once for each of its slices, so their number is bounded.
const DEEPEST_TILE: u32 = 256;

/// What the pixels of all pages and overviews must have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pixel {
    pub bands: u32,
    pub element: Element,
    /// The bits of a sample in the file. They are fewer than the element's if the samples are packed.
    pub bits: u32,
}

/// Gives the value of `SAMPLE_FORMAT` for an element.
pub(super) fn sample_format(element: Element) -> u64 {
    if element.is_float() { 3 } else { 1 + u64::from(element.is_signed_integer()) }
}

impl Pixel {
    fn of(directory: &Directory) -> Result<Self> {
        let bands = directory.integer(BANDS).unwrap_or(1).clamp(1, u32::MAX.into()) as u32;
        let advice = "`gdal_translate -ot Float64 IN OUT` gives it plain samples";
        let [bits, format] = [BITS, SAMPLE_FORMAT].map(|number| {
            let mut values = directory.integers(number);
            values.truncate(bands as usize);
            values.dedup();
            (values.len() <= 1).then(|| values.pop().unwrap_or(1))
        });
        let (Some(bits), Some(format)) = (bits, format) else {
            return Err(not_supported(
                "bands of different types",
                "save it again with one type for all",
            ));
        };
        // The format 4 is "undefined", which readers take for unsigned.
        let format = if format == 4 { 1 } else { format };
        let holds = |element: &Element| {
            let is_packed = format == 1 && (1..32).contains(&bits) && bits != 24;
            sample_format(*element) == format
                && (bits == u64::from(element.bits())
                    || (is_packed && bits < element.bits().into()))
        };
        match Element::ALL.into_iter().find(holds) {
            Some(element) => Ok(Self { bands, element, bits: bits as u32 }),
            None if matches!(format, 5 | 6) => Err(not_supported(
                "complex samples",
                "save their real and imaginary parts as two bands",
            )),
            None => {
                let kind = match format {
                    1 => "unsigned",
                    2 => "signed",
                    3 => "float",
                    _ => "unknown",
                };
                Err(not_supported(format_args!("{bits}-bit {kind} samples"), advice))
            }
        }
    }

    pub fn is_packed(self) -> bool {
        self.bits != self.element.bits()
    }
}

pub(super) struct Layout {
    pub width: u32,
    pub height: u32,
    pub pixel: Pixel,
    /// The number of pages that the directory describes. A volume or a stack has several.
    pub slices: u32,
    /// The number of planes that the bands are stored in: 1, or one for each band.
    pub planes: u32,
    pub is_tiled: bool,
    pub chunk_width: u32,
    pub chunk_height: u32,
    pub chunk_depth: u32,
    pub coding: Coding,
    /// The slices lie this many bytes apart if the directory lists only the first one's chunks. Otherwise it is 0.
    slice_stride: u64,
    offsets: Vec<u64>,
    lengths: Vec<u64>,
}

impl Layout {
    pub fn of(
        directory: &Directory,
        flavor: Flavor,
        input: &Input,
        limits: &Limits,
    ) -> Result<Self> {
        let side = |number| {
            directory
                .integer(number)
                .filter(|&side| side > 0)
                .map(|side| side.min(u32::MAX.into()) as u32)
        };
        let (Some(width), Some(height)) = (side(WIDTH), side(HEIGHT)) else {
            return Err(Error::corrupt("damaged TIFF: a directory has no width or no height"));
        };
        let pixel = Pixel::of(directory)?;
        let tile = side(TILE_WIDTH).zip(side(TILE_HEIGHT));
        let strip = (width, side(ROWS_PER_STRIP).unwrap_or(height).min(height));
        let (chunk_width, chunk_height) = tile.unwrap_or(strip);
        let chunk_depth = tile.and(side(TILE_DEPTH)).unwrap_or(1);
        if chunk_depth > DEEPEST_TILE {
            return Err(not_supported(
                format_args!("tiles {chunk_depth} slices deep"),
                "save it again as pages",
            ));
        }
        // Early writers listed tiles under the tags of strips.
        let list = |[tiles, strips]: [u16; 2]| {
            directory.integers(if directory.get(tiles).is_some() { tiles } else { strips })
        };
        let mut layout = Self {
            width,
            height,
            pixel,
            slices: side(IMAGE_DEPTH).unwrap_or(1),
            planes: if directory.integer(PLANAR) == Some(2) { pixel.bands } else { 1 },
            is_tiled: tile.is_some(),
            chunk_width,
            chunk_height,
            chunk_depth,
            coding: Coding::of(directory, pixel, flavor)?,
            slice_stride: 0,
            offsets: list([TILE_OFFSETS, STRIP_OFFSETS]),
            lengths: list([TILE_LENGTHS, STRIP_LENGTHS]),
        };
        let of_size = |width, height, pages| crate::RasterSpec {
            pages,
            ..crate::RasterSpec::new(width, height, pixel.bands, pixel.element)
        };
        limits.check_raster(&of_size(width, height, layout.slices))?;
        let decoded_height = if chunk_depth > 1 { chunk_height } else { chunk_height.min(height) };
        limits.check_raster(&of_size(chunk_width, decoded_height, chunk_depth))?;

        let counts =
            [layout.across(), layout.down(), layout.slices.div_ceil(chunk_depth), layout.planes];
        let count =
            counts.into_iter().fold(1u64, |count, factor| count.saturating_mul(factor.into()));
        if layout.lengths.is_empty() && (count == 1 || layout.coding.is_bare()) {
            layout.lengths = vec![input.length; layout.offsets.len()];
        }
        if count > layout.offsets.len().min(layout.lengths.len()) as u64 {
            return Err(Error::corrupt(format!(
                "damaged TIFF: it lists fewer than its {count} strips or tiles"
            )));
        }
        layout.offsets.truncate(count as usize);
        Ok(layout)
    }

    pub fn across(&self) -> u32 {
        self.width.div_ceil(self.chunk_width)
    }

    fn down(&self) -> u32 {
        self.height.div_ceil(self.chunk_height)
    }

    /// The bytes of one row of a chunk, before compression.
    pub fn chunk_row_bytes(&self) -> u64 {
        let samples = u64::from(self.chunk_width) * u64::from(self.pixel.bands / self.planes);
        (samples * u64::from(self.pixel.bits)).div_ceil(8)
    }

    /// The bytes of a whole chunk, before compression.
    pub fn chunk_bytes(&self) -> u64 {
        self.chunk_row_bytes()
            .saturating_mul(u64::from(self.chunk_height) * u64::from(self.chunk_depth))
    }

    /// The bytes of one slice in strips without compression.
    pub fn slice_bytes(&self) -> u64 {
        self.chunk_row_bytes() * u64::from(self.height) * u64::from(self.planes)
    }

    /// Makes it a stack of which the directory lists only the first slice. The others directly follow that one.
    pub fn stack(&mut self, slices: u64) -> Result<()> {
        if !self.coding.is_bare() || self.is_tiled || self.slices > 1 {
            let what = "a stack of compressed planes under one directory";
            return Err(not_supported(what, "save it again without compression"));
        }
        (self.slices, self.slice_stride) = (slices.min(u32::MAX.into()) as u32, self.slice_bytes());
        Ok(())
    }

    /// Gives the offset and length of the chunk that holds a row, or `None` if it was never written.
    pub fn locate(&self, slice: u32, plane: u32, row: u32, column: u32) -> Option<(u64, u64)> {
        let (layer, layers) = match self.slice_stride {
            0 => (slice / self.chunk_depth, self.slices.div_ceil(self.chunk_depth)),
            _ => (0, 1),
        };
        let [layer, layers, plane, down, across] =
            [layer, layers, plane, self.down(), self.across()].map(|n| n as usize);
        let number = ((plane * layers + layer) * down + (row / self.chunk_height) as usize)
            * across
            + column as usize;
        let (offset, length) = (self.offsets[number], self.lengths[number]);
        (offset != 0).then(|| (offset.saturating_add(u64::from(slice) * self.slice_stride), length))
    }

    /// Claims the chunks, and fails if one is missing from the file. Gives the place where the last one ends.
    pub fn claim(&self, input: &Input, inventory: &Inventory) -> Result<u64> {
        let mut last_end = 0;
        for (number, (&offset, &stated)) in self.offsets.iter().zip(&self.lengths).enumerate() {
            if (offset, stated) == (0, 0) {
                continue;
            }
            if offset == 0 || (stated == 0 && !self.coding.is_bare()) {
                return Err(Error::corrupt(format!(
                    "the TIFF's strip or tile {number} has no data"
                )));
            }
            let top =
                (number / self.across() as usize % self.down() as usize) as u32 * self.chunk_height;
            let rows = self.chunk_height.min(self.height - top);
            // Programs misstate lengths. That of a bare strip may cover further planes, and that of a compressed
            // one may pass the file's end. A decompressor tells if its data ends too soon.
            let (needed, claimed) =
                match (self.coding.is_bare(), self.chunk_row_bytes() * u64::from(rows)) {
                    (true, bytes) if self.is_tiled => (bytes, stated),
                    (true, bytes) => (bytes, bytes),
                    (false, _) => (if self.coding.may_be_lossy() { stated } else { 1 }, stated),
                };
            let further = self.slice_stride.saturating_mul((self.slices - 1).into());
            if offset.saturating_add(needed).saturating_add(further) > input.length {
                return Err(Error::corrupt("the TIFF is truncated"));
            }
            let claimed = claimed.saturating_add(further);
            inventory.claim_at(offset, claimed);
            last_end = last_end.max(offset.saturating_add(claimed));
            if self.coding.is_lossy(input, offset)? {
                inventory.is_lossy.set(true);
            }
        }
        Ok(last_end)
    }

    /// Claims the four bytes that a cloud-optimised GeoTIFF has on either side of each chunk.
    pub fn claim_frames(&self, inventory: &Inventory) {
        for (&offset, &length) in self.offsets.iter().zip(&self.lengths) {
            inventory.claim_at(offset.saturating_sub(4), length.saturating_add(8));
        }
    }
}
