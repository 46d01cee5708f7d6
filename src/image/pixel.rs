//! Channels and depth.

use super::element::Element;
use crate::error::{Error, Result};
use std::fmt;

/// How many samples a pixel has, and how many bits each one holds.
///
/// In memory a 16-bit sample takes two bytes, low byte first. Any other sample takes one byte and
/// is not scaled: a 2-bit sample is 0 to 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PixelType {
    channels: u8,
    depth: u8,
}

impl PixelType {
    /// 8-bit gray, or palette indices.
    pub const GRAY8: Self = Self { channels: 1, depth: 8 };
    /// 8-bit gray and alpha.
    pub const GRAY_ALPHA8: Self = Self { channels: 2, depth: 8 };
    /// 8-bit red, green and blue.
    pub const RGB8: Self = Self { channels: 3, depth: 8 };
    /// 8-bit red, green, blue and alpha.
    pub const RGBA8: Self = Self { channels: 4, depth: 8 };
    /// 16-bit gray.
    pub const GRAY16: Self = Self { channels: 1, depth: 16 };
    /// 16-bit gray and alpha.
    pub const GRAY_ALPHA16: Self = Self { channels: 2, depth: 16 };
    /// 16-bit red, green and blue.
    pub const RGB16: Self = Self { channels: 3, depth: 16 };
    /// 16-bit red, green, blue and alpha.
    pub const RGBA16: Self = Self { channels: 4, depth: 16 };

    /// One to four channels of 8 or 16 bits, or one channel of 1, 2 or 4 bits.
    pub fn new(channels: u8, depth: u8) -> Result<Self> {
        match (channels, depth) {
            (1..=4, 8 | 16) | (1, 1 | 2 | 4) => Ok(Self { channels, depth }),
            _ => Err(Error::unsupported(format!(
                "pixels with {channels} channels of {depth} bits are not supported"
            ))),
        }
    }

    /// Samples in a pixel.
    pub const fn channels(self) -> u8 {
        self.channels
    }

    /// Bits that a sample holds.
    pub const fn depth(self) -> u8 {
        self.depth
    }

    /// Bytes that a pixel takes in memory.
    pub const fn bytes_per_pixel(self) -> usize {
        self.channels as usize * self.bytes_per_sample()
    }

    /// Gives the type that a sample has in memory.
    pub(crate) const fn element(self) -> Element {
        if self.depth == 16 { Element::U16 } else { Element::U8 }
    }

    pub(crate) const fn bytes_per_sample(self) -> usize {
        if self.depth == 16 { 2 } else { 1 }
    }

    /// The width of the codecs' arithmetic: depths below 8 are coded as 8.
    pub(crate) const fn coded_bits(self) -> u32 {
        8 * self.bytes_per_sample() as u32
    }

    pub(crate) const fn max_sample(self) -> u32 {
        (1 << self.depth) - 1
    }
}

impl fmt::Display for PixelType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = ["gray", "gray-alpha", "rgb", "rgba"][usize::from(self.channels) - 1];
        write!(formatter, "{name}{}", self.depth)
    }
}
