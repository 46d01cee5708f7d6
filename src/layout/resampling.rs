//! The recipe by which a region of an image is resized, mirrored and turned on its way to a slot.
//!
//! The region is first decoded to scratch memory. It is then filtered down its columns, and the result along its
//! rows. The CPU follows the recipe in `src/cpu/resample.rs`, and a GPU in `src/shaders/resample.wgsl`.

use super::assembly::{Conversion, Output};
use super::description::Layout;
use super::view::View;
use crate::error::{Error, Result};
use crate::image::{Element, RasterSpec};
use std::ops::Range;

/// The weights of an output pixel add up to 2 to the power of this.
pub(crate) const WEIGHT_BITS: u32 = 16;

/// What happens along the image's rows, or along its columns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    /// The region has `length` pixels from `start`, and may pass the image's edge.
    pub start: i64,
    pub length: u32,
    /// The region is resized to this many pixels.
    pub resized: u32,
    /// The slot shows `count` of the resized pixels from `offset`, which may pass the region's edge.
    pub offset: i64,
    pub count: u32,
    pub mirror: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Transform {
    /// These are the image's horizontal axis and its vertical one.
    pub axes: [Axis; 2],
    /// Whether the image's rows become the slot's columns.
    pub transposes: bool,
}

impl Transform {
    /// It misses the image, so its slot is all padding.
    pub const OF_NOTHING: Self = Self {
        axes: [Axis { start: -1, length: 1, resized: 1, offset: 0, count: 1, mirror: false }; 2],
        transposes: false,
    };

    /// Gives the width and height of what the slot shows.
    pub fn size(&self) -> (u32, u32) {
        let [x, y] = self.axes.map(|axis| axis.count);
        if self.transposes { (y, x) } else { (x, y) }
    }

    /// Gives the view that has the same effect on an image of this size, if a crop and a flip can have it.
    pub fn as_view(&self, (width, height): (u32, u32)) -> Option<View<()>> {
        let is_crop = |axis: Axis, side: u32| {
            let shows_region = (axis.offset, axis.count) == (0, axis.length);
            axis.length == axis.resized && (shows_region || (axis.start, axis.length) == (0, side))
        };
        let [x, y] = self.axes;
        let [left, top] = self.axes.map(|axis| (axis.start + axis.offset) as i32);
        (is_crop(x, width) && is_crop(y, height) && !y.mirror && !self.transposes)
            .then(|| View::new(()).crop(left, top, x.count, y.count).flip(x.mirror))
    }
}

/// How an output's sample is made from those under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Filter {
    /// One sample is copied.
    Nearest,
    /// Integers of up to 16 bits are blended. They have 16 bits between the two passes, which each round.
    Integers,
    /// Singles are blended. Each product and each sum is rounded, in the order of the taps.
    Floats,
}

/// The source pixels and weights for each output pixel of one axis.
pub(crate) struct Taps {
    /// Each output pixel has `stride` words: its first source pixel, the number of them, and their weights. Source
    /// pixels count from the first that is decoded.
    pub words: Vec<u32>,
    pub stride: usize,
    /// These output pixels show the image. The others are padding, and have no source pixels.
    pub shown: Range<usize>,
    /// These pixels of the image are decoded. There is always at least one.
    source: Range<u32>,
}

impl Taps {
    /// Follows PyTorch's `interpolate`, in its modes `nearest-exact` and `bilinear` with antialiasing.
    fn new(axis: Axis, side: u32, blends: bool) -> Self {
        let Axis { start, length, resized, offset, count, mirror } = axis;
        let scale = f64::from(length) / f64::from(resized);
        let reach = scale.max(1.0);
        // This counts from the region's start, as all positions below do.
        let available = (-start).max(0)..(i64::from(side) - start).min(length.into());
        let taps_of = |output: u32| {
            let at = offset + i64::from(if mirror { count - 1 - output } else { output });
            let nearest = ((at as f64 + 0.5) * f64::from(scale as f32)) as f32;
            let nearest = (nearest as i64).min(i64::from(length) - 1);
            if !(0..resized.into()).contains(&at) || !available.contains(&nearest) {
                return (0, Vec::new());
            }
            if !blends {
                return (nearest, vec![1 << WEIGHT_BITS]);
            }
            let center = (at as f64 + 0.5) * scale;
            let first = ((center - reach + 0.5).floor() as i64).clamp(available.start, nearest);
            let end = ((center + reach + 0.5).floor() as i64).clamp(nearest + 1, available.end);
            let triangle =
                |pixel: i64| (1.0 - (pixel as f64 + 0.5 - center).abs() / reach).max(0.0);
            let mut weights = whole_weights(&Vec::from_iter((first..end).map(triangle)));
            let unused = weights.iter().take_while(|&&weight| weight == 0).count();
            weights.drain(..unused);
            while weights.pop_if(|weight| *weight == 0).is_some() {}
            (first + unused as i64, weights)
        };
        let outputs: Vec<_> = (0..count).map(taps_of).collect();

        let is_shown = |(_, weights): &(i64, Vec<u32>)| !weights.is_empty();
        let first_shown = outputs.iter().position(is_shown).unwrap_or(0);
        let shown = first_shown..outputs.iter().rposition(is_shown).map_or(0, |last| last + 1);
        let spans =
            || outputs[shown.clone()].iter().map(|(first, weights)| (*first, weights.len()));
        let least = spans().map(|(first, _)| first).min().unwrap_or(-start);
        let end = spans().map(|(first, taps)| first + taps as i64).max().unwrap_or(least + 1);
        let stride = 2 + spans().map(|(_, taps)| taps).max().unwrap_or(0);
        let mut words = vec![0; stride * outputs.len()];
        for (entry, (first, weights)) in words.chunks_mut(stride).zip(&outputs) {
            if !weights.is_empty() {
                entry[..2].copy_from_slice(&[(first - least) as u32, weights.len() as u32]);
                entry[2..][..weights.len()].copy_from_slice(weights);
            }
        }
        Self { words, stride, shown, source: (start + least) as u32..(start + end) as u32 }
    }

