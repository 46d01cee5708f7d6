//! The portable float map: four words of text, and then bare rows from the bottom up.
//!
//! `image` does not read it. `zune-ppm` does, but skips a first sample that starts like white space.

use super::carried::{put_text, take_text};
use super::format::HEAD_BYTES;
use super::input::Input;
use super::inventory::Inventory;
use super::rows::{BareRows, Rows};
use super::samples::for_each_batch;
use crate::error::{Error, Result};
use crate::image::{Element, Metadata, RasterSpec, RowSource};
use crate::limits::Limits;
use std::io::{Seek, SeekFrom, Write};

/// The header's scale is carried as a text with this keyword, unless it is 1. Its sign gives the byte order.
const SCALE: &[u8] = b"PFM scale\0";

fn number<T: std::str::FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}

fn is_scale(word: &[u8]) -> bool {
    word.len() < 100
        && !matches!(word, [b'-' | b'+', ..])
        && number(word).is_some_and(f64::is_normal)
}

/// Gives the raster, the length of the header, and whether the samples are big-endian.
fn parse_header(head: &[u8]) -> Option<(RasterSpec, usize, bool)> {
    let mut end = 0;
    let words = head.split_inclusive(u8::is_ascii_whitespace).inspect(|word| end += word.len());
    let words: Vec<_> =
        words.map(<[u8]>::trim_ascii).filter(|word| !word.is_empty()).take(4).collect();
    let [magic, width, height, signed_scale] = words.try_into().ok()?;
    let bands = if magic == b"PF" { 3 } else { 1 };
    let mut spec = RasterSpec::new(number(width)?, number(height)?, bands, Element::F32);
    let scale = &signed_scale[usize::from(matches!(signed_scale[0], b'-' | b'+'))..];
    if number(scale) != Some(1.0) {
        put_text(&mut spec.metadata, SCALE, is_scale(scale).then_some(scale)?);
    }
    Some((spec, end, signed_scale[0] != b'-'))
}

pub(super) fn open<'a>(
    input: &Input<'a>,
    inventory: &Inventory,
    limits: &Limits,
) -> Result<Rows<'a>> {
    let head = input.up_to(0, HEAD_BYTES)?;
    let (spec, mut start, is_big_endian) = parse_header(&head)
        .ok_or_else(|| Error::corrupt("damaged PFM: its header lacks a width, height or scale"))?;
    limits.check_raster(&spec)?;
    // Only the file's length tells a line break of two bytes from a sample that starts like one.
    let has_spare_byte = input.length - start as u64 > spec.decoded_bytes();
    start += usize::from(has_spare_byte && head[start - 1..].starts_with(b"\r\n"));
    let input = input.at(start as u64);
    let (rows, end) = BareRows { spec, input, is_big_endian, is_bottom_up: true }.checked()?;
    inventory.claim_at(0, end);
    Ok(rows)
}

/// Takes out of `left` what it stores. The raster has one or three bands of `F32`.
pub(super) fn write(
    source: &mut dyn RowSource,
    file: &mut (impl Write + Seek),
    left: &mut Metadata,
) -> Result<()> {
    let RasterSpec { width, height, bands, .. } = *source.spec();
    let row_bytes = source.spec().row_bytes(0);
    let scale = take_text(left, (b"tEXt", SCALE), is_scale).unwrap_or(b"1.0".into());
    let head = format!(
        "P{}\n{width} {height}\n-{}\n",
        if bands == 1 { 'f' } else { 'F' },
        scale.escape_ascii()
    );
    file.write_all(head.as_bytes()).map_err(Error::from_io)?;
    let end = file.stream_position().map_err(Error::from_io)? + u64::from(height) * row_bytes;
    for_each_batch(source, (0, 0), 1, |first, rows| {
        let at = end - u64::from(first) * row_bytes - rows.len() as u64;
        file.seek(SeekFrom::Start(at)).map_err(Error::from_io)?;
        rows.rchunks(row_bytes as usize)
            .try_for_each(|row| file.write_all(row))
            .map_err(Error::from_io)
    })?;
    file.seek(SeekFrom::Start(end)).map(drop).map_err(Error::from_io)
}
