//! What each sample becomes in the output.
//!
//! The host works out a table with an entry for every sample, and the CPU and the shaders only look
//! samples up in it. So floats have the same bits on every backend, however a GPU divides or rounds.

use super::{Channels, Layout, OutputPixel, per_channel};
use crate::codec::payload;
use crate::error::{Error, Result};
use crate::image::{Metadata, PixelType};
use std::fmt;
use std::sync::{Arc, OnceLock};

/// For each output channel, the bits that each sample becomes.
#[derive(Clone)]
pub(crate) struct Tables {
    pub words: Arc<[u32]>,
    pub entries: usize,
    /// From one channel's table to the next; 0 if they share one.
    pub stride: usize,
}

impl Tables {
    pub fn new(channels: usize, entries: usize, entry: impl Fn(usize, usize) -> u32) -> Self {
        let words = (0..channels * entries).map(|at| entry(at / entries, at % entries)).collect();
        Self { words, entries, stride: if channels == 1 { 0 } else { entries } }
    }

    /// A layout's tables as shaders take them. They decode ranks in a value table, and do not cut
    /// samples to a depth below 8, so both steps are folded in.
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

/// The channel of an image that an output channel comes from. Twin of `source_row` in
/// `shaders/convert.wgsl`.
pub(crate) fn source_channel(output: usize, outputs: usize, channels: usize) -> usize {
    let is_gray_color = channels < 3 && outputs > channels && output < 3;
    if is_gray_color { 0 } else { output.min(channels - 1) }
}

/// A layout's tables for images with no palette: by the logarithm of the depth, and by whether the
/// image lacks the alpha that is asked for.
#[derive(Clone, Default)]
pub(super) struct Cache(Arc<[[OnceLock<Tables>; 2]; 5]>);

impl fmt::Debug for Cache {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("..")
    }
}

impl Layout {
    #[cfg(feature = "dataset")]
    pub(crate) fn is_normalized(&self) -> bool {
        self.normal.is_some()
    }

    pub(super) fn means_and_deviations(&self) -> Result<[[f32; 4]; 2]> {
        let Some([means, deviations]) = &self.normal else { return Ok([[0.0; 4], [1.0; 4]]) };
        if self.element.largest_integer().is_some() {
            return Err(Error::invalid(format!("{:?} cannot be normalised", self.element)));
        }
        let means = per_channel("mean", means, self.channels.count())?;
        let deviations = per_channel("deviation", deviations, self.channels.count())?;
        if !means.iter().all(|mean| mean.is_finite()) || !deviations.iter().all(|d| d.is_normal()) {
            return Err(Error::invalid("means and deviations must be finite, and no deviation 0"));
        }
        Ok([means, deviations])
    }

    pub(super) fn tables_for(
        &self,
        pixel: PixelType,
        metadata: &Metadata,
    ) -> Result<Option<Tables>> {
        let is_stored = matches!(self.channels, Channels::Stored(_));
        let palette = metadata.palette.as_ref().filter(|_| !is_stored);
        let fits = match self.channels {
            Channels::Stored(count) => count == pixel.channels(),
            Channels::Gray => pixel.channels() < 3 && palette.is_none(),
            Channels::Rgb | Channels::Rgba => true,
        };
        let largest = self.element.largest_integer();
        if !fits || largest.is_some_and(|largest| largest < pixel.max_sample()) {
            let kind = if palette.is_some() { "palette".into() } else { pixel.to_string() };
            let need = match self.channels {
                _ if fits => "an element type of 16 bits, or a float".into(),
                Channels::Stored(count) => {
                    format!("{} stored channels, not {count}", pixel.channels())
                }
                _ => "RGB or RGBA, not gray".into(),
            };
            return Err(Error::invalid(format!("this {kind} image needs {need}")));
        }
        if let Some(palette) = palette {
            let colors = self.depth_tables(8, false)?;
            let alphas = metadata.palette_alpha.as_deref().unwrap_or_default();
            // As in PNG viewers, an index past the palette's end is opaque black.
            let entry = |channel: usize, index: usize| {
                let sample = match channel {
                    3 => alphas.get(index).copied().unwrap_or(u8::MAX),
                    _ => palette.get(index).map_or(0, |color| color[channel]),
                };
                colors.channel(channel)[usize::from(sample)]
            };
            return Ok(Some(Tables::new(self.channels.count().into(), 1 << pixel.depth(), entry)));
        }
        if largest.is_some_and(|largest| is_stored || largest == pixel.max_sample()) {
            return Ok(None);
        }
        let adds_alpha = self.channels == Channels::Rgba && !pixel.channels().is_multiple_of(2);
        self.depth_tables(pixel.depth(), adds_alpha).map(Some)
    }

    fn depth_tables(&self, depth: u8, adds_alpha: bool) -> Result<Tables> {
        let [means, deviations] = self.means_and_deviations()?;
        let largest = (1u32 << depth) - 1;
        let entry = |channel: usize, sample: usize| {
            let sample = if adds_alpha && channel == 3 { largest } else { sample as u32 };
            let value = match (self.channels, self.element.largest_integer()) {
                (Channels::Stored(_), _) => sample as f32,
                (_, Some(full)) => (sample * (full / largest)) as f32,
                (_, None) => sample as f32 / largest as f32,
            };
            self.element.bits_of((value - means[channel]) / deviations[channel])
        };
        let channels_differ = adds_alpha || self.normal.is_some();
        let channels = if channels_differ { self.channels.count().into() } else { 1 };
        let cached = &self.tables.0[depth.ilog2() as usize][usize::from(adds_alpha)];
        Ok(cached.get_or_init(|| Tables::new(channels, 1 << depth, entry)).clone())
    }
}
