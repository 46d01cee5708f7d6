//! JPEG. The `image` crate decodes it, but hides what else the file holds, turns CMYK into RGB, and fills
//! a truncated scan with gray. So the segments are looked at first.

use super::generic;
use super::inventory::{Inventory, LostSamples};
use crate::error::{Error, Result};
use crate::image::Image;
use crate::limits::Limits;
use image::codecs::jpeg::JpegDecoder;
use std::io::Cursor;

const END_OF_IMAGE: u8 = 0xd9;

pub(super) fn read(file: &[u8], inventory: &Inventory, limits: &Limits) -> Result<Image> {
    let truncated = || Error::corrupt("the JPEG is truncated");
    let (mut at, mut seen) = (2, Vec::new());
    loop {
        // Within a scan, 0xff is followed by 0 or by a restart marker. It may also repeat, as padding.
        let is_marker =
            |pair: &[u8]| pair[0] == 0xff && !matches!(pair[1], 0 | 1 | 0xd0..=0xd8 | 0xff);
        at += file[at..].windows(2).position(is_marker).ok_or_else(truncated)?;
        let marker = file[at + 1];
        at += 2;
        if marker == END_OF_IMAGE {
            break;
        }
        let length = u16::from_be_bytes(*file[at..].first_chunk().ok_or_else(truncated)?).max(2);
        let segment = file.get(at + 2..at + usize::from(length)).ok_or_else(truncated)?;
        account_for(inventory, marker, segment, &mut seen)?;
        at += usize::from(length);
    }
    inventory.claim(0..at);
    inventory.is_lossy.set(true);
    // The decoder copies the file, and keeps coefficients of two bytes beside its own copy of the pixels.
    crate::memory::check_available(at.saturating_mul(2))?;
    generic::read(JpegDecoder::new(Cursor::new(&file[..at])).map_err(generic::error)?, 3, limits)
}

/// `seen` collects the kinds of metadata of which the decoder keeps only one segment.
fn account_for(
    inventory: &Inventory,
    marker: u8,
    segment: &[u8],
    seen: &mut Vec<&str>,
) -> Result<()> {
    let mut keep_one = |kind| match seen.contains(&kind) {
        true => inventory.leave_out(format!("one of its {kind} segments")),
        false => seen.push(kind),
    };
    let not_supported = |what| Err(Error::unsupported(format!("{what} JPEGs are not supported")));
    match (marker, segment) {
        (0xc0..=0xc2, [12, ..]) => return not_supported("12-bit"),
        (0xc0..=0xc2, [_, _, _, _, _, 4, ..]) => {
            inventory.lost_samples.set(Some(LostSamples::Cmyk))
        }
        (0xc3 | 0xf7, _) => return not_supported("lossless"),
        (0xc5..=0xc7, _) => return not_supported("hierarchical"),
        (0xc9..=0xcf, _) => return not_supported("arithmetic-coded"),
        (0xe0, [b'J', b'F', b'I', b'F', 0, _, _, unit, x0, x1, y0, y1, thumbnail @ ..]) => {
            if *unit != 0 || (x0, x1) != (y0, y1) {
                inventory.leave_out("its resolution");
            }
            if thumbnail.len() > 2 {
                inventory.leave_out("its thumbnail");
            }
        }
        (0xe1, _) if segment.starts_with(b"Exif\0") => keep_one("EXIF"),
        (0xe1, _) if segment.starts_with(b"http://ns.adobe.com/xap/1.0/\0") => keep_one("XMP"),
        (0xe2, _) if segment.starts_with(b"ICC_PROFILE\0") => {}
        // This one only says how the colours are coded.
        (0xee, _) if segment.starts_with(b"Adobe") => {}
        (0xed, _) => inventory.leave_out("its IPTC and Photoshop data"),
        (0xe0..=0xef, _) => inventory.leave_out(format!("its APP{} data", marker - 0xe0)),
        (0xfe, _) => inventory.leave_out("its comments"),
        _ => {}
    }
    Ok(())
}
