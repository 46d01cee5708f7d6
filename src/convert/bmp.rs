//! BMP. The `image` crate decodes it, but turns palette indices into colours and skips most of the header.

use super::format::would_lose;
use super::generic;
use super::inventory::Inventory;
use crate::error::{Error, Result};
use crate::image::{Image, Metadata, PixelType};
use crate::limits::Limits;
use crate::memory;
use image::codecs::bmp::BmpDecoder;
use std::io::Cursor;

const FILE_HEADER_BYTES: usize = 14;
/// The size of OS/2's header, which has narrower fields and palette entries.
const CORE_HEADER_BYTES: usize = 12;
/// The size of Windows' first header. Its later versions add fields at the end.
const INFO_HEADER_BYTES: usize = 40;
const V4_HEADER_BYTES: usize = 108;
const V5_HEADER_BYTES: usize = 124;

// These are the places of fields, in bytes from the start of the file.
const PIXELS_OFFSET_AT: usize = 10;
const COMPRESSION_AT: usize = 30;
const PIXEL_BYTES_AT: usize = 34;
const RESOLUTION_AT: usize = 38;
const COLORS_USED_AT: usize = 46;
const MASKS_AT: usize = 54;
const COLOR_SPACE_AT: usize = 70;
const PROFILE_AT: usize = 126;

/// The compression that stands for a mask of bits for each channel.
const BIT_FIELDS: usize = 3;

fn truncated() -> Error {
    Error::corrupt("the BMP is truncated")
}

