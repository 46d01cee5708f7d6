//! A raster in host memory.

use super::buffer::{Image, check_depth};
use super::rows::{BorrowedRows, RowPosition, RowSource};
use super::spec::RasterSpec;
use crate::error::{Error, Result};
use crate::memory::zeroed_bytes;
use std::borrow::Cow;
use std::fmt;

/// Samples of any type, with any number of bands, pages and overviews, in host memory.
///
/// Rows run top to bottom with no padding, and bands are interleaved. Page follows page. The pages of each
/// overview follow those of the level before.
///
/// ```
/// use l3_codec::{Element, Raster, RasterSpec};
///
/// let heights = [-3.5_f32, f32::NAN, 8848.86, 0.0].map(f32::to_le_bytes).concat();
/// let raster = Raster::new(RasterSpec::new(2, 2, 1, Element::F32), heights)?;
/// let file = l3_codec::encode_raster(&mut raster.rows(), &Default::default())?;
/// assert_eq!(l3_codec::decode_raster(&file)?, raster);
/// # Ok::<(), l3_codec::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Raster {
    spec: RasterSpec,
    samples: Vec<u8>,
}

impl Raster {
    /// Wraps samples. Fails if the spec is invalid, their length is wrong, or a sample exceeds the depth.
    pub fn new(spec: RasterSpec, samples: Vec<u8>) -> Result<Self> {
        spec.check()?;
        if samples.len() as u64 != spec.decoded_bytes() {
            return Err(Error::invalid(format!(
                "this raster ({spec}) takes {} bytes, not {}",
                spec.decoded_bytes(),
                samples.len()
            )));
        }
        check_depth(spec.depth, &samples)?;
        Ok(Self { spec, samples })
    }

    /// Reads all of a source's rows.
    pub fn from_rows(source: &mut dyn RowSource) -> Result<Self> {
        let spec = source.spec().clone();
        spec.check()?;
        let mut samples = zeroed_bytes(spec.decoded_bytes().try_into().unwrap_or(usize::MAX))?;
        let mut rest = &mut samples[..];
        for (level, (_, height)) in (0..).zip(spec.levels()) {
            for page in 0..spec.pages {
                let bytes = spec.row_bytes(level) as usize * height as usize;
                let rows = rest.split_off_mut(..bytes).expect("all pages were counted");
                source.read_rows(RowPosition::new(level, page, 0), rows)?;
            }
        }
        Self::new(spec, samples)
    }

    /// Size, sample type and metadata.
    pub fn spec(&self) -> &RasterSpec {
        &self.spec
    }

    /// The samples of all pages and levels.
    pub fn samples(&self) -> &[u8] {
        &self.samples
    }

    /// Gives up the samples without copying them.
    pub fn into_samples(self) -> Vec<u8> {
        self.samples
    }

    /// Lends it to an encoder or a converter.
    pub fn rows(&self) -> BorrowedRows<'_> {
        BorrowedRows { spec: Cow::Borrowed(&self.spec), samples: &self.samples, row_stride: None }
    }

    /// Turns it into an image without copying it. Fails unless an [`Image`] can hold all of it.
    pub fn into_image(self) -> Result<Image> {
        let Self { spec, samples } = self;
        let Some(pixel) = spec.image_type() else {
            return Err(Error::unsupported(format!("an `Image` cannot hold this raster ({spec})")));
        };
        Image::new(spec.width, spec.height, pixel, samples)?.with_metadata(spec.metadata)
    }
}

impl From<Image> for Raster {
    fn from(image: Image) -> Self {
        Self { spec: RasterSpec::of_image(&image), samples: image.into_pixels() }
    }
}

impl fmt::Debug for Raster {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Raster({})", self.spec)
    }
}
