//! Netpbm. The `image` crate decodes it, but scales samples to 8 or 16 bits and clips those that are too large.
//! So it reads only the header of a file whose samples lie bare.

use super::format::{Format, HEAD_BYTES, would_lose};
use super::generic;
use super::input::Input;
use super::inventory::{Inventory, LostSamples};
use super::png::pack_row;
use super::rows::{BareRows, Rows};
use super::samples::{check_maximum, for_each_batch, maximum_of, set_maximum};
use crate::error::{Error, Result};
use crate::image::{Element, Raster, RasterSpec, RowSource};
use crate::limits::Limits;
use image::ImageDecoder;
use image::codecs::pnm::{PnmDecoder, PnmSubtype, SampleEncoding};
use std::io::{Read, Write};

pub(super) fn open<'a>(
    input: &Input<'a>,
    inventory: &Inventory,
    limits: &Limits,
) -> Result<Rows<'a>> {
    let decoder = PnmDecoder::new(input.at(0)).map_err(generic::error)?;
    let bands = decoder.color_type().channel_count().into();
    let (mut rest, header) = decoder.into_inner();
    let start = rest.position;
    if input.count_while(0..start, |byte| byte != b'#')? < start {
        inventory.leave_out("the comments in its header");
    }
    let (width, height, maximum) = (header.width(), header.height(), header.maximal_sample());
    let element = if maximum > 255 { Element::U16 } else { Element::U8 };
    let mut spec = RasterSpec::new(width, height, bands, element);
    set_maximum(&mut spec, maximum);
    limits.check_raster(&spec)?;

    let is_binary = header.subtype().sample_encoding() == SampleEncoding::Binary;
    let is_bitmap = matches!(header.subtype(), PnmSubtype::Bitmap(_));
    let (rows, end) = if is_binary && !is_bitmap {
        BareRows { spec, input: rest, is_big_endian: true, is_bottom_up: false }.checked()?
    } else {
        // Under a header with the largest maximum, the decoder leaves the samples as they are.
        let magic = header.subtype().magic_constant().escape_ascii();
        let full = if is_bitmap { String::new() } else { format!(" {}", element.mask()) };
        let head = format!("{magic} {width} {height}{full}\n");
        let decoder = PnmDecoder::new(head.as_bytes().chain(&mut rest)).map_err(generic::error)?;
        let samples = generic::read(decoder, 1, limits)?.into_pixels();
        check_maximum(&samples, element, maximum.into())?;
        (Rows::Whole(Raster::new(spec, samples)?), rest.position)
    };
    let space = input.count_while(end..input.length, |byte| byte.is_ascii_whitespace())?;
    if Format::from_content(&input.up_to(end + space, HEAD_BYTES)?) == Ok(Format::Pnm) {
        return Err(would_lose("several images"));
    }
    // Whole rows after a binary raster are most likely pixels. Very short rows would match by chance.
    let (row_bytes, surplus) = ((end - start) / u64::from(height), input.length - end);
    if is_binary && row_bytes >= 16 && surplus > 0 && surplus.is_multiple_of(row_bytes) {
        inventory.lost_samples.set(Some(LostSamples::FurtherRows));
    }
    inventory.claim_at(0, end);
    Ok(rows)
}

/// Writes a binary file, and takes the maximum out of `left` if it stores it. `image`'s encoder cannot set that.
pub(super) fn write(
    source: &mut dyn RowSource,
    format: Format,
    file: &mut dyn Write,
    left: &mut crate::Metadata,
) -> Result<()> {
    let spec = source.spec().clone();
    let RasterSpec { width, height, bands, element, depth, .. } = spec;
    // The maximum also tells the size of a sample, so 16-bit samples cannot have a small one.
    let largest = Some(maximum_of(&spec)).filter(|&largest| depth <= 8 || largest > 255);
    let largest = largest.unwrap_or(element.mask());
    left.max_sample.take_if(|stated| u64::from(*stated) == largest);
    let head = match (format, bands) {
        (Format::Pbm, _) => format!("P4\n{width} {height}\n"),
        (Format::Pam, _) | (_, 2 | 4) => format!(
            "P7\nWIDTH {width}\nHEIGHT {height}\nDEPTH {bands}\nMAXVAL {largest}\n\
             TUPLTYPE {}\nENDHDR\n",
            ["GRAYSCALE", "GRAYSCALE_ALPHA", "RGB", "RGB_ALPHA"][bands as usize - 1]
        ),
        (_, 1) => format!("P5\n{width} {height}\n{largest}\n"),
        _ => format!("P6\n{width} {height}\n{largest}\n"),
    };
    file.write_all(head.as_bytes()).map_err(Error::from_io)?;
    for_each_batch(source, (0, 0), 1, |_, rows| {
        check_maximum(rows, element, largest)?;
        let mut rows = rows.chunks(spec.row_bytes(0) as usize);
        rows.try_for_each(|row| match format {
            // In PBM a set bit is black.
            Format::Pbm => {
                file.write_all(&pack_row(row, 1).iter().map(|byte| !byte).collect::<Vec<_>>())
            }
            _ => file.write_all(&pack_row(row, depth.max(8))),
        })
        .map_err(Error::from_io)
    })
}
