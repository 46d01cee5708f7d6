//! How one image reaches its slot: which pixels go where, and what their samples become.

use super::channels::Channels;
use super::description::Layout;
use super::tables::Tables;
use super::view::{View, VisibleArea};
use crate::container::CodedImage;
use crate::error::{Error, Result};
use crate::image::{Metadata, PixelType};

#[derive(Clone)]
pub(crate) struct Mapping {
    pub visible: VisibleArea,
    /// There are none if samples stay as they are.
    pub tables: Option<Tables>,
}

impl Layout {
    /// Works out how an image of this size and kind reaches a slot. [`Self::shape`] must have succeeded.
    pub(crate) fn map<T>(
        &self,
        view: &View<T>,
        size: (u32, u32),
        pixel: PixelType,
        metadata: &Metadata,
    ) -> Result<Mapping> {
        Ok(Mapping {
            tables: self.tables_for(pixel, metadata)?,
            visible: view.visible_area(size, self.size())?,
        })
    }

    pub(crate) fn map_coded<T>(&self, view: &View<T>, coded: &CodedImage) -> Result<Mapping> {
        let header = &coded.header;
        self.map(view, (header.width, header.height), header.pixel_type, &coded.metadata)
    }

    fn tables_for(&self, pixel: PixelType, metadata: &Metadata) -> Result<Option<Tables>> {
        let is_stored = matches!(self.channels, Channels::Stored(_));
        let palette = if is_stored { None } else { metadata.palette.as_ref() };
        let fits = match self.channels {
            Channels::Stored(count) => count == pixel.channels(),
            Channels::Gray => pixel.channels() < 3 && palette.is_none(),
            Channels::Rgb | Channels::Rgba => true,
        };
        let largest = self.element.range().map(|(_, largest)| largest as u32);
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
            let value =
                match (self.channels, self.element.range().map(|(_, largest)| largest as u32)) {
                    (Channels::Stored(_), _) => sample as f32,
                    (_, Some(full)) => (sample * (full / largest)) as f32,
                    (_, None) => sample as f32 / largest as f32,
                };
            self.element.bits_of((value - means[channel]) / deviations[channel]) as u32
        };
        let channels_differ = adds_alpha || self.is_normalized();
        let channels = if channels_differ { self.channels.count().into() } else { 1 };
        let cached = &self.tables.0[depth.ilog2() as usize][usize::from(adds_alpha)];
        Ok(cached.get_or_init(|| Tables::new(channels, 1 << depth, entry)).clone())
    }
}
