//! Encodes and decodes a row of patches, one patch at a time.

use super::predicted;
use crate::codec::bits::Damaged;
use crate::codec::dense::plain::{decode_colors, encode_plain, encode_raw};
use crate::codec::dense::syntax::{
    Canvas, Coded, Color, ColorRow, Header, Kind, Opening, PATCH_WIDTH, RowWriter, parse_entries,
};
use crate::codec::dense::{painted, tuning};
use crate::codec::grid::Rect;
use crate::codec::patch::Patch;
use crate::codec::payload;
use crate::error::{Error, Result};
use std::ops::Range;

fn color_rows(patch: &Patch) -> Vec<ColorRow> {
    let sample = |channel: usize, y: usize, x: usize| {
        patch.planes.get(channel).map_or(0, |plane| plane[y][x] as u16)
    };
    let row = |y| std::array::from_fn(|x| [0, 1, 2, 3].map(|channel| sample(channel, y, x)));
    (0..patch.planes[0].len()).map(row).collect()
}

fn patch_of(header: &Header, rows: &[ColorRow]) -> Patch {
    let plane = |channel: usize| {
        rows.iter().map(|row| row.iter().map(|color| color[channel].into()).collect()).collect()
    };
    Patch { planes: (0..header.channels()).map(plane).collect() }
}

/// Encodes one row of patches. `ranks` gives each sample's place in the value table, if any.
pub(crate) fn encode_row(
    header: &Header,
    ranks: &[u16],
    patch_row: usize,
    rows: &[u8],
    piece: &mut Vec<u8>,
) {
    let mut writer = RowWriter::default();
    for number in header.patches_in(patch_row..patch_row + 1) {
        let rect = header.patch_rect(number);
        let mut patch = Patch::load(header, rect, PATCH_WIDTH, rows);
        if !ranks.is_empty() {
            patch.map_samples(|sample| ranks[sample as usize].into());
        }
        let (kind, stream) = encode_patch(header, rect, patch);
        writer.push(kind, &stream);
    }
    writer.finish(piece);
}

fn encode_patch(header: &Header, rect: Rect, mut patch: Patch) -> (Kind, Vec<u8>) {
    let pixels = color_rows(&patch);
    let color = pixels[0][0];
    if pixels.as_flattened().iter().all(|&other| other == color) {
        return (Kind::Flat, encode_plain(header, [color]));
    }
    let opening = Opening { color, subtract_green: prefers_subtract_green(&patch) };
    if opening.subtract_green {
        patch.subtract_green(header.pixel_type.coded_bits());
    }
    let fresh = fresh_pixels(&pixels);
    let predicted =
        tuning::is_worth_predicting(fresh).then(|| predicted::encode(header, opening, &patch));
    let paint = || painted::encode(header, opening, &color_rows(&patch));
    tuning::choose_stream(header, rect, fresh, predicted, paint)
        .unwrap_or_else(|| (Kind::Raw, encode_raw(header, rect, &pixels)))
}

/// Whether, on odd rows, red and blue are smoother with green subtracted than without.
fn prefers_subtract_green(patch: &Patch) -> bool {
    let [red, green, blue, ..] = &patch.planes[..] else { return false };
    let (mut plain, mut subtracted) = (0, 0);
    for y in (1..green.len()).step_by(2) {
        for x in 1..PATCH_WIDTH {
            let twist = |plane: &Vec<Vec<u32>>| {
                (plane[y][x] + plane[y - 1][x - 1]) as i32
                    - (plane[y][x - 1] + plane[y - 1][x]) as i32
            };
            for plane in [red, blue] {
                plain += twist(plane).abs();
                subtracted += (twist(plane) - twist(green)).abs();
            }
        }
    }
    subtracted <= plain
}

/// Counts the pixels that differ from both the one above and the one to the left, where these exist.
fn fresh_pixels(pixels: &[ColorRow]) -> usize {
    let is_fresh = |y: usize, x: usize| {
        (y == 0 || pixels[y][x] != pixels[y - 1][x]) && (x == 0 || pixels[y][x] != pixels[y][x - 1])
    };
    (0..pixels.len()).map(|y| (0..PATCH_WIDTH).filter(|&x| is_fresh(y, x)).count()).sum()
}

/// Decodes one row of patches into `rows`, the pixel rows that it covers.
pub(crate) fn decode_row(
    coded: &Coded,
    patch_row: usize,
    columns: &Range<usize>,
    rows: &mut [u8],
) -> Result<()> {
    let (header, piece) = (&coded.header, coded.row(patch_row));
    let numbers = header.patches_at(patch_row, columns);
    let entries = parse_entries(header, patch_row, piece, columns);
    let (entries, _) = entries.ok_or_else(|| Error::damaged_patch(numbers.start))?;
    for (entry, number) in entries.into_iter().zip(numbers) {
        let rect = header.patch_rect(number);
        let mut patch = decode_patch(header, rect, entry.kind, &piece[entry.stream])
            .map_err(|Damaged| Error::damaged_patch(number))?;
        if !coded.values.is_empty() {
            let largest = header.pixel_type.max_sample();
            patch.map_samples(|sample| {
                payload::look_up(coded.values, (sample & largest) as u16).into()
            });
        }
        patch.store(header, rect, rows);
    }
    Ok(())
}

fn decode_patch(header: &Header, rect: Rect, kind: Kind, stream: &[u8]) -> Result<Patch, Damaged> {
    if kind == Kind::Predicted {
        return predicted::decode(header, rect.height, stream);
    }
    let mut rows = vec![ColorRow::default()];
    decode_colors(header, rect, kind, stream, &mut rows)?;
    Ok(patch_of(header, &rows[..rect.height]))
}

/// The last row is the one being painted.
impl Canvas for Vec<ColorRow> {
    fn paint(&mut self, columns: Range<usize>, color: Color) {
        self.last_mut().expect("a row")[columns].fill(color);
    }

    fn end_row(&mut self) {
        self.extend_from_within(self.len() - 1..);
    }
}
