//! Painted patches: each row is the row above with strokes of one colour on it. They suit masks,
//! screens and sparse depth. The reference and the vectorised coder share this.

use super::syntax::{Canvas, Color, ColorRow, Header, Opening, PATCH_WIDTH, plane_order};
use crate::codec::bits::{BitReader, BitWriter, Damaged, bit_length, signed, unzigzag, zigzag};
use std::ops::Range;

const COLUMN_BITS: u32 = 4;
pub(super) const ORDER_BITS: u32 = 4;
/// The most bits that follow the unary part of an Exp-Golomb number. At order 0 it is one less, so
/// that a whole number never passes 32 bits.
const LONGEST_TAIL: u32 = 16;

/// The colours that a stroke can name, and the one that a new colour is a difference from.
struct Colors {
    recent: [Color; 4],
    newest: Color,
}

impl Colors {
    fn new(color: Color) -> Self {
        Self { recent: [color; 4], newest: color }
    }

    fn reuse(&mut self, index: usize) -> Color {
        for index in (0..index).rev() {
            self.recent.swap(index, index + 1);
        }
        self.recent[0]
    }

    /// Leaves the first recent colour in place, so that a background outlasts any number of new colours.
    fn add(&mut self, color: Color) -> Color {
        let [first, second, third, _] = self.recent;
        *self = Self { recent: [first, color, second, third], newest: color };
        color
    }
}

enum Paint {
    Recent(usize),
    /// These are zigzagged differences from the newest colour, in the order of the planes.
    New([u32; 4]),
}

struct Stroke {
    y: usize,
    columns: Range<usize>,
    paint: Paint,
}

fn find_strokes(header: &Header, color: Color, pixels: &[ColorRow]) -> Vec<Stroke> {
    let mut strokes = Vec::new();
    let mut colors = Colors::new(color);
    let mut above = &[color; PATCH_WIDTH];
    for (y, row) in pixels.iter().enumerate() {
        let mut x = if row == above { PATCH_WIDTH } else { 0 };
        while let Some(start) = (x..PATCH_WIDTH).find(|&x| row[x] != above[x]) {
            let color = row[start];
            let end = (start..PATCH_WIDTH).find(|&x| row[x] != color).unwrap_or(PATCH_WIDTH);
            // A stroke of one pixel takes the fewest bits, and all longer ones take equally many.
            x = if above[start + 1..end].iter().all(|&old| old == color) { start + 1 } else { end };
            let paint = if let Some(index) = colors.recent.iter().position(|&old| old == color) {
                colors.reuse(index);
                Paint::Recent(index)
            } else {
                let mut numbers = [0; 4];
                for (number, &channel) in numbers.iter_mut().zip(plane_order(header.channels())) {
                    let difference = color[channel].wrapping_sub(colors.newest[channel]);
                    *number = zigzag(signed(difference.into(), header.pixel_type.coded_bits()));
                }
                colors.add(color);
                Paint::New(numbers)
            };
            strokes.push(Stroke { y, columns: start..x, paint });
        }
        above = row;
    }
    strokes
}

/// The zeros that an Exp-Golomb number starts with.
fn zeros_of(number: u32, order: u32) -> u32 {
    bit_length((number >> order) + 1) - 1
}

/// Picks the Exp-Golomb order for these planes. It raises the order for as long as that saves bits.
fn best_order(strokes: &[Stroke], planes: Range<usize>) -> u32 {
    let numbers = || {
        strokes.iter().flat_map(|stroke| match &stroke.paint {
            Paint::New(numbers) => &numbers[planes.clone()],
            Paint::Recent(_) => &[],
        })
    };
    let bits_with = |order| numbers().map(|&n| 2 * zeros_of(n, order) + order).sum::<u32>();
    // The largest 16-bit number is too long for order 0.
    let mut order = u32::from(numbers().any(|&number| number == 0xffff));
    let mut bits = bits_with(order);
    while order < 15 {
        let next = bits_with(order + 1);
        if next >= bits {
            break;
        }
        (order, bits) = (order + 1, next);
    }
    order
}

/// Writes one bit that says whether the column differs from `usual`, and then the column if it does.
fn put_column(stream: &mut BitWriter, column: usize, usual: usize) {
    if column == usual {
        stream.put(0, 1);
    } else {
        stream.put(1 | (column as u32) << 1, 1 + COLUMN_BITS);
    }
}

/// Takes a column, which may not lie before `usual`.
fn take_column(stream: &mut BitReader, usual: usize) -> Result<usize, Damaged> {
    let column = if stream.take_flag() { stream.take(COLUMN_BITS) as usize } else { usual };
    if column >= usual { Ok(column) } else { Err(Damaged) }
}

pub(crate) fn encode(header: &Header, opening: Opening, pixels: &[ColorRow]) -> Vec<u8> {
    let channels = header.channels();
    let strokes = find_strokes(header, opening.above(header), pixels);
    let orders = [best_order(&strokes, 0..1), best_order(&strokes, 1..channels)];
    let mut stream = BitWriter::default();
    opening.put(&mut stream, header);
    for &order in &orders[..channels.min(2)] {
        stream.put(order, ORDER_BITS);
    }

    let mut strokes = strokes.iter().peekable();
    for y in 0..pixels.len() {
        let mut x = 0;
        while let Some(Stroke { columns, paint, .. }) = strokes.next_if(|stroke| stroke.y == y) {
            stream.put(1, 1);
            put_column(&mut stream, columns.start, x);
            put_column(&mut stream, columns.end - 1, columns.start);
            x = columns.end;
            match paint {
                Paint::Recent(index) => stream.put_unary(1 + *index as u32),
                Paint::New(numbers) => {
                    stream.put_unary(0);
                    for (plane, &number) in numbers[..channels].iter().enumerate() {
                        let order = orders[plane.min(1)];
                        let zeros = zeros_of(number, order);
                        stream.put_unary(zeros);
                        stream.put(number - (((1 << zeros) - 1) << order), zeros + order);
                    }
                }
            }
        }
        if x < PATCH_WIDTH {
            stream.put(0, 1);
        }
    }
    stream.finish()
}

pub(super) fn decode(
    header: &Header,
    height: usize,
    stream: &mut BitReader,
    canvas: &mut impl Canvas,
) -> Result<(), Damaged> {
    let opening = Opening::take(stream, header);
    let mask = (1 << header.pixel_type.coded_bits()) - 1;
    let mut orders = [0; 2];
    orders[..header.channels().min(2)].fill_with(|| stream.take(ORDER_BITS));
    let mut colors = Colors::new(opening.above(header));
    canvas.paint(0..PATCH_WIDTH, opening.color);
    for _ in 0..height {
        let mut x = 0;
        while x < PATCH_WIDTH && stream.take_flag() {
            let start = take_column(stream, x)?;
            x = take_column(stream, start)? + 1;
            let color = match stream.take_unary(4)? {
                0 => {
                    let mut color = colors.newest;
                    for (plane, &channel) in plane_order(header.channels()).iter().enumerate() {
                        let order = orders[plane.min(1)];
                        let zeros = stream.take_unary(LONGEST_TAIL - order.max(1))?;
                        let number = (((1 << zeros) - 1) << order) + stream.take(zeros + order);
                        let sample = i32::from(color[channel]) + unzigzag(number);
                        color[channel] = (sample & mask) as u16;
                    }
                    colors.add(color)
                }
                index => colors.reuse(index as usize - 1),
            };
            canvas.paint(start..x, opening.with_green(header, color, u16::wrapping_add));
        }
        canvas.end_row();
    }
    Ok(())
}
