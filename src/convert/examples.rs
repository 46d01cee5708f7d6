//! Picks and reads the files that a reused fit is made from. For the front ends, and not part of the public API.

use super::open::open;
use crate::codec::learned::Fit;
use crate::decoder::{Backend, Decoder};
use crate::error::Result;
use crate::image::{Image, RowPosition, RowSource};
use crate::layout::View;
use crate::limits::Limits;
use crate::memory::zeroed_bytes;
use crate::options::EncodeOptions;
use crate::reader::Reader;
use rayon::prelude::*;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

const EXAMPLES: usize = 16;
/// Of a larger image, only the top rows are read, up to about this many bytes.
const EXAMPLE_BYTES: u64 = 16 << 20;

/// Picks one of `count` files at random from each sixteenth, so that a folder in which two kinds alternate gives both.
#[doc(hidden)]
pub fn spread_over(count: usize) -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(1);
    let shares =
        (0..EXAMPLES).map(|share| share * count / EXAMPLES..(share + 1) * count / EXAMPLES);
    let pick =
        |share: std::ops::Range<usize>| random.u64(share.start as u64..share.end as u64) as usize;
    shares.filter(|share| !share.is_empty()).map(pick).collect()
}

/// What a file turns out to be.
enum Example {
    Image(Box<Image>),
    /// A raster whose samples are not coded as one image. No network is shared among those.
    Raster,
}

fn top_of(source: &mut dyn RowSource) -> Option<Example> {
    let spec = source.spec();
    let Some(pixel_type) = spec.pixel_type() else { return Some(Example::Raster) };
    let (width, row_bytes) = (spec.width, spec.row_bytes(0));
    let rows = (EXAMPLE_BYTES / row_bytes).clamp(1, spec.height.into());
    let mut pixels = zeroed_bytes((rows * row_bytes) as usize).ok()?;
    source.read_rows(RowPosition::new(0, 0, 0), &mut pixels).ok()?;
    Image::new(width, rows as u32, pixel_type, pixels)
        .ok()
        .map(|image| Example::Image(image.into()))
}

fn example(path: &Path, limits: &Limits) -> Option<Example> {
    // A pipe can be read only once, and that is left to the encoder.
    let file = path.is_file().then(|| File::open(path).ok())??;
    if let Ok(reader) = Reader::open_within(file, limits) {
        let decoder = Decoder::new(Backend::Cpu).ok()?.with_limits(*limits);
        return top_of(&mut decoder.rows(View::new(&reader)).ok()?);
    }
    top_of(&mut open(BufReader::new(File::open(path).ok()?), limits).ok()?)
}

/// Fits networks to the images among these files, and gives a note for the user if some cannot share one. A file that
/// cannot be read is passed over here, because encoding it will report the cause.
#[doc(hidden)]
pub fn fit_to_files(
    paths: &[PathBuf],
    options: &EncodeOptions,
    limits: &Limits,
) -> Result<(Fit, Option<&'static str>)> {
    let (mut images, mut note) = (Vec::new(), None);
    for example in paths.par_iter().filter_map(|path| example(path, limits)).collect::<Vec<_>>() {
        match example {
            Example::Image(image) => images.push(*image),
            Example::Raster => {
                note = Some(
                    "only images of up to 4 unsigned bands of 8 or 16 bits can reuse a fit, so each other raster gets its own",
                )
            }
        }
    }
    Ok((Fit::new(&images, options)?, note))
}
