//! What a raster is, without its samples.

use super::buffer::{Image, check_sides};
use super::element::Element;
use super::metadata::Metadata;
use super::pixel::PixelType;
use crate::error::{Error, Result};
use std::fmt;

/// A raster has at most this many bands, as a TIFF does.
pub(crate) const MAX_BANDS: u32 = u16::MAX as u32;
pub(crate) const MAX_PAGES: u32 = 1 << 20;
pub(crate) const MAX_OVERVIEWS: usize = 31;

/// The size, sample type and metadata of a raster.
///
/// A *raster* is more general than an [`Image`]. Its samples may be of any [`Element`], and each pixel has one
/// for each *band*. It may have several *pages* of one size, such as the slices of a volume. It may also have
/// *overviews*, which are smaller copies of all its pages. *Level* 0 is the full size, and level 1 is the first
/// overview.
///
/// It displays like `512x512, 3 bands of int16, 20 pages`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RasterSpec {
    /// Width in pixels: 1 to 2^20.
    pub width: u32,
    /// Height in pixels: 1 to 2^20.
    pub height: u32,
    /// Samples in a pixel: 1 to 65,535.
    pub bands: u32,
    /// The number of pages: 1 to 2^20.
    pub pages: u32,
    /// The type of a sample.
    pub element: Element,
    /// The bits that a sample holds. They are the element's, but one band of `U8` may also hold 1, 2 or 4.
    pub depth: u8,
    /// The width and height of up to 31 overviews. None is wider or higher than the level before it.
    pub overviews: Vec<(u32, u32)>,
    /// Palette, colour space, georeferencing and the like.
    pub metadata: Metadata,
}

impl RasterSpec {
    /// One page with no overviews and no metadata. Set the fields for anything else.
    pub fn new(width: u32, height: u32, bands: u32, element: Element) -> Self {
        let (depth, metadata) = (element.bits() as u8, Metadata::default());
        Self { width, height, bands, pages: 1, element, depth, overviews: Vec::new(), metadata }
    }

    pub(crate) fn of_pixels(width: u32, height: u32, pixel: PixelType) -> Self {
        Self {
            depth: pixel.depth(),
            ..Self::new(width, height, pixel.channels().into(), pixel.element())
        }
    }

    pub(crate) fn of_image(image: &Image<impl AsRef<[u8]>>) -> Self {
        let metadata = image.metadata().clone();
        Self { metadata, ..Self::of_pixels(image.width(), image.height(), image.pixel_type()) }
    }

    /// The type of its pixels, if an [`Image`] can hold them.
    pub fn pixel_type(&self) -> Option<PixelType> {
        if !matches!(self.element, Element::U8 | Element::U16) {
            return None;
        }
        PixelType::new(self.bands.try_into().ok()?, self.depth).ok()
    }

    /// The type of its pixels, if an [`Image`] can hold the whole raster. That takes one page and no overviews.
    pub(crate) fn image_type(&self) -> Option<PixelType> {
        if self.pages == 1 && self.overviews.is_empty() { self.pixel_type() } else { None }
    }

    /// Gives the type of its pixels. It fails unless an [`Image`] can hold all but the overviews.
    pub(crate) fn page_type(&self) -> Result<PixelType> {
        self.pixel_type().filter(|_| self.pages == 1).ok_or_else(|| {
            Error::unsupported(format!(
                "an `Image` cannot hold this raster ({self}); use `decode_raster`"
            ))
        })
    }

    /// Joins the pixels of the full size with the metadata.
    pub(crate) fn image_from(&self, pixels: Vec<u8>) -> Result<Image> {
        Image::new(self.width, self.height, self.page_type()?, pixels)?
            .with_metadata(self.metadata.clone())
    }

    /// Gives the least and the greatest value that an integer sample can have. A float has neither.
    pub(crate) fn sample_range(&self) -> Option<(i128, i128)> {
        if self.depth < 8 { Some((0, (1 << self.depth) - 1)) } else { self.element.range() }
    }

