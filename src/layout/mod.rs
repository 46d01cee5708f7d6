//! Where decoded pixels go, and as what numbers. Every backend follows the same description.

mod shape;
mod tables;
mod view;

pub(crate) use shape::{Area, OutputPixel, Shape};
pub(crate) use tables::{Tables, source_channel};
pub(crate) use view::Cut;
pub use view::View;

use crate::container::CodedImage;
use crate::error::{Error, Result};
use crate::image::{Metadata, PixelType};
use crate::info::Info;
use std::fmt;

/// The type of an output number. All are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Element {
    /// An 8-bit integer. It cannot take a 16-bit image.
    U8,
    /// A 16-bit integer.
    U16,
    /// An IEEE half: the `F32` value, rounded to the nearest.
    F16,
    /// A bfloat16: the `F32` value, rounded to the nearest.
    BF16,
    /// An IEEE single.
    F32,
}

impl Element {
    /// The bytes that one takes.
    pub const fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::F32 => 4,
        }
    }

    /// Nothing for a float.
    fn largest_integer(self) -> Option<u32> {
        match self {
            Self::U8 => Some(u8::MAX.into()),
            Self::U16 => Some(u16::MAX.into()),
            Self::F16 | Self::BF16 | Self::F32 => None,
        }
    }

    fn bits_of(self, value: f32) -> u32 {
        match self {
            Self::U8 | Self::U16 => value as u32,
            Self::F16 => half::f16::from_f32(value).to_bits().into(),
            Self::BF16 => half::bf16::from_f32(value).to_bits().into(),
            Self::F32 => value.to_bits(),
        }
    }
}

/// What an output pixel holds.
///
/// All but `Stored` give colours, which span the element's range: 0 to 255, 0 to 65535, or 0 to 1 in
/// a float. Gamma, ICC profiles and a transparent colour are never applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Channels {
    /// The samples as the numbers that they are, from an image with this many channels. A palette
    /// image gives its indices. For labels, depth and other data.
    Stored(u8),
    /// The gray of a gray image, without its alpha.
    Gray,
    /// The colours of any image, without its alpha.
    Rgb,
    /// The colours of any image, which is opaque if it has no alpha.
    Rgba,
}

impl Channels {
    /// The numbers in an output pixel.
    pub const fn count(self) -> u8 {
        match self {
            Self::Stored(count) => count,
            Self::Gray => 1,
            Self::Rgb => 3,
            Self::Rgba => 4,
        }
    }
}

/// How a batch lies in memory: a slot of the same size for each [`View`], one after another.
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
    channels: Channels,
    element: Element,
    planar: bool,
    /// Means and deviations.
    normal: Option<[Vec<f32>; 2]>,
    pad: Vec<f32>,
    row_stride: Option<u64>,
    plane_stride: Option<u64>,
    image_stride: Option<u64>,
    tables: tables::Cache,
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

    /// The same with slots of another size, and no strides.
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

    /// How an image of this size and kind reaches a slot. [`Self::shape`] must have succeeded.
    pub(crate) fn map<T>(
        &self,
        view: &View<T>,
        size: (u32, u32),
        pixel: PixelType,
        metadata: &Metadata,
    ) -> Result<Mapping> {
        Ok(Mapping { tables: self.tables_for(pixel, metadata)?, cut: view.cut(size, self.size())? })
    }

    pub(crate) fn map_coded<T>(&self, view: &View<T>, coded: &CodedImage) -> Result<Mapping> {
        let header = &coded.header;
        self.map(view, (header.width, header.height), header.pixel_type, &coded.metadata)
    }
}

/// Which pixels of an image go where in its slot, and what their samples become.
#[derive(Clone)]
pub(crate) struct Mapping {
    pub cut: Cut,
    /// Nothing if samples stay as they are.
    pub tables: Option<Tables>,
}

/// One number for each of four channels, from one for all or one for each of `count`.
fn per_channel(what: impl fmt::Display, numbers: &[f32], count: u8) -> Result<[f32; 4]> {
    if numbers.len() != 1 && numbers.len() != usize::from(count) {
        return Err(Error::invalid(format!(
            "the layout has {count} channels, and {} numbers for the {what}",
            numbers.len()
        )));
    }
    Ok(std::array::from_fn(|channel| numbers[channel.min(numbers.len() - 1)]))
}
