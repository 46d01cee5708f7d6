//! The `LLL.` files of the L3 paper's CUDA prototype. See `docs/lll.md`.

use crate::bytes::word_at;
use crate::codec::bits::{BitReader, BitWriter, bit_length};
use crate::error::{Error, Result};
use crate::image::{Image, PixelType};
use crate::info::Info;
use crate::limits::Limits;
use crate::magic::FileKind;
use crate::memory::zeroed_bytes;
use crate::mode::Mode;
use rayon::prelude::*;

const HEADER_BYTES: usize = 13;
const SIDE: usize = 64;
const CHANNELS: usize = 3;

type Row = [u8; SIDE];

/// The prototype's filter, which takes a sample of 0 for one outside the patch.
fn predict(above: &Row, x: usize) -> u8 {
    let at = |x: usize| above.get(x).copied().unwrap_or(0);
    let (left, top, right) = (at(x.wrapping_sub(1)), at(x), at(x + 1));
    let target = i32::from(left) + i32::from(right) - i32::from(top);
    let [to_left, to_top, to_right] =
        [left, top, right].map(|sample| target.abs_diff(sample.into()));
    if left == 0 {
        if to_top <= to_right { top } else { right }
    } else if to_left <= to_top && (right == 0 || to_left <= to_right) {
        left
    } else if right == 0 || to_left <= to_right {
        top
    } else {
        right
    }
}

/// Where a channel's samples in row `y` of a patch lie among the rows that the patch covers.
fn samples_at(
    width: usize,
    column: usize,
    channel: usize,
    y: usize,
) -> impl Iterator<Item = usize> {
    (0..SIDE).map(move |x| (y * width + column * SIDE + x) * CHANNELS + channel)
}

pub(crate) fn encode(image: &Image<&[u8]>) -> Result<Vec<u8>> {
    let cannot_hold = |what: String| Err(Error::unsupported(format!("LLL. files hold {what}")));
    let (width, height) = (image.width() as usize, image.height() as usize);
    if image.pixel_type() != PixelType::RGB8 {
        return cannot_hold(format!("only rgb8 pixels, not {}", image.pixel_type()));
    }
    if image.metadata().transparent_color.is_some() {
        return cannot_hold("no transparent colour".into());
    }
    if !width.is_multiple_of(SIDE) || !height.is_multiple_of(SIDE) {
        return cannot_hold(format!("only sides that are multiples of 64, not {width}x{height}"));
    }
    let (across, count) = (width / SIDE, width / SIDE * (height / SIDE));
    let encode_patch = |number: usize| {
        let rows = &image.pixels()[number % count / across * SIDE * width * CHANNELS..];
        let mut stream = BitWriter::default();
        let mut above = [0; SIDE];
        for y in 0..SIDE {
            let mut row = [0; SIDE];
            let places = samples_at(width, number % across, number / count, y);
            for (sample, at) in row.iter_mut().zip(places) {
                *sample = rows[at];
            }
            let residuals: [i8; SIDE] =
                std::array::from_fn(|x| row[x].wrapping_sub(predict(&above, x)) as i8);
            let base = residuals.into_iter().min().expect("a row has samples");
            let deltas = residuals.map(|residual| u32::from(residual.abs_diff(base)));
            let bits = bit_length(deltas.into_iter().max().expect("a row has samples"));
            stream.put(bits | u32::from(base as u8) << 4, 12);
            for delta in deltas {
                stream.put(delta, bits);
            }
            stream.put(0, 4);
            above = row;
        }
        stream.finish()
    };
    let patches: Vec<Vec<u8>> = (0..CHANNELS * count).into_par_iter().map(encode_patch).collect();
    let mut file =
        [FileKind::Lll.magic(), image.width().to_le_bytes(), image.height().to_le_bytes()].concat();
    file.push(SIDE as u8);
    file.extend(patches.iter().flat_map(|patch| (patch.len() as u16).to_le_bytes()));
    file.reserve_exact(patches.iter().map(Vec::len).sum());
    for patch in patches {
        file.extend(patch);
    }
    Ok(file)
}