    /// Names the kind of pixel, like `rgb8` or `7-band float32`.
    pub(crate) fn pixel_name(&self) -> impl fmt::Display {
        fmt::from_fn(|formatter| match self.pixel_type() {
            Some(pixel) => write!(formatter, "{pixel}"),
            None => write!(formatter, "{}-band {}", self.bands, self.element),
        })
    }

    /// The width and height of each level, starting with the full size.
    pub fn levels(&self) -> impl Iterator<Item = (u32, u32)> {
        [(self.width, self.height)].into_iter().chain(self.overviews.iter().copied())
    }

    /// Gives the width and height of a level that exists.
    pub(crate) fn size_of(&self, level: u32) -> (u32, u32) {
        self.levels().nth(level as usize).expect("the level exists")
    }

    /// The bytes that a pixel takes in memory.
    pub fn bytes_per_pixel(&self) -> usize {
        self.bands as usize * self.element.bytes()
    }

    /// Gives the bytes of a row of a level that exists.
    pub(crate) fn row_bytes(&self, level: u32) -> u64 {
        u64::from(self.size_of(level).0) * self.bytes_per_pixel() as u64
    }

    /// Gives the bytes of all pages of the first `levels` levels, or `u64::MAX` if there are more.
    pub(crate) fn bytes_in(&self, levels: usize) -> u64 {
        let pixels = self
            .levels()
            .take(levels)
            .map(|(width, height)| u128::from(width) * u128::from(height));
        let bytes = pixels
            .sum::<u128>()
            .saturating_mul(u128::from(self.pages) * self.bytes_per_pixel() as u128);
        bytes.try_into().unwrap_or(u64::MAX)
    }

    /// The bytes that all samples of all pages and levels take in memory.
    pub fn decoded_bytes(&self) -> u64 {
        self.bytes_in(usize::MAX)
    }

    /// Fails unless every field is within its range.
    pub(crate) fn check(&self) -> Result<()> {
        check_sides(self.width, self.height)?;
        let counts = [
            ("bands", u64::from(self.bands), MAX_BANDS),
            ("pages", self.pages.into(), MAX_PAGES),
            ("levels", self.overviews.len() as u64 + 1, MAX_OVERVIEWS as u32 + 1),
        ];
        for (what, count, most) in counts {
            if !(1..=most.into()).contains(&count) {
                return Err(Error::unsupported(format!(
                    "the raster has {count} {what}; it must have 1 to {most}"
                )));
            }
        }
        let is_packed =
            self.element == Element::U8 && self.bands == 1 && matches!(self.depth, 1 | 2 | 4);
        if u32::from(self.depth) != self.element.bits() && !is_packed {
            return Err(Error::invalid(format!(
                "{} bands of {} cannot have a depth of {} bits",
                self.bands, self.element, self.depth
            )));
        }
        for (larger, &(width, height)) in self.levels().zip(&self.overviews) {
            if !(1..=larger.0).contains(&width) || !(1..=larger.1).contains(&height) {
                return Err(Error::invalid(format!(
                    "an overview of {width}x{height} cannot follow a level of {}x{}",
                    larger.0, larger.1
                )));
            }
        }
        self.metadata.check(self.pixel_type()).map_err(Error::invalid)
    }
}

impl fmt::Display for RasterSpec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |count: usize| if count == 1 { "" } else { "s" };
        let Self { width, height, bands, element, .. } = *self;
        match self.pixel_type() {
            Some(pixel) => write!(formatter, "{width}x{height} {pixel}")?,
            None => write!(
                formatter,
                "{width}x{height}, {bands} band{} of {element}",
                plural(bands as usize)
            )?,
        }
        if self.pages > 1 {
            write!(formatter, ", {} pages", self.pages)?;
        }
        match self.overviews.len() {
            0 => Ok(()),
            count => write!(formatter, ", {count} overview{}", plural(count)),
        }
    }
}
