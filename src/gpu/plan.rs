//! Cuts a batch into pieces that fit a device's limits. No GPU work happens here.

use crate::format::{CodedImage, Error, Method, Result};
use std::ops::Range;

/// Bindings start at multiples of this on every device. Images do too, so each can be bound alone.
const ALIGNMENT: u64 = 256;

/// Shaders read a little past a sound stream's end, in whole vectors, and drop what they find there.
pub(super) const CODED_PADDING: u64 = 256;

/// Sizes in bytes that a plan must keep within.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// One pass's coded data, and its pixels.
    pub binding: u64,
    /// A buffer of whole decoded images.
    pub buffer: u64,
}

/// Whole rows of patches of one image.
pub(super) struct Band<'a> {
    /// The image's number in the batch.
    pub image: usize,
    pub coded: &'a CodedImage<'a>,
    pub patch_rows: Range<usize>,
    /// Where its pixels go in the pass's output buffer.
    pub pixels_at: u64,
}

impl Band<'_> {
    pub fn patches(&self) -> Range<usize> {
        self.coded.header.patches_in(self.patch_rows.clone())
    }

    /// The bytes of the decoded image that it covers.
    pub fn image_bytes(&self) -> Range<usize> {
        self.coded.header.bytes_in(self.patch_rows.clone())
    }

    pub fn pieces(&self) -> Range<usize> {
        self.coded.header.pieces_in(self.patch_rows.clone())
    }

    /// The bytes of the file's payload that hold it.
    pub fn payload_bytes(&self) -> Range<usize> {
        self.coded.index.bytes_of(self.pieces())
    }

    /// The lengths in words of what goes to the GPU: its index, the value table, and its payload.
    pub fn upload_words(&self) -> [usize; 3] {
        let index = match self.coded.header.method {
            Method::Dense => 2 * self.patches().len(),
            Method::Paeth => self.patches().len() + 1,
        };
        [index, self.coded.values.len() / 2, self.payload_bytes().len() / 4]
    }

    fn coded_bytes(&self) -> u64 {
        self.upload_words().iter().map(|&words| 4 * words as u64).sum()
    }

    fn fits(&self, binding: u64) -> bool {
        // Its binding may start up to ALIGNMENT before it, and ends on a word.
        let pixel_bytes = self.image_bytes().len() as u64 + ALIGNMENT + 4;
        pixel_bytes <= binding && self.coded_bytes() + CODED_PADDING <= binding
    }
}

/// Bands that share one input binding and one output binding.
pub(super) struct Pass<'a> {
    pub bands: Vec<Band<'a>>,
    pub coded_bytes: u64,
    /// Which output buffer it writes, and the bytes of it that are bound.
    pub buffer: usize,
    pub window: Range<u64>,
}

/// Where a decoded image goes.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub buffer: usize,
    pub offset: u64,
}

pub(super) struct Plan<'a> {
    pub passes: Vec<Pass<'a>>,
    pub buffer_sizes: Vec<u64>,
    /// For each image of the batch, where it goes or why it is left out.
    pub placements: Vec<Result<Placement>>,
}

impl<'a> Plan<'a> {
    pub fn new(batch: &'a [Result<CodedImage<'a>>], budget: Budget) -> Self {
        let mut plan = Self { passes: vec![], buffer_sizes: vec![], placements: vec![] };
        for (image, coded) in batch.iter().enumerate() {
            let coded = coded.as_ref().map_err(Error::clone);
            let placement = coded.and_then(|coded| plan.add_image(image, coded, budget));
            plan.placements.push(placement);
        }
        plan
    }

    fn add_image(
        &mut self,
        image: usize,
        coded: &'a CodedImage<'a>,
        budget: Budget,
    ) -> Result<Placement> {
        let bands = cut_into_bands(image, coded, budget.binding)?;
        let placement = self.place(coded.header.image_bytes() as u64, budget.buffer)?;
        for mut band in bands {
            band.pixels_at = placement.offset + band.image_bytes().start as u64;
            self.add_band(band, placement.buffer, budget.binding);
        }
        Ok(placement)
    }

    fn place(&mut self, image_bytes: u64, largest_buffer: u64) -> Result<Placement> {
        let bytes = image_bytes.next_multiple_of(4);
        if bytes > largest_buffer {
            return Err(Error::too_large(format!(
                "the image takes {bytes} bytes, and this GPU's buffers hold {largest_buffer}; \
                 decode it to host memory"
            )));
        }
        let mut offset = 0;
        match self.buffer_sizes.last_mut() {
            Some(size) if size.next_multiple_of(ALIGNMENT) + bytes <= largest_buffer => {
                offset = size.next_multiple_of(ALIGNMENT);
                *size = offset + bytes;
            }
            _ => self.buffer_sizes.push(bytes),
        }
        Ok(Placement { buffer: self.buffer_sizes.len() - 1, offset })
    }

    fn add_band(&mut self, band: Band<'a>, buffer: usize, binding: u64) {
        let end = (band.pixels_at + band.image_bytes().len() as u64).next_multiple_of(4);
        let coded_bytes = band.coded_bytes();
        match self.passes.last_mut() {
            Some(pass)
                if pass.buffer == buffer
                    && end - pass.window.start <= binding
                    && pass.coded_bytes + coded_bytes <= binding =>
            {
                pass.window.end = end;
                pass.coded_bytes += coded_bytes;
                pass.bands.push(band);
            }
            _ => self.passes.push(Pass {
                window: band.pixels_at / ALIGNMENT * ALIGNMENT..end,
                coded_bytes: coded_bytes + CODED_PADDING,
                bands: vec![band],
                buffer,
            }),
        }
    }
}

/// As few bands as fit a binding each.
fn cut_into_bands<'a>(
    image: usize,
    coded: &'a CodedImage<'a>,
    binding: u64,
) -> Result<Vec<Band<'a>>> {
    let band = |patch_rows| Band { image, coded, patch_rows, pixels_at: 0 };
    let mut bands = Vec::new();
    let mut start = 0;
    while start < coded.header.patch_rows() {
        let ends = start + 1..=coded.header.patch_rows();
        let end =
            ends.take_while(|&end| band(start..end).fits(binding)).last().ok_or_else(|| {
                Error::too_large(format!(
                    "one row of the image's patches exceeds the {binding} bytes that the GPU binds"
                ))
            })?;
        bands.push(band(start..end));
        start = end;
    }
    Ok(bands)
}
