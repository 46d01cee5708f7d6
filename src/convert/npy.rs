//! NumPy's `.npy`. The `npyz` crate reads the header, and bare samples follow it.

use super::carried::{put_text, take_text};
use super::input::{Input, io_error};
use super::inventory::Inventory;
use super::rows::{BareRows, Rows};
use super::samples::{for_each_batch, maximum_of, set_maximum, swap_bytes};
use crate::error::{Error, Result};
use crate::image::{Element, Metadata, Raster, RasterSpec, RowSource};
use crate::limits::Limits;
use crate::magic::npy_text;
use crate::memory::zeroed_bytes;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use std::io::Write;
use std::ops::Range;

/// The header of an array of numbers is far shorter than this.
const LONGEST_HEADER: u64 = 4096;
/// The number of axes is carried as a text with this keyword, if one band or one page has an axis of its own.
const AXES: &[u8] = b"NumPy axes\0";
/// A `.npy` file among other files counts as an image only if both of its sides are at least this long. Boxes,
/// key points and labels are narrower.
const SHORTEST_SIDE: u32 = 16;

struct Header {
    spec: RasterSpec,
    bytes: u64,
    is_big_endian: bool,
    is_fortran: bool,
}

fn not_a_raster(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format!(
        "the array has {what}, so it is no raster; `l3 compress` takes any array"
    ))
}

/// The fewest axes that hold a raster.
fn fewest_axes(spec: &RasterSpec) -> usize {
    if spec.pages > 1 { 4 } else { 2 + usize::from(spec.bands > 1) }
}

fn parse_header(head: &[u8]) -> Result<Header> {
    let truncated = || Error::corrupt("the .npy file is truncated");
    // The crate allocates the length that the header states, and its parser recurses at each bracket.
    let Range { start: text_at, end: bytes } = npy_text(head).ok_or_else(truncated)?;
    let brackets = head
        .iter()
        .take(bytes as usize)
        .skip(text_at as usize)
        .filter(|byte| b"([{".contains(byte));
    if brackets.count() > 2 {
        return Err(not_a_raster("records with fields"));
    } else if bytes > LONGEST_HEADER {
        return Err(not_a_raster(format_args!("a header of {bytes} bytes")));
    }
    let header = NpyHeader::from_reader(head).map_err(|error| io_error(".npy file", error))?;
    let DType::Plain(kind) = header.dtype() else {
        return Err(not_a_raster("records with fields"));
    };
    let is_boolean = kind.type_char() == TypeChar::Bool;
    let name = if is_boolean { "u1".into() } else { kind.to_string().split_off(1) };
    let element =
        (Element::ALL.into_iter().find(|&element| type_name(element).as_ref() == Some(&name)))
            .ok_or_else(|| not_a_raster(format_args!("elements of the type {kind}")))?;
    let shape: Vec<u32> =
        header.shape().iter().map(|&side| side.try_into().unwrap_or(u32::MAX)).collect();
    let [pages, height, width, bands] = match shape[..] {
        [height, width] => [1, height, width, 1],
        [height, width, bands] => [1, height, width, bands],
        [pages, height, width, bands] => [pages, height, width, bands],
        _ => return Err(not_a_raster(format_args!("the shape {shape:?}"))),
    };
    let mut spec = RasterSpec { pages, ..RasterSpec::new(width, height, bands, element) };
    if is_boolean {
        set_maximum(&mut spec, 1);
    }
    if shape.len() > fewest_axes(&spec) {
        put_text(&mut spec.metadata, AXES, shape.len().to_string().as_bytes());
    }
    let (is_big_endian, is_fortran) =
        (kind.endianness() == Endianness::Big, header.order() == Order::Fortran);
    Ok(Header { spec, bytes, is_big_endian, is_fortran })
}

/// Gives NumPy's name for a type, without the byte order.
fn type_name(element: Element) -> Option<String> {
    let letter = match element {
        Element::BF16 => return None,
        _ if element.is_float() => 'f',
        _ if element.is_signed_integer() => 'i',
        _ => 'u',
    };
    Some(format!("{letter}{}", element.bytes()))
}

/// Whether a `.npy` file with these first bytes has the type and the shape of a picture.
pub(crate) fn holds_picture(head: &[u8]) -> bool {
    let head = &head[..head.len().min(super::HEAD_BYTES as usize)];
    let header = super::open::guarded(super::Format::Npy, || parse_header(head));
    header.is_ok_and(|Header { spec, .. }| {
        spec.check().is_ok() && spec.width.min(spec.height) >= SHORTEST_SIDE
    })
}

pub(super) fn open<'a>(
    input: &Input<'a>,
    inventory: &Inventory,
    limits: &Limits,
) -> Result<Rows<'a>> {
    let Header { spec, bytes, is_big_endian, is_fortran } =
        parse_header(&input.up_to(0, LONGEST_HEADER)?)?;
    limits.check_raster(&spec)?;
    inventory.claim_at(0, bytes.saturating_add(spec.decoded_bytes()));
    if !is_fortran {
        return Ok(BareRows { spec, input: input.at(bytes), is_big_endian, is_bottom_up: false }
            .checked()?
            .0);
    }
    // In Fortran's order the first axis runs fastest, so every row is spread over the whole file.
    let (stored, size) = (input.exactly(bytes, spec.decoded_bytes())?, spec.element.bytes());
    let mut samples = zeroed_bytes(stored.len())?;
    let [pages, height, width, bands] =
        [spec.pages, spec.height, spec.width, spec.bands].map(|side| side as usize);
    for (at, sample) in stored.chunks(size).enumerate() {
        let (page, y, column) = (at % pages, at / pages % height, at / pages / height);
        let pixel = (page * height + y) * width + column % width;
        samples[(pixel * bands + column / width) * size..][..size].copy_from_slice(sample);
    }
    if is_big_endian {
        swap_bytes(&mut samples, size);
    }
    Raster::new(spec, samples).map(Rows::Whole)
}

/// Writes all pages, and takes out of `left` what it stores. The element is not `BF16`.
pub(super) fn write(
    source: &mut dyn RowSource,
    file: &mut dyn Write,
    left: &mut Metadata,
) -> Result<()> {
    let spec = source.spec().clone();
    let mut name = type_name(spec.element).expect("NumPy has the type");
    if spec.element == Element::U8 && maximum_of(&spec) == 1 && spec.metadata.palette.is_none() {
        (name, left.max_sample) = ("b1".into(), None);
    }
    let stated = take_text(left, (b"tEXt", AXES), |text| matches!(text, b"3" | b"4"));
    let sides = [spec.pages, spec.height, spec.width, spec.bands].map(|side| side.to_string());
    let shape = match fewest_axes(&spec).max(stated.map_or(0, |text| usize::from(text[0] - b'0'))) {
        2 => &sides[1..3],
        axes => &sides[4 - axes..],
    };
    let order = if spec.element.bytes() == 1 { '|' } else { '<' };
    let text = format!(
        "{{'descr': '{order}{name}', 'fortran_order': False, 'shape': ({}), }}",
        shape.join(", ")
    );
    // As in NumPy's own files, the samples start at byte 128.
    let head = [b"\x93NUMPY\x01\0\x76\0", format!("{text:117}\n").as_bytes()].concat();
    file.write_all(&head).map_err(Error::from_io)?;
    (0..spec.pages).try_for_each(|page| {
        for_each_batch(source, (0, page), 1, |_, rows| file.write_all(rows).map_err(Error::from_io))
    })
}
