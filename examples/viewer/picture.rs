//! An open file, and how its samples become colours.

use anyhow::{Context, Result};
use l3_codec::{Backend, Channels, Decoder, Element, Layout, Reader, View};
use std::path::Path;

/// The range of a raster's values is measured in a square with this many pixels on a side.
const PROBE: u32 = 512;

pub struct Picture {
    pub name: String,
    pub reader: Reader<'static>,
    /// These are the width and height of each level.
    pub levels: Vec<[u32; 2]>,
    pub pages: u32,
    /// The texture holds numbers of this type.
    pub element: Element,
    bands: Vec<u32>,
    /// These values are shown as black and as white, unless the samples have a range of their own.
    range: Option<[f32; 2]>,
}

impl Picture {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        Self::read(path, name.clone()).context(name)
    }

    fn read(path: &Path, name: String) -> Result<Self> {
        let reader = Reader::open(std::fs::File::open(path)?)?;
        let spec = reader.info().spec();
        let is_image = spec.pixel_type().is_some();
        let shown_bands = match spec.bands {
            bands if is_image => bands,
            1 | 2 => 1,
            _ => 3,
        };
        let mut picture = Self {
            name,
            reader,
            levels: spec.levels().map(Into::into).collect(),
            pages: spec.pages,
            element: if is_image && spec.depth <= 8 { Element::U8 } else { Element::F16 },
            bands: (0..shown_bands).collect(),
            range: None,
        };
        if !is_image {
            picture.range = Some(picture.usual_range()?);
        }
        Ok(picture)
    }

    /// Finds the range that holds all but the most extreme values, in the middle of a small level.
    fn usual_range(&self) -> Result<[f32; 2]> {
        let level = self.levels.iter().rposition(|size| size[0].max(size[1]) >= PROBE).unwrap_or(0);
        let [x, y] = self.levels[level].map(|side| (side as i32 - PROBE as i32) / 2);
        let view = View::new(&self.reader).level(level as u32).page(self.pages / 2);
        let layout = Layout::new(PROBE, PROBE, Channels::Rgb, Element::F32).bands(&self.bands);
        let mut values = vec![0.0_f32; (3 * PROBE * PROBE) as usize];
        let (views, layout) = ([view.crop(x, y, PROBE, PROBE)], layout.pad(&[f32::NAN]));
        let bytes = bytemuck::cast_slice_mut(&mut values);
        Decoder::new(Backend::Cpu)?.decode_batch_into(&views, &layout, bytes)?.remove(0)?;
        // Maps often mark their gaps with the largest float, or its negative.
        values.retain(|value| value.abs() < 1e30);
        values.sort_unstable_by(f32::total_cmp);
        let percentile = |percent| values.get(values.len() * percent / 100).copied().unwrap_or(0.0);
        Ok([percentile(1), percentile(99)])
    }

    /// Describes a texture of this size that shows the picture.
    pub fn layout(&self, width: u32, height: u32) -> Layout {
        let layout = Layout::new(width, height, Channels::Rgba, self.element).bands(&self.bands);
        let Some([black, white]) = self.range else { return layout };
        let span = (white - black).max(f32::MIN_POSITIVE);
        layout.normalize(&[black, black, black, 0.0], &[span, span, span, 1.0])
    }
}
