//! Colours as they are written out in full, and the order of their channels.

use super::header::{Header, PATCH_WIDTH};
use crate::codec::bits::{BitReader, BitWriter};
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
    pub fn put(self, stream: &mut BitWriter, header: &Header) {
        put_color(stream, header, self.color);
        if header.channels() >= 3 {
            stream.put(self.subtract_green.into(), 1);
        }
    }

    pub fn take(stream: &mut BitReader, header: &Header) -> Self {
        let color = take_color(stream, header);
        Self { color, subtract_green: header.channels() >= 3 && stream.take_flag() }
    }

    /// Gives the colour as it is coded, which is with green subtracted if the patch has it so.
    pub fn above(self, header: &Header) -> Color {
        self.with_green(header, self.color, u16::wrapping_sub)
    }

    /// Subtracts green from a colour or adds it back, if this patch has it subtracted.
    #[inline]
    pub fn with_green(
        self,
        header: &Header,
        color: Color,
        combine: impl Fn(u16, u16) -> u16,
    ) -> Color {
        let [red, green, blue, alpha] = color;
        let half = 1 << (header.pixel_type.coded_bits() - 1);
        let change = |sample: u16| combine(sample, green ^ half) & (half | (half - 1));
        if self.subtract_green { [change(red), green, change(blue), alpha] } else { color }
    }
}

/// Receives a patch row by row. Each row starts as a copy of the one before.
pub(crate) trait Canvas {
    fn paint(&mut self, columns: Range<usize>, color: Color);
    fn end_row(&mut self);
}
