//! GIF, through the `gif` crate, since `image` would turn its indices into colours.

use super::generic::xmp_chunk;
use super::input::io_error;
use super::inventory::Inventory;
use crate::error::{Error, Result};
use crate::image::{Element, Raster, RasterSpec};
use crate::limits::Limits;
use crate::memory;

fn error(error: gif::DecodingError) -> Error {
    match error {
        gif::DecodingError::Io(cause) => io_error("GIF", cause),
        other => Error::corrupt(format!("damaged GIF: {other}")),
    }
}

/// Reads each frame as a page of indices.
pub(super) fn read(file: &[u8], inventory: &Inventory, limits: &Limits) -> Result<Raster> {
    let pages = count_frames(file, inventory).ok_or_else(|| Error::corrupt("the GIF is truncated"))?;
    let mut options = gif::DecodeOptions::new();
    options.check_frame_consistency(true);
    let mut decoder = options.read_info(file).map_err(error)?;
    let (width, height) = (decoder.width(), decoder.height());
    let mut spec = RasterSpec { pages, ..RasterSpec::new(width.into(), height.into(), 1, Element::U8) };
    limits.check_raster(&spec)?;
    let mut samples = memory::zeroed_bytes(spec.decoded_bytes() as usize)?;
    let mut first_colors = None;
    for page in samples.chunks_mut(usize::from(width) * usize::from(height)) {
        let frame = decoder.next_frame_info().map_err(error)?.cloned();
        let frame = frame.ok_or_else(|| Error::corrupt("the GIF is truncated"))?;
        let colors = (decoder.palette().map_err(error)?.to_vec(), frame.transparent);
        let is_whole = (frame.width, frame.height) == (width, height);
        let is_cleared = frame.transparent.is_none() || frame.dispose == gif::DisposalMethod::Background;
        if pages > 1 && !(is_whole && is_cleared && colors == *first_colors.get_or_insert(colors.clone())) {
            return Err(Error::unsupported(
                "the GIF is an animation whose frames overlay each other or differ in their palettes; \
                 `magick IN -coalesce -type TrueColorAlpha OUT.tif` turns them into pages",
            ));
        }
        first_colors = Some(colors);
        if frame.delay > 0 || pages > 1 {
            inventory.leave_out("the timing of its animation");
        }
        let mut indices = memory::zeroed_bytes(decoder.buffer_size())?;
        decoder.read_into_buffer(&mut indices).map_err(error)?;
        page.fill(frame.transparent.unwrap_or(decoder.bg_color().unwrap_or(0) as u8));
        let rows = page.chunks_mut(width.into()).skip(frame.top.into());
        for (row, indices) in rows.zip(indices.chunks(frame.width.max(1).into())) {
            row[frame.left.into()..][..indices.len()].copy_from_slice(indices);
        }
    }
    // This reads the extensions that follow the last frame.
    decoder.next_frame_info().map_err(error)?;

    let (palette, transparent) = first_colors.expect("a raster has a page");
    let mut palette = palette.as_chunks().0.to_vec();
    if let Some(index) = transparent.map(usize::from) {
        palette.resize(palette.len().max(index + 1), [0; 3]);
        spec.metadata.palette_alpha = Some([vec![255; index], vec![0]].concat());
    }
    spec.metadata.palette = Some(palette);
    spec.metadata.icc_profile = decoder.icc_profile().map(<[u8]>::to_vec);
    spec.metadata.png_chunks.extend(decoder.xmp_metadata().map(xmp_chunk));
    Raster::new(spec, samples)
}

/// Claims the blocks up to the trailer, and names the extensions that the crate skips without a word.
fn count_frames(file: &[u8], inventory: &Inventory) -> Option<u32> {
    let palette_bytes = |flags: u8| if flags < 0x80 { 0 } else { 6 << (flags & 7) };
    let (mut at, mut frames) = (13 + palette_bytes(*file.get(10)?), 0u32);
    if *file.get(12)? != 0 {
        inventory.leave_out("the aspect ratio of its pixels");
    }
    loop {
        match file.get(at..)? {
            [b',', ..] => {
                at += 11 + palette_bytes(*file.get(at + 9)?);
                frames = frames.saturating_add(1);
            }
            [b'!', label, content @ ..] => {
                let is_kept = [b"\x0bXMP DataXMP", b"\x0bICCRGBG1012"].iter().any(|name| content.starts_with(*name));
                match label {
                    0xf9 => {}
                    0xfe => inventory.leave_out("its comments"),
                    0xff if is_kept => {}
                    0xff if content.starts_with(b"\x0bNETSCAPE") => inventory.leave_out("the timing of its animation"),
                    _ => inventory.leave_out("its extension blocks"),
                }
                at += 2;
            }
            [] => return None,
            // This is the trailer, or else damage that the crate reports.
            _ => {
                inventory.claim(0..at + 1);
                return Some(frames);
            }
        }
        // A block's data comes in pieces that each start with their length. The last one is empty.
        while *file.get(at)? != 0 {
            at += 1 + usize::from(file[at]);
        }
        at += 1;
    }
}
