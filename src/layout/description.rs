//! A layout as the caller describes it, and the checks on that description.

use super::channels::Channels;
use super::shape::{OutputPixel, Shape, spaced};
use super::tables::Cache;
use crate::error::{Error, Result};
use crate::image::{Element, MAX_SIDE, PixelType};
use crate::info::Info;

/// How a batch lies in memory: a slot of the same size for each [`View`](crate::View), one after another.
///
/// A view goes in the top left of its slot, and the rest of the slot is [padded](Self::pad). Bytes
/// that strides skip are left alone. Settings that do not fit together fail the call that uses them.
///
/// Keep a layout for as long as it applies: it remembers its conversion tables.
///
/// ```
/// use l3_codec::{Channels, Element, Layout};
///
/// // A [batch, 3, 224, 224] tensor.
/// let layout = Layout::new(224, 224, Channels::Rgb, Element::F16)
///     .planar(true)
///     .normalize(&[0.485, 0.456, 0.406], &[0.229, 0.224, 0.225]);
/// assert_eq!(layout.bytes_for(8)?, 8 * 3 * 224 * 224 * 2);
/// # Ok::<(), l3_codec::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Layout {
    width: u32,
    height: u32,
    pub(super) channels: Channels,
    pub(super) element: Element,
    planar: bool,
    /// These are the means and the deviations.
    normal: Option<[Vec<f32>; 2]>,
    pad: Vec<f32>,
    row_stride: Option<u64>,
    plane_stride: Option<u64>,
    image_stride: Option<u64>,
    pub(super) tables: Cache,
}

impl Layout {
    /// Slots of `width` by `height` pixels, interleaved and tightly packed.
    pub fn new(width: u32, height: u32, channels: Channels, element: Element) -> Self {
        Self {
            width,
            height,
            channels,
            element,
            planar: false,
            normal: None,
            pad: vec![0.0],
            row_stride: None,
            plane_stride: None,
            image_stride: None,
            tables: Default::default(),
        }
    }

    /// A slot that holds this image as an [`Image`](crate::Image) does.
    pub fn of(info: &Info) -> Self {
        Self::stored(info.width, info.height, info.pixel_type)
    }

    pub(crate) fn stored(width: u32, height: u32, pixel: PixelType) -> Self {
        let element = if pixel.depth() == 16 { Element::U16 } else { Element::U8 };
        Self::new(width, height, Channels::Stored(pixel.channels()), element)
    }

    /// Sets whether each channel has a plane of its own (CHW) instead of being interleaved (HWC).
    #[must_use]
    pub fn planar(mut self, planar: bool) -> Self {
        self.planar = planar;
        self
    }

    /// Makes each float `(value - mean) / deviation`, worked out in `f32`. Give one number for all
    /// channels, or one for each.
    #[must_use]
    pub fn normalize(mut self, mean: &[f32], deviation: &[f32]) -> Self {
        self.normal = Some([mean.into(), deviation.into()]);
        self.tables = Default::default();
        self
    }

    /// Sets what is written where a slot shows no image: 0 by default. It is an output value, and
    /// is not normalised. Give one number for all channels, or one for each.
    #[must_use]
    pub fn pad(mut self, value: &[f32]) -> Self {
        self.pad = value.into();
        self
    }

    /// Sets the bytes from the start of one row to the next.
    #[must_use]
    pub fn row_stride(mut self, bytes: u64) -> Self {
        self.row_stride = Some(bytes);
        self
    }

    /// Sets the bytes from the start of one plane to the next, if the layout is planar.
    #[must_use]
    pub fn plane_stride(mut self, bytes: u64) -> Self {
        self.plane_stride = Some(bytes);
        self
    }

    /// Sets the bytes from the start of one slot to the next.
    #[must_use]
    pub fn image_stride(mut self, bytes: u64) -> Self {
        self.image_stride = Some(bytes);
        self
    }