/// Reads the little-endian number of `bytes` bytes at `at`.
fn field(file: &[u8], at: usize, bytes: usize) -> Result<usize> {
    let field = file.get(at..at + bytes).ok_or_else(truncated)?;
    Ok(field.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
}

struct Header {
    /// Its length, without the file header.
    bytes: usize,
    /// The bits of a pixel.
    depth: usize,
    compression: usize,
    pixels_at: usize,
}

impl Header {
    fn parse(file: &[u8]) -> Result<Self> {
        let bytes = field(file, FILE_HEADER_BYTES, 4)?;
        let is_core = bytes == CORE_HEADER_BYTES;
        if matches!(bytes, 16 | 64) {
            return Err(Error::unsupported("BMPs with the header of OS/2 2.0 are not supported"));
        }
        if !is_core && !(INFO_HEADER_BYTES..=V5_HEADER_BYTES).contains(&bytes) {
            return Err(Error::corrupt("the BMP's header is damaged"));
        }
        let depth = field(file, if is_core { 24 } else { 28 }, 2)?;
        if depth == 64 {
            return Err(Error::unsupported("BMP channels of over 8 bits are not supported"));
        }
        Ok(Self {
            bytes,
            depth,
            compression: if is_core { 0 } else { field(file, COMPRESSION_AT, 4)? },
            pixels_at: field(file, PIXELS_OFFSET_AT, 4)?,
        })
    }

    fn end(&self) -> usize {
        FILE_HEADER_BYTES + self.bytes
    }
}

/// Gives the colours, and the byte at which the pixels ended.
fn read_colors(file: &[u8], limits: &Limits) -> Result<(Image, usize)> {
    let mut reader = Cursor::new(file);
    let image = generic::read(BmpDecoder::new(&mut reader).map_err(generic::error)?, 0, limits)?;
    Ok((image, reader.position() as usize))
}

pub(super) fn read(file: &[u8], inventory: &Inventory, limits: &Limits) -> Result<Image> {
    let header = Header::parse(file)?;
    inventory.claim(0..header.end());
    let image = match header.depth {
        1 | 2 | 4 | 8 => read_indices(file, inventory, &header, limits)?,
        _ => read_direct(file, inventory, &header, limits)?,
    };
    let mut metadata = image.metadata().clone();
    if header.bytes >= INFO_HEADER_BYTES {
        let [x, y] = [field(file, RESOLUTION_AT, 4)?, field(file, RESOLUTION_AT + 4, 4)?];
        if (x, y) != (0, 0) {
            // BMP and PNG both count pixels per metre, which is PNG's unit 1.
            let [x, y] = [x, y].map(|count| (count as u32).to_be_bytes());
            metadata.png_chunks.push((*b"pHYs", [&x[..], &y, &[1]].concat()));
        }
    }
    if header.bytes >= V4_HEADER_BYTES {
        metadata.icc_profile = read_color_space(file, inventory, &header)?;
    }
    image.with_metadata(metadata)
}

/// Gives the ICC profile, if the file has one.
fn read_color_space(
    file: &[u8],
    inventory: &Inventory,
    header: &Header,
) -> Result<Option<Vec<u8>>> {
    let fields = file.get(COLOR_SPACE_AT..FILE_HEADER_BYTES + V4_HEADER_BYTES);
    let (kind, calibration) = fields.ok_or_else(truncated)?.split_at(4);
    match kind {
        b"DEBM" if header.bytes == V5_HEADER_BYTES => {
            let start = field(file, PROFILE_AT, 4)?.saturating_add(FILE_HEADER_BYTES);
            let bytes = start..start.saturating_add(field(file, PROFILE_AT + 4, 4)?);
            inventory.claim(bytes.clone());
            return Ok(Some(file.get(bytes).ok_or_else(truncated)?.to_vec()));
        }
        // Both mean sRGB, which is also what a BMP without these fields is taken for.
        b"BGRs" | b" niW" => {}
        [0, 0, 0, 0] if calibration.iter().all(|&byte| byte == 0) => {}
        _ => inventory.leave_out("its colour space"),
    }
    Ok(None)
}

fn read_direct(
    file: &[u8],
    inventory: &Inventory,
    header: &Header,
    limits: &Limits,
) -> Result<Image> {
    let mut masks = vec![0xff, 0xff00, 0xff_0000];
    if header.compression == BIT_FIELDS {
        // Only a longer header has a mask for alpha. The others follow a short header.
        let count = if header.end() >= MASKS_AT + 16 { 4 } else { 3 };
        masks =
            (0..count).map(|mask| field(file, MASKS_AT + 4 * mask, 4)).collect::<Result<_>>()?;
        inventory.claim(MASKS_AT..MASKS_AT + 4 * count);
    }
    if masks.iter().any(|mask| mask.count_ones() > 8) {
        return Err(Error::unsupported("BMP channels of over 8 bits are not supported"));
    }
    let (image, pixels_end) = read_colors(file, limits)?;
    inventory.claim(header.pixels_at..pixels_end);
    if header.depth == 16 || masks.iter().any(|mask| (1..8).contains(&mask.count_ones())) {
        inventory.leave_out("the depth of its channels, which are scaled up to 8 bits");
    }
    if header.depth == 32 {
        // The format calls the bits outside the masks unused, but some programs keep alpha in them.
        let unused = !masks.iter().fold(0, |all, mask| all | mask) as u32;
        let pixels = file.get(header.pixels_at..pixels_end).unwrap_or_default().as_chunks().0;
        let mut values = pixels.iter().map(|&pixel| u32::from_le_bytes(pixel) & unused);
        let first = values.next().unwrap_or_default();
        if values.any(|value| value != first) {
            return Err(Error::unsupported(
                "the BMP has data in a fourth channel that it does not declare; save it as PNG",
            ));
        }
        if first != 0 && first != unused {
            inventory.leave_out("the constant in a fourth channel that it does not declare");
        }
    }
    Ok(image)
}

fn read_indices(
    file: &[u8],
    inventory: &Inventory,
    header: &Header,
    limits: &Limits,
) -> Result<Image> {
    let is_core = header.bytes == CORE_HEADER_BYTES;
    let (entry_bytes, most_entries) = (if is_core { 3 } else { 4 }, 1 << header.depth);
    let declared = match if is_core { 0 } else { field(file, COLORS_USED_AT, 4)? } {
        0 => most_entries,
        entries @ ..=256 => entries,
        _ => return Err(would_lose("a palette of more than 256 colours")),
    };
    // A palette that is shorter than its depth allows ends where the pixels start.
    let entries = declared.min(header.pixels_at.saturating_sub(header.end()) / entry_bytes);
    let table_bytes = header.end()..header.end() + entries * entry_bytes;
    let table = file.get(table_bytes.clone()).ok_or_else(truncated)?.chunks(entry_bytes);
    inventory.claim(table_bytes);
    let palette: Vec<_> = table.clone().map(|entry| [entry[2], entry[1], entry[0]]).collect();
    let fourth_bytes: Vec<_> = table.filter_map(|entry| entry.get(3)).collect();
    if fourth_bytes.windows(2).any(|pair| pair[0] != pair[1]) {
        inventory.leave_out("the fourth byte of its palette's entries");
    }

    // The decoder is given a copy with a full palette in which each entry's red is its index.
    let pixels = file.get(header.pixels_at..).ok_or_else(truncated)?;
    let mut copy = file[..header.end()].to_vec();
    for index in 0..most_entries {
        copy.extend(&[0, 0, index as u8, 0][..entry_bytes]);
    }
    let copy_pixels_at = copy.len();
    copy[PIXELS_OFFSET_AT..][..4].copy_from_slice(&(copy_pixels_at as u32).to_le_bytes());
    if !is_core {
        copy[COLORS_USED_AT..][..4].fill(0);
    }
    memory::reserve(&mut copy, pixels.len())?;
    copy.extend_from_slice(pixels);
    let (colors, copy_end) = read_colors(&copy, limits)?;
    let mut pixel_bytes = copy_end - copy_pixels_at;
    if header.compression != 0 {
        // The decoder stops before the mark that ends run-length data.
        pixel_bytes = pixel_bytes.max(field(file, PIXEL_BYTES_AT, 4)?);
    }
    inventory.claim(header.pixels_at..header.pixels_at.saturating_add(pixel_bytes));

    let step = colors.pixel_type().bytes_per_pixel();
    let mut indices = memory::zeroed_bytes(colors.pixels().len() / step)?;
    for (index, color) in indices.iter_mut().zip(colors.pixels().chunks(step)) {
        *index = color[0];
    }
    if indices.iter().any(|&index| usize::from(index) >= entries) {
        return Err(Error::corrupt("the BMP has indices past the end of its palette"));
    }
    Image::new(colors.width(), colors.height(), PixelType::new(1, header.depth as u8)?, indices)?
        .with_metadata(Metadata { palette: Some(palette), ..Metadata::default() })
}

/// Moves the resolution from `metadata` into the header of a BMP that the `image` crate wrote.
pub(super) fn write_resolution(file: &mut [u8], metadata: &mut Metadata) {
    let is_in_metres =
        |(name, content): &([u8; 4], Vec<u8>)| name == b"pHYs" && content.get(8..) == Some(&[1]);
    if let Some(at) = metadata.png_chunks.iter().position(is_in_metres) {
        let (_, content) = metadata.png_chunks.remove(at);
        let fields = &mut file[RESOLUTION_AT..][..8];
        fields.copy_from_slice(&content[..8]);
        fields.chunks_mut(4).for_each(<[u8]>::reverse);
    }
}
