//! The recipe by which the digits of several parts become the numbers of an output pixel.
//!
//! The CPU follows it in `src/cpu/assemble.rs`, and a GPU in `src/shaders/assemble.wgsl`.

use super::channels::Channels;
use super::description::{Layout, of_channel};
use super::tables::source_channel;
use crate::container::Head;
use crate::image::Element;

pub(crate) struct Assembly {
    pub conversion: Conversion,
    /// These groups of bands are decoded, in ascending order. A slice has a part for each digit of each.
    pub groups: Vec<u32>,
    pub outputs: Vec<Output>,
}

/// One number of an output pixel.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    /// An alpha that the image lacks has no source.
    pub source: Option<Source>,
    /// These are the bits of the padding, and of the number that is shown if there is no source.
    pub pad: u64,
    pub opaque: u64,
    pub mean: f32,
    pub deviation: f32,
}

#[derive(Clone, Copy)]
pub(crate) struct Source {
    /// The slice's part at this position holds the lowest digit, and the parts after it hold the others.
    pub first_part: usize,
    pub channel: usize,
}

/// Says what becomes of a sample's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Conversion {
    pub from: Element,
    pub to: Element,
    /// A colour is multiplied by this if it becomes an integer, and divided by it if it becomes a float.
    pub scale: u32,
    pub normalizes: bool,
}

impl Conversion {
    /// Whether each sample comes out with the bits that it had.
    pub fn keeps_bits(self) -> bool {
        self.from == self.to && !self.calculates()
    }

    fn calculates(self) -> bool {
        self.scale != 1 || self.normalizes
    }

    /// Gives the bits of the output's number, given those of a sample.
    ///
    /// Processors differ in what they make of a NaN, so a NaN that changes its type, or is calculated with,
    /// becomes the positive quiet NaN that has no other bit set.
    #[inline]
    pub fn apply(self, bits: u64, mean: f32, deviation: f32) -> u64 {
        let Self { from, to, scale, .. } = self;
        if self.keeps_bits() {
            return bits;
        }
        if !to.is_float() {
            return (from.integer_of(bits) * i128::from(scale)) as u64 & to.mask();
        }
        if to == Element::F64 && !from.is_float() && !self.calculates() {
            return (from.integer_of(bits) as f64).to_bits();
        }
        match (from.value_of(bits) / scale as f32 - mean) / deviation {
            value if value.is_nan() => to.quiet_nan(),
            value => to.bits_of(value),
        }
    }
}

impl Layout {
    /// Writes the recipe for a file that the layout suits.
    pub(super) fn assembly(&self, head: &Head) -> Assembly {
        let spec = &head.spec;
        let bands = self.bands.clone().unwrap_or_else(|| (0..spec.bands).collect());
        let count = usize::from(self.channels.bands());
        let band_of = |output: usize| {
            let is_added_alpha =
                self.channels == Channels::Rgba && output == 3 && bands.len() % 2 == 1;
            (!is_added_alpha).then(|| bands[source_channel(output, count, bands.len())])
        };
        let mut groups: Vec<_> =
            (0..count).filter_map(band_of).map(|band| band / head.group_bands).collect();
        groups.sort_unstable();
        groups.dedup();

        let is_scaled =
            !self.channels.is_stored() && matches!(spec.element, Element::U8 | Element::U16);
        let largest = if is_scaled { (1 << spec.depth) - 1 } else { 1 };
        let output = |output: usize| {
            let source = band_of(output).map(|band| Source {
                first_part: groups.partition_point(|&group| group < band / head.group_bands)
                    * spec.element.digits(),
                channel: (band % head.group_bands) as usize,
            });
            self.output(output, source)
        };
        let outputs = (0..count).map(output).collect();
        Assembly { conversion: self.conversion(spec.element, largest), outputs, groups }
    }

    /// Describes converting samples that show white as `largest`, which is 1 for samples that keep their values.
    pub(super) fn conversion(&self, from: Element, largest: u32) -> Conversion {
        let to = self.element;
        let is_widened = !self.channels.is_stored() && !to.is_float();
        let scale = if is_widened { to.mask() as u32 / largest } else { largest };
        Conversion { from, to, scale, normalizes: self.is_normalized() }
    }

    pub(super) fn output(&self, number: usize, source: Option<Source>) -> Output {
        let (to, [mean, deviation]) = (self.element, self.mean_and_deviation(number));
        let opaque = if to.is_float() { to.bits_of((1.0 - mean) / deviation) } else { to.mask() };
        Output { source, pad: to.bits_of(of_channel(&self.pad, number)), opaque, mean, deviation }
    }
}