    /// The bytes from the start of the first of `images` slots to the end of the last.
    pub fn bytes_for(&self, images: usize) -> Result<u64> {
        self.shape()?.bytes_for(images)
    }

    /// A slot's width and height in pixels.
    pub fn size(&self) -> (u32, u32) {
        (self.width, self.height)
    }

    /// What a pixel holds.
    pub fn channels(&self) -> Channels {
        self.channels
    }

    /// The type of its numbers.
    pub fn element(&self) -> Element {
        self.element
    }

    /// Gives the same layout with slots of another size, tightly packed.
    #[cfg(feature = "dataset")]
    pub(crate) fn packed(&self, (width, height): (u32, u32)) -> Self {
        Self {
            width,
            height,
            row_stride: None,
            plane_stride: None,
            image_stride: None,
            ..self.clone()
        }
    }

    pub(crate) fn is_normalized(&self) -> bool {
        self.normal.is_some()
    }

    pub(super) fn means_and_deviations(&self) -> Result<[[f32; 4]; 2]> {
        let Some([means, deviations]) = &self.normal else { return Ok([[0.0; 4], [1.0; 4]]) };
        if !self.element.is_float() {
            return Err(Error::invalid(format!("{:?} cannot be normalised", self.element)));
        }
        let means = per_channel("mean", means, self.channels.count())?;
        let deviations = per_channel("deviation", deviations, self.channels.count())?;
        if !means.iter().all(|mean| mean.is_finite()) || !deviations.iter().all(|d| d.is_normal()) {
            return Err(Error::invalid("means and deviations must be finite, and no deviation 0"));
        }
        Ok([means, deviations])
    }

    /// Checks all settings, and works out the slots' geometry.
    pub(crate) fn shape(&self) -> Result<Shape> {
        let Self { width, height, element, .. } = *self;
        let channels = self.channels.count();
        if ![width, height].iter().all(|side| (1..=MAX_SIDE).contains(side)) {
            return Err(Error::invalid(format!(
                "the layout is {width}x{height}; each side must be 1 to {MAX_SIDE} pixels"
            )));
        }
        if !(1..=4).contains(&channels) {
            return Err(Error::invalid(format!("a layout has 1 to 4 channels, not {channels}")));
        }
        self.means_and_deviations()?;
        let pad = per_channel("padding", &self.pad, channels)?;
        if !element.is_float() {
            for value in pad {
                if value != element.value_of(element.bits_of(value)) {
                    return Err(Error::invalid(format!(
                        "{element:?} cannot hold the padding {value}"
                    )));
                }
            }
        }

        let planar = self.planar && channels > 1;
        let pixel = OutputPixel { channels, element_bytes: element.bytes() as u8, planar };
        let (rows, planes) = (u64::from(height), pixel.planes() as u64);
        let row = u64::from(width) * pixel.step() as u64;
        let [row_stride, plane] = spaced("a row", self.row_stride, row, row, rows)?;
        let plane_stride = if self.planar { self.plane_stride } else { None };
        let [plane_stride, slot] =
            spaced("a plane", plane_stride, rows * row_stride, plane, planes)?;
        let [image_stride, _] =
            spaced("an image", self.image_stride, planes * plane_stride, slot, 1)?;
        let pad = pad.map(|value| element.bits_of(value) as u32);
        Ok(Shape { width, height, pixel, row_stride, plane_stride, image_stride, pad })
    }
}

/// Gives a number for each of four channels. The caller gives one for all, or one for each of its `count`.
fn per_channel(what: &str, numbers: &[f32], count: u8) -> Result<[f32; 4]> {
    if numbers.len() != 1 && numbers.len() != usize::from(count) {
        return Err(Error::invalid(format!(
            "the layout has {count} channels, and {} numbers for the {what}",
            numbers.len()
        )));
    }
    Ok(std::array::from_fn(|channel| numbers[channel.min(numbers.len() - 1)]))
}
