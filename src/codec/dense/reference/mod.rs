//! `dense` mode: each patch is flat, raw, predicted or painted, whichever suits it.

pub(crate) mod painted;
pub(crate) mod predicted;

use super::tuning;
use crate::codec::bits::Damaged;
use crate::codec::bits::{BitReader, BitWriter};
use crate::codec::dense::syntax::{self as dense, Kind, PATCH_WIDTH, RowWriter};
use crate::codec::dense::syntax::{Coded, Header};
use crate::codec::grid::Rect;
use crate::codec::patch::Patch;
use crate::codec::payload;
use crate::error::{Error, Result};
use std::ops::Range;

/// A pixel's samples; those past the image's channels are 0.
pub(crate) type Color = [u16; 4];
pub(crate) type ColorRow = [Color; PATCH_WIDTH];

/// The order in which channels are coded. Green leads, as the others are predicted from it.
pub(crate) fn plane_order(channels: usize) -> &'static [usize] {
    if channels >= 3 { &[1, 0, 2, 3][..channels] } else { &[0, 1][..channels] }
}

pub(crate) fn put_color(stream: &mut BitWriter, header: &Header, color: Color) {
    for &sample in &color[..header.channels()] {
        stream.put(sample.into(), header.sample_bits());
    }
}

pub(crate) fn take_color(stream: &mut BitReader, header: &Header) -> Color {
    let mut color = Color::default();
    color[..header.channels()].fill_with(|| stream.take(header.sample_bits()) as u16);
    color
}

/// What a predicted or painted stream starts with.
#[derive(Clone, Copy)]
pub(crate) struct Opening {
    /// The colour of the imagined row above the patch, before any green is subtracted.
    pub color: Color,
    pub subtract_green: bool,
}

impl Opening {
    pub fn put(self, header: &Header) -> BitWriter {
        let mut stream = BitWriter::default();
        put_color(&mut stream, header, self.color);
        if header.channels() >= 3 {
            stream.put(self.subtract_green.into(), 1);
        }
        stream
    }

    pub fn take(stream: &mut BitReader, header: &Header) -> Self {
        let color = take_color(stream, header);
        Self { color, subtract_green: header.channels() >= 3 && stream.take_flag() }
    }

    /// The colour as it is coded.
    pub fn above(self, header: &Header) -> Color {
        self.with_green(header, self.color, u16::wrapping_sub)
    }

    /// Subtracts green from a colour or adds it back, if this patch has it subtracted.
    #[inline]
    fn with_green(self, header: &Header, color: Color, combine: impl Fn(u16, u16) -> u16) -> Color {
        let [red, green, blue, alpha] = color;
        let half = 1 << (header.pixel_type.coded_bits() - 1);
        let change = |sample: u16| combine(sample, green ^ half) & (half | (half - 1));
        if self.subtract_green { [change(red), green, change(blue), alpha] } else { color }
    }
}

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
pub(super) fn encode_row(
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

pub(crate) fn encode_plain(header: &Header, colors: impl IntoIterator<Item = Color>) -> Vec<u8> {
    let mut stream = BitWriter::default();
    colors.into_iter().for_each(|color| put_color(&mut stream, header, color));
    stream.finish()
}

pub(crate) fn encode_raw(header: &Header, rect: Rect, pixels: &[ColorRow]) -> Vec<u8> {
    encode_plain(header, pixels.iter().flat_map(|row| &row[..rect.width]).copied())
}

/// Whether, on odd rows, red and blue are smoother with green subtracted than without.
fn prefers_subtract_green(patch: &Patch) -> bool {
    let [red, green, blue, ..] = &patch.planes[..] else { return false };
    let (mut plain, mut subtracted) = (0, 0);
    for (y, x) in (1..green.len()).step_by(2).flat_map(|y| (1..PATCH_WIDTH).map(move |x| (y, x))) {
        let twist = |plane: &Vec<Vec<u32>>| {
            (plane[y][x] + plane[y - 1][x - 1]) as i32 - (plane[y][x - 1] + plane[y - 1][x]) as i32
        };
        for plane in [red, blue] {
            plain += twist(plane).abs();
            subtracted += (twist(plane) - twist(green)).abs();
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
pub(super) fn decode_row(
    coded: &Coded,
    patch_row: usize,
    columns: &Range<usize>,
    rows: &mut [u8],
) -> Result<()> {
    let (header, piece) = (&coded.header, coded.row(patch_row));
    let numbers = header.patches_at(patch_row, columns);
    let entries = dense::entries(header, patch_row, piece, columns);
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

/// Receives a patch row by row. Each row starts as a copy of the one before.
pub(crate) trait Canvas {
    fn paint(&mut self, columns: Range<usize>, color: Color);
    fn end_row(&mut self);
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

/// Decodes a flat, raw or painted patch.
pub(crate) fn decode_colors(
    header: &Header,
    rect: Rect,
    kind: Kind,
    stream: &[u8],
    canvas: &mut impl Canvas,
) -> Result<(), Damaged> {
    let mut stream = BitReader::new(stream);
    match kind {
        Kind::Flat => {
            canvas.paint(0..PATCH_WIDTH, take_color(&mut stream, header));
            (0..rect.height).for_each(|_| canvas.end_row());
        }
        Kind::Raw => (0..rect.height).for_each(|_| {
            (0..rect.width).for_each(|x| canvas.paint(x..x + 1, take_color(&mut stream, header)));
            canvas.end_row();
        }),
        Kind::Painted => painted::decode(header, rect.height, &mut stream, canvas)?,
        Kind::Predicted => unreachable!("predicted patches are decoded by plane"),
    }
    stream.finish()
}
