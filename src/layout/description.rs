//! A layout as the caller describes it, and the checks on that description.

use super::channels::Channels;
use super::shape::{OutputPixel, Shape, spaced};
use super::tables::Cache;
use crate::error::{Error, Result};
use crate::image::{Element, MAX_SIDE};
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
    /// These bands are taken, in this order. Without a list, all are.
    pub(super) bands: Option<Vec<u32>>,
    /// These are the means and the deviations.
    normal: Option<[Vec<f32>; 2]>,
    pub(super) pad: Vec<f32>,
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
            bands: None,
            normal: None,
            pad: vec![0.0],
            row_stride: None,
            plane_stride: None,
            image_stride: None,
            tables: Default::default(),
        }
    }

    /// A slot that holds a page of this file as an [`Image`](crate::Image) or a [`Raster`](crate::Raster) does.
    pub fn of(info: &Info) -> Self {
        Self::stored((info.width, info.height), info.bands, info.element)
    }

    pub(crate) fn stored((width, height): (u32, u32), bands: u32, element: Element) -> Self {
        let channels = bands.try_into().map_or(Channels::Bands(bands as u16), Channels::Stored);
        Self::new(width, height, channels, element)
    }

    /// Takes only these bands, counted from 0, in this order. The channels then apply as if the image had no
    /// others, so `Channels::Rgb` with `&[3, 2, 1]` shows band 3 as red.
    ///
    /// A file with more than four bands holds them in groups of three. Groups that have no chosen band are not
    /// read, uploaded or decoded.
    #[must_use]
    pub fn bands(mut self, bands: &[u32]) -> Self {
        self.bands = Some(bands.into());
        self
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

    /// Gives the mean and the deviation of an output channel. [`Self::shape`] must have succeeded.
    pub(super) fn mean_and_deviation(&self, channel: usize) -> [f32; 2] {
        self.normal.as_ref().map_or([0.0, 1.0], |normal| {
            normal.each_ref().map(|numbers| of_channel(numbers, channel))
        })
    }

    fn check_normalization(&self) -> Result<()> {
        let Some([means, deviations]) = &self.normal else { return Ok(()) };
        if !self.element.is_float() {
            return Err(Error::invalid(format!("{:?} cannot be normalised", self.element)));
        }
        check_per_channel("mean", means, self.channels.bands())?;
        check_per_channel("deviation", deviations, self.channels.bands())?;
        if !means.iter().all(|mean| mean.is_finite()) || !deviations.iter().all(|d| d.is_normal()) {
            return Err(Error::invalid("means and deviations must be finite, and no deviation 0"));
        }
        Ok(())
    }

    /// Checks all settings, and works out the slots' geometry.
    pub(crate) fn shape(&self) -> Result<Shape> {
        let Self { width, height, element, .. } = *self;
        let channels = self.channels.bands();
        if ![width, height].iter().all(|side| (1..=MAX_SIDE).contains(side)) {
            return Err(Error::invalid(format!(
                "the layout is {width}x{height}; each side must be 1 to {MAX_SIDE} pixels"
            )));
        }
        if channels == 0 || self.bands.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::invalid("a layout needs at least one channel"));
        }
        self.check_normalization()?;
        check_per_channel("padding", &self.pad, channels)?;
        if !element.is_float() {
            for &value in &self.pad {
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
        let pad =
            std::array::from_fn(|channel| element.bits_of(of_channel(&self.pad, channel)) as u32);
        Ok(Shape { width, height, pixel, row_stride, plane_stride, image_stride, pad })
    }
}

/// The caller gives one number for all channels, or one for each of its `count`.
fn check_per_channel(what: &str, numbers: &[f32], count: u16) -> Result<()> {
    if numbers.len() != 1 && numbers.len() != usize::from(count) {
        return Err(Error::invalid(format!(
            "the layout has {count} channels, and {} numbers for the {what}",
            numbers.len()
        )));
    }
    Ok(())
}

pub(super) fn of_channel(numbers: &[f32], channel: usize) -> f32 {
    numbers[channel.min(numbers.len() - 1)]
}
