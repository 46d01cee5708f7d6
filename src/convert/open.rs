//! Opens a raster of any format.

use super::format::{Format, HEAD_BYTES, would_lose};
use super::input::Input;
use super::inventory::{Inventory, LostSamples};
use super::rows::Rows;
use super::{bmp, exr, gif, jpeg, npy, pfm, png, pnm, qoi, tiff, webp};
use crate::error::{Error, Result};
use crate::image::{Image, Raster, RasterSpec, RowPosition, RowSource};
use crate::limits::Limits;
use std::fmt;
use std::io::{Read, Seek};

/// A file of another format, which gives its rows on request and can rewind.
pub struct Opened<'a> {
    rows: Rows<'a>,
    format: Format,
    left_out: Vec<String>,
    is_lossy: bool,
    pub(super) lost_samples: Option<LostSamples>,
    pub(super) lacks_pages: bool,
}

/// Opens a raster of any sample type, bands and pages, telling its format by its content. The file is all of
/// `input`, from its first byte on.
///
/// TIFF, PNG, binary PNM, PFM and `.npy` are read as their rows are asked for, so damage may show only then.
/// Other formats are decoded at once. A file with samples that the raster would lack is refused.
pub fn open<'a>(input: impl Read + Seek + 'a, limits: &Limits) -> Result<Opened<'a>> {
    match survey(input, limits)? {
        (_, Some(lost_samples)) => Err(lost_samples),
        (opened, None) => Ok(opened),
    }
}

/// Like [`open`], but it gives the refusal of a file with further samples beside the raster.
pub(crate) fn survey<'a>(
    input: impl Read + Seek + 'a,
    limits: &Limits,
) -> Result<(Opened<'a>, Option<Error>)> {
    let opened = Opened::new(Input::new(input)?, true, limits)?;
    let refusal = opened.lost_samples.map(refusal);
    Ok((opened, refusal))
}

pub(super) fn refusal(lost_samples: LostSamples) -> Error {
    would_lose(match lost_samples {
        LostSamples::FurtherImage => "a further image after the first",
        LostSamples::FurtherRows => "more rows of pixels than its header declares",
        LostSamples::Cmyk => "CMYK colour",
    })
}

/// Runs a codec of another crate. Some of them assert on layouts that they did not foresee.
pub(super) fn guarded<T>(format: Format, work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .map_err(|_| Error::unsupported(format!("the {format} library cannot handle this file")))?
}

impl<'a> Opened<'a> {
    /// The account of what is left out is complete only with `is_thorough`, which takes longer.
    pub(super) fn new(input: Input<'a>, is_thorough: bool, limits: &Limits) -> Result<Self> {
        let format = Format::from_content(&input.up_to(0, HEAD_BYTES)?)?;
        let inventory = &Inventory::default();
        let file = || input.exactly(0, input.length);
        let whole = |read: fn(&[u8], &Inventory, &Limits) -> Result<Image>| {
            Ok(Rows::Whole(read(&file()?, inventory, limits)?.into()))
        };
        let rows = guarded(format, || match format {
            Format::Png => png::open(&input, inventory, is_thorough, limits),
            Format::Tiff => tiff::open(&input, inventory, limits),
            Format::Pbm | Format::Pgm | Format::Ppm | Format::Pam | Format::Pnm => {
                pnm::open(&input, inventory, limits)
            }
            Format::Pfm => pfm::open(&input, inventory, limits),
            Format::Npy => npy::open(&input, inventory, limits),
            Format::Exr => exr::read(&input, inventory, limits).map(Rows::Whole),
            Format::Gif => gif::read(&file()?, inventory, limits).map(Rows::Whole),
            Format::Bmp => whole(bmp::read),
            Format::WebP => whole(webp::read),
            Format::Qoi => whole(qoi::read),
            Format::Jpeg => whole(jpeg::read),
        })?;
        let left_out = if is_thorough { inventory.close(&input, format)? } else { Vec::new() };
        let (is_lossy, lost_samples) = (inventory.is_lossy.get(), inventory.lost_samples.get());
        let opened = Self {
            rows,
            format,
            left_out,
            is_lossy,
            lost_samples,
            lacks_pages: inventory.lacks_pages.get(),
        };
        // It is counted as an L3 file holds it, so that the file opens under the same limits.
        limits.check_metadata(opened.spec().metadata.to_sections().len() as u64)?;
        Ok(opened)
    }

    /// The file's format. Every Netpbm format of integers gives [`Format::Pnm`].
    pub fn format(&self) -> Format {
        self.format
    }

    /// All that will not come back when the raster is written out again, a phrase each, such as "its
    /// comments". How the samples were compressed does not count.
    pub fn left_out(&self) -> &[String] {
        &self.left_out
    }

    /// Whether the file's compression is lossy, so that its exact samples take more room than it does.
    pub fn is_lossy(&self) -> bool {
        self.is_lossy
    }

    /// Reads all rows. Unlike [`Raster::from_rows`], it does not copy a raster that was decoded at once.
    pub fn into_raster(mut self) -> Result<Raster> {
        match self.rows {
            Rows::Whole(raster) => Ok(raster),
            Rows::Streamed(_) => Raster::from_rows(&mut self),
        }
    }
}

impl RowSource for Opened<'_> {
    fn spec(&self) -> &RasterSpec {
        match &self.rows {
            Rows::Whole(raster) => raster.spec(),
            Rows::Streamed(source) => source.spec(),
        }
    }

    fn read_rows(&mut self, first: RowPosition, samples: &mut [u8]) -> Result<()> {
        first.count_rows(self.spec(), samples.len())?;
        match &mut self.rows {
            Rows::Whole(raster) => raster.rows().read_rows(first, samples),
            Rows::Streamed(source) => guarded(self.format, || source.read_rows(first, samples)),
        }
    }

    fn can_rewind(&self) -> bool {
        true
    }
}

impl fmt::Debug for Opened<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Opened({}, {})", self.format, self.spec())
    }
}
