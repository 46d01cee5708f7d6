//! How the samples of a file become a layout's numbers.

use super::assembly::Assembly;
use super::channels::Channels;
use super::description::Layout;
use super::tables::Tables;
use crate::container::Head;
use crate::error::{Error, Result};
use crate::image::{Element, Metadata, PixelType, RasterSpec};
use std::sync::Arc;

#[derive(Clone)]
pub(crate) enum Route {
    /// One part holds the pixels, and its decoder writes the output. There are no tables if samples stay as they are.
    Direct(Option<Tables>),
    /// Parts are decoded to scratch memory, and a second step joins their digits and writes the output.
    Assembled(Arc<Assembly>),
}

impl Layout {
    /// Checks that the layout suits a file, and picks the route. [`Self::shape`] must have succeeded.
    pub(super) fn route(&self, head: &Head) -> Result<Route> {
        let spec = &head.spec;
        self.check_suits(spec)?;
        let takes_all =
            self.bands.as_ref().is_none_or(|bands| bands.iter().copied().eq(0..spec.bands));
        match spec.pixel_type() {
            Some(pixel) if takes_all && self.element.bytes() <= 4 => {
                Ok(Route::Direct(self.tables_for(pixel, &spec.metadata)))
            }
            _ if spec.metadata.palette.is_some() && !self.channels.is_stored() => {
                Err(Error::unsupported(
                    "the colours of a palette image come with no choice of bands, and in at most 32 bits",
                ))
            }
            _ => Ok(Route::Assembled(Arc::new(self.assembly(head)))),
        }
    }

    pub(super) fn check_suits(&self, spec: &RasterSpec) -> Result<()> {
        let chosen = self.bands.as_deref();
        if let Some(band) = chosen.unwrap_or_default().iter().find(|&&band| band >= spec.bands) {
            return Err(Error::invalid(format!(
                "there is no band {band}; the image has {}, counted from 0",
                spec.bands
            )));
        }
        let (bands, outputs) =
            (chosen.map_or(spec.bands as usize, <[_]>::len), self.channels.bands());
        let is_color = !self.channels.is_stored();
        if is_color && chosen.is_none() {
            spec.metadata.check_colors()?;
        }
        let has_palette = is_color && spec.metadata.palette.is_some();
        let holds_values = match (self.element.range(), spec.sample_range()) {
            (Some(room), Some(values)) => room.0 <= values.0 && values.1 <= room.1,
            (room, _) => room.is_none(),
        };
        let is_scalable = |element| matches!(element, Element::U8 | Element::U16);
        let need = if !is_color && bands != usize::from(outputs) {
            format!("{bands} stored channels, not {outputs}")
        } else if is_color && bands > 4 {
            "stored channels, or a choice of up to 4 bands to show as colours".into()
        } else if self.channels == Channels::Gray && (bands > 2 || has_palette) {
            "RGB or RGBA, not gray".into()
        } else if !holds_values && spec.element.is_float() {
            "a float as its element type".into()
        } else if !holds_values && (spec.element, self.element) == (Element::U16, Element::U8) {
            "an element type of 16 bits, or a float".into()
        } else if !holds_values {
            format!("an element type that holds every {}, or a float", spec.element)
        } else if is_color
            && !self.element.is_float()
            && !(is_scalable(spec.element) && is_scalable(self.element))
        {
            format!("stored channels to be given as {}", self.element)
        } else {
            return Ok(());
        };
        let kind = if has_palette { "palette".into() } else { spec.pixel_name().to_string() };
        Err(Error::invalid(format!("this {kind} image needs {need}")))
    }

    fn tables_for(&self, pixel: PixelType, metadata: &Metadata) -> Option<Tables> {
        let is_stored = self.channels.is_stored();
        let palette = if is_stored { None } else { metadata.palette.as_ref() };
        if let Some(palette) = palette {
            let colors = self.depth_tables(8, false);
            let alphas = metadata.palette_alpha.as_deref().unwrap_or_default();
            // As in PNG viewers, an index past the palette's end is opaque black.
            let entry = |channel: usize, index: usize| {
                let sample = match channel {
                    3 => alphas.get(index).copied().unwrap_or(u8::MAX),
                    _ => palette.get(index).map_or(0, |color| color[channel]),
                };
                colors.channel(channel)[usize::from(sample)]
            };
            return Some(Tables::new(self.channels.count().into(), 1 << pixel.depth(), entry));
        }
        // Without tables, the decoders can widen a sample to 16 bits but no further.
        let largest = self
            .element
            .range()
            .filter(|_| self.element.bytes() <= 2)
            .map(|(_, largest)| largest as u32);
        if largest.is_some_and(|largest| is_stored || largest == pixel.max_sample()) {
            return None;
        }
        let adds_alpha = self.channels == Channels::Rgba && !pixel.channels().is_multiple_of(2);
        Some(self.depth_tables(pixel.depth(), adds_alpha))
    }

    fn depth_tables(&self, depth: u8, adds_alpha: bool) -> Tables {
        let largest = (1u32 << depth) - 1;
        let entry = |channel: usize, sample: usize| {
            let sample = if adds_alpha && channel == 3 { largest } else { sample as u32 };
            let value =
                match (self.channels, self.element.range().map(|(_, largest)| largest as u32)) {
                    (channels, _) if channels.is_stored() => sample as f32,
                    (_, Some(full)) => (sample * (full / largest)) as f32,
                    (_, None) => sample as f32 / largest as f32,
                };
            let [mean, deviation] = self.mean_and_deviation(channel);
            self.element.bits_of((value - mean) / deviation) as u32
        };
        let channels_differ = adds_alpha || self.is_normalized();
        let channels = if channels_differ { self.channels.count().into() } else { 1 };
        let cached = &self.tables.0[depth.ilog2() as usize][usize::from(adds_alpha)];
        cached.get_or_init(|| Tables::new(channels, 1 << depth, entry)).clone()
    }
}
