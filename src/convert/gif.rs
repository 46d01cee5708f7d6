//! GIF, through the `gif` crate, since `image` would turn its indices into colours.

use super::carried::xmp_chunk;
use super::generic;
use super::input::io_error;
use super::inventory::Inventory;
use crate::error::{Error, Result};
use crate::image::{Element, Raster, RasterSpec};
use crate::limits::Limits;
use crate::memory;
use image::codecs::gif::GifDecoder;
use image::{AnimationDecoder, ImageDecoder};
use std::io::Cursor;

fn error(error: gif::DecodingError) -> Error {
    match error {
        gif::DecodingError::Io(cause) => io_error("GIF", cause),
        other => Error::corrupt(format!("damaged GIF: {other}")),
    }
}

/// Reads each frame as a page. The pages hold indices if the frames share a palette and each stands alone.
pub(super) fn read(file: &[u8], inventory: &Inventory, limits: &Limits) -> Result<Raster> {
    let pages =
        count_frames(file, inventory).ok_or_else(|| Error::corrupt("the GIF is truncated"))?;
    let mut options = gif::DecodeOptions::new();
    options.check_frame_consistency(true);
    let mut decoder = options.read_info(file).map_err(error)?;
    let (width, height) = (decoder.width(), decoder.height());
    let mut spec =
        RasterSpec { pages, ..RasterSpec::new(width.into(), height.into(), 1, Element::U8) };
    limits.check_raster(&spec)?;
    let mut samples = memory::zeroed_bytes(spec.decoded_bytes() as usize)?;
    let mut first_colors = None;
    for page in samples.chunks_mut(usize::from(width) * usize::from(height)) {
        let frame = decoder.next_frame_info().map_err(error)?.cloned();
        let frame = frame.ok_or_else(|| Error::corrupt("the GIF is truncated"))?;
        let colors = (decoder.palette().map_err(error)?.to_vec(), frame.transparent);
        let is_whole = (frame.width, frame.height) == (width, height);
        let is_cleared =
            frame.transparent.is_none() || frame.dispose == gif::DisposalMethod::Background;
        if pages > 1
            && !(is_whole && is_cleared && colors == *first_colors.get_or_insert(colors.clone()))
        {
            drop(samples);
            return read_as_shown(file, spec, inventory, limits);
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

/// Reads an animation as the RGBA pictures that it shows. `indexed` gives its size and its number of frames.
fn read_as_shown(
    file: &[u8],
    indexed: RasterSpec,
    inventory: &Inventory,
    limits: &Limits,
) -> Result<Raster> {
    let mut spec = RasterSpec { bands: 4, ..indexed };
    limits.check_raster(&spec)?;
    inventory.leave_out("the timing of its animation");
    inventory.leave_out("the palettes and the rectangles of its frames");
    let mut samples = memory::zeroed_bytes(spec.decoded_bytes() as usize)?;
    let page_bytes = samples.len() / spec.pages as usize;
    // The decoder holds the frame, the picture so far, and the one that it gives.
    memory::check_available(page_bytes.saturating_mul(3))?;
    let mut decoder = GifDecoder::new(Cursor::new(file)).map_err(generic::error)?;
    let mut allowance = image::Limits::no_limits();
    allowance.max_alloc =
        Some((page_bytes as u64).saturating_mul(4).saturating_add(limits.metadata_bytes));
    decoder.set_limits(allowance).map_err(generic::error)?;
    spec.metadata = generic::read_metadata(&mut decoder).map_err(generic::error)?;
    let mut frames = decoder.into_frames();
    for page in samples.chunks_mut(page_bytes) {
        let frame = frames.next().ok_or_else(|| Error::corrupt("the GIF is truncated"))?;
        page.copy_from_slice(frame.map_err(generic::error)?.buffer());
    }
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
                let is_kept = [b"\x0bXMP DataXMP", b"\x0bICCRGBG1012"]
                    .iter()
                    .any(|name| content.starts_with(*name));
                match label {
                    0xf9 => {}
                    0xfe => inventory.leave_out("its comments"),
                    0xff if is_kept => {}
                    0xff if content.starts_with(b"\x0bNETSCAPE") => {
                        inventory.leave_out("the timing of its animation")
                    }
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