    /// Gives the number of output pixels.
    pub fn count(&self) -> usize {
        self.words.len() / self.stride
    }

    /// Gives an output pixel's first source pixel, and the weights of that and those after it.
    pub fn of(&self, output: usize) -> (usize, &[u32]) {
        let entry = &self.words[output * self.stride..];
        (entry[0] as usize, &entry[2..][..entry[1] as usize])
    }
}

/// Scales weights to whole numbers. Their running total is rounded, so that they add up exactly.
fn whole_weights(weights: &[f64]) -> Vec<u32> {
    let unit = f64::from(1 << WEIGHT_BITS) / weights.iter().sum::<f64>();
    let (mut total, mut given) = (0.0, 0);
    let mut whole = Vec::with_capacity(weights.len());
    for weight in weights {
        total += weight;
        given += *whole.push_mut((total * unit).round() as u32 - given);
    }
    whole
}

pub(crate) struct Resampling {
    /// This view is decoded to scratch memory, in this layout. The layout is interleaved.
    pub view: View<()>,
    pub scratch: Layout,
    pub filter: Filter,
    /// These are for the image's horizontal axis and its vertical one.
    pub taps: [Taps; 2],
    pub transposes: bool,
    /// It converts from the scratch layout's element, which filtering keeps.
    pub conversion: Conversion,
    pub outputs: Vec<Output>,
    /// If 8-bit samples become numbers of up to 32 bits, this has the bits of all 256 for each output.
    pub table: Vec<u32>,
}

impl Layout {
    /// Writes the recipe for one page of a raster. Without `blends`, each output takes the nearest sample.
    pub(crate) fn resampling(
        &self,
        spec: &RasterSpec,
        page: u32,
        transform: &Transform,
        blends: bool,
    ) -> Result<Resampling> {
        self.check_suits(spec)?;
        let blends = blends && transform.axes.iter().any(|axis| axis.length != axis.resized);
        let (to, is_color) = (self.element, !self.channels.is_stored());
        let is_scaled = is_color && matches!(spec.element, Element::U8 | Element::U16);
        let is_short = !spec.element.is_float() && spec.element.bytes() <= 2;
        let (filter, from) = match (blends, is_scaled || (is_short && !is_color)) {
            (true, true) => (Filter::Integers, spec.element),
            (true, false) if to.is_float() => (Filter::Floats, Element::F32),
            (true, false) => {
                return Err(Error::invalid(format!(
                    "{} samples are blended as floats; use a float type, or take the nearest",
                    spec.element
                )));
            }
            // Only a float can hold the colours of an integer that has no range of colours.
            (false, false) if is_color && !spec.element.is_float() => {
                (Filter::Nearest, Element::F32)
            }
            (false, _) => (Filter::Nearest, spec.element),
        };
        let [x, y] = transform.axes;
        let taps = [Taps::new(x, spec.width, blends), Taps::new(y, spec.height, blends)];
        let [columns, rows] = taps.each_ref().map(|taps| taps.source.clone());
        let (width, height) = (columns.len() as u32, rows.len() as u32);
        let view =
            View::new(()).page(page).crop(columns.start as i32, rows.start as i32, width, height);
        // The decoders store fastest to rows that start at multiples of 16 bytes.
        let row_bytes = u64::from(width) * u64::from(self.channels.bands()) * from.bytes() as u64;
        let mut scratch = Layout::new(width, height, self.channels, from)
            .row_stride(row_bytes.next_multiple_of(16));
        scratch.bands = self.bands.clone();

        let conversion = self.conversion(from, if is_scaled { from.mask() as u32 } else { 1 });
        let outputs: Vec<_> =
            (0..self.channels.bands().into()).map(|at| self.output(at, None)).collect();
        let mut table = Vec::new();
        if conversion.has_table() {
            for output in &outputs {
                let number =
                    |sample| conversion.apply(sample, output.mean, output.deviation) as u32;
                table.extend((0..256).map(number));
            }
        }
        let transposes = transform.transposes;
        Ok(Resampling { view, scratch, filter, taps, transposes, conversion, outputs, table })
    }
}

impl Conversion {
    /// Whether a [`Resampling`] looks its numbers up in a table.
    pub fn has_table(self) -> bool {
        self.from.bytes() == 1 && self.to.bytes() <= 4 && !self.keeps_bits()
    }
}
