//! What each sample becomes in the output.
//!
//! The host works out a table with an entry for every sample, and the CPU and the shaders only look
//! samples up in it. So floats have the same bits on every backend, however a GPU divides or rounds.

use super::shape::OutputPixel;
use crate::codec::payload;
use crate::image::PixelType;
use std::fmt;
use std::sync::{Arc, OnceLock};

/// For each output channel, the bits that each sample becomes.
#[derive(Clone)]
pub(crate) struct Tables {
    pub words: Arc<[u32]>,
    pub entries: usize,
    /// The channels' tables start this many words apart. It is 0 if they share one.
    pub stride: usize,
}

impl Tables {
    pub fn new(channels: usize, entries: usize, entry: impl Fn(usize, usize) -> u32) -> Self {
        let words = (0..channels * entries).map(|at| entry(at / entries, at % entries)).collect();
        Self { words, entries, stride: if channels == 1 { 0 } else { entries } }
    }

    /// Adapts a layout's tables for the shaders. Those neither look up a value table nor mask samples to a depth
    /// below 8, so both steps are folded into the result.
    pub fn for_shader(
        tables: Option<&Self>,
        pixel: PixelType,
        values: &[[u8; 2]],
        output: OutputPixel,
    ) -> Option<Self> {
        if values.is_empty() && pixel.depth() >= 8 {
            return tables.cloned();
        }
        let adds_alpha = output.channels == 4 && !pixel.channels().is_multiple_of(2);
        let entry = |channel: usize, decoded: usize| {
            let sample = (decoded as u32 & pixel.max_sample()) as u16;
            let sample = if values.is_empty() { sample } else { payload::look_up(values, sample) };
            match tables {
                Some(tables) => tables.channel(channel)[usize::from(sample)],
                None if adds_alpha && channel == 3 => pixel.max_sample(),
                None => sample.into(),
            }
        };
        let channels_differ = tables.map_or(adds_alpha, |tables| tables.stride != 0);
        let channels = if channels_differ { output.channels.into() } else { 1 };
        Some(Self::new(channels, if pixel.depth() == 16 { values.len() } else { 256 }, entry))
    }

    pub fn channel(&self, channel: usize) -> &[u32] {
        &self.words[channel * self.stride..][..self.entries]
    }
}

/// The channel of an image that an output channel comes from. The shaders' `source_row` does the same.
pub(crate) fn source_channel(output: usize, outputs: usize, channels: usize) -> usize {
    let is_gray_color = channels < 3 && outputs > channels && output < 3;
    if is_gray_color { 0 } else { output.min(channels - 1) }
}

/// A layout's tables for images with no palette. The first index is the logarithm of the depth, and the second
/// is whether the layout wants an alpha that the image lacks.
#[derive(Clone, Default)]
pub(super) struct Cache(pub Arc<[[OnceLock<Tables>; 2]; 5]>);

impl fmt::Debug for Cache {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("..")
    }
}