/// Whether a patch is exactly 64 rows. Each row takes two bytes, and eight more for each bit of its deltas.
fn has_whole_rows(patch: &[u8]) -> bool {
    let mut at = 0;
    for _ in 0..SIDE {
        match patch.get(at).map(|first| usize::from(first & 15)) {
            Some(bits @ ..=8) => at += 2 + 8 * bits,
            _ => return false,
        }
    }
    at == patch.len()
}

/// Checks a file, and gives its description and its patches.
pub(crate) fn parse<'a>(file: &'a [u8], limits: &Limits) -> Result<(Info, Vec<&'a [u8]>)> {
    let truncated = || Error::corrupt("the LLL. file is truncated");
    let (head, rest) = file.split_at_checked(HEADER_BYTES).ok_or_else(truncated)?;
    let (width, height) = (word_at(head, 4), word_at(head, 8));
    if usize::from(head[12]) != SIDE {
        return Err(Error::unsupported(format!(
            "the LLL. file has patches of {}, not 64",
            head[12]
        )));
    }
    let samples = limits.check_image(width, height, PixelType::RGB8)?;
    let (stored_width, stored_height) = (width / 64 * 64, height / 64 * 64);
    if (stored_width, stored_height) != (width, height) {
        return Err(Error::corrupt(format!(
            "the LLL. file stores only {stored_width}x{stored_height} pixels of its {width}x{height} image"
        )));
    }
    let (lengths, mut rest) =
        rest.split_at_checked(samples / (SIDE * SIDE) * 2).ok_or_else(truncated)?;
    let mut patches = Vec::new();
    for length in lengths.as_chunks().0 {
        let patch =
            rest.split_off(..usize::from(u16::from_le_bytes(*length))).ok_or_else(truncated)?;
        if !has_whole_rows(patch) {
            return Err(Error::corrupt(format!(
                "the rows of patch {} do not add up to its length: the LLL. file is damaged, as the \
                 prototype's encoder damages rows of width 0 or 8",
                patches.len()
            )));
        }
        patches.push(patch);
    }
    if !rest.is_empty() {
        return Err(Error::corrupt(format!("{} stray bytes follow the image", rest.len())));
    }
    let info = Info {
        version: 0,
        mode: Mode::Lll,
        width,
        height,
        pixel_type: PixelType::RGB8,
        element: PixelType::RGB8.element(),
        bands: CHANNELS as u32,
        pages: 1,
        overviews: Vec::new(),
        patch_width: SIDE as u32,
        patch_height: SIDE as u32,
        color_transform: false,
        metadata: Default::default(),
        coded_bytes: file.len() as u64,
    };
    Ok((info, patches))
}

pub(crate) fn decode(file: &[u8], limits: &Limits) -> Result<Image> {
    let (info, patches) = parse(file, limits)?;
    let width = info.width as usize;
    let mut pixels = zeroed_bytes(info.decoded_bytes() as usize)?;
    pixels.par_chunks_mut(SIDE * width * CHANNELS).enumerate().for_each(|(patch_row, rows)| {
        for (channel, patches) in patches.chunks(patches.len() / CHANNELS).enumerate() {
            for (column, patch) in
                patches[patch_row * (width / SIDE)..][..width / SIDE].iter().enumerate()
            {
                let mut stream = BitReader::new(patch);
                let mut row = [0; SIDE];
                for y in 0..SIDE {
                    let (bits, base) = (stream.take(4), stream.take(8));
                    row = std::array::from_fn(|x| {
                        predict(&row, x).wrapping_add((base + stream.take(bits)) as u8)
                    });
                    stream.take(4);
                    for (at, sample) in samples_at(width, column, channel, y).zip(row) {
                        rows[at] = sample;
                    }
                }
            }
        }
    });
    Image::new(info.width, info.height, PixelType::RGB8, pixels)
}
