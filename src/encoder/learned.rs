//! Encodes an image in `learned` mode, or in `dense` where that is smaller.

use super::effort::{PILOT, schedule};
use crate::codec::dense;
use crate::codec::learned::fit::{Fitted, fit};
use crate::codec::learned::{Network, RankedPixels};
use crate::codec::simd::Level;
use crate::codec::value_table::ValueTable;
use crate::container::Header;
use crate::cpu;
use crate::error::Result;
use crate::image::Image;
use crate::mode::Mode;
use crate::options::EncodeOptions;
use std::sync::Arc;

/// No network is fitted to an image that takes fewer bytes in `dense` mode, because it would cost more than it saves.
const LEAST_DENSE_BYTES: usize = 4 << 10;
/// An image is left to `dense` if a pilot fit makes it this many times larger. A full fit gains less than that.
const HOPELESS_PILOT: f64 = 1.6;
/// A reused network must save this share of what it saved on the images that it was fitted to.
const LEAST_KEPT_SAVING: f64 = 2.0 / 3.0;

/// An image that has been coded in `dense` mode.
pub(super) struct Candidate<'a> {
    image: &'a Image<&'a [u8]>,
    header: Header,
    table: ValueTable,
    dense: Vec<u8>,
    /// This is the length of the file's metadata, which both modes have alike.
    metadata_bytes: usize,
}

impl<'a> Candidate<'a> {
    pub fn new(level: Level, image: &'a Image<&'a [u8]>) -> Result<Self> {
        let header_in = |mode| {
            Header::new(
                &EncodeOptions::default().mode(mode),
                image.width(),
                image.height(),
                image.pixel_type(),
            )
        };
        let dense_header = header_in(Mode::Dense)?;
        let table = dense::choose_table(level, dense_header.grid, &mut image.pixels())?;
        let encoder = dense::encoder(level, dense_header.grid, table.clone());
        let dense = cpu::finish(cpu::encode_patches_with(encoder, image, &dense_header, None)?)?;
        let metadata_bytes = image.metadata().to_sections().len();
        Ok(Self { image, header: header_in(Mode::Learned)?, table, dense, metadata_bytes })
    }

    pub fn pixels(&self) -> RankedPixels<'_> {
        RankedPixels { grid: self.header.grid, rows: self.image.pixels(), ranks: &self.table.ranks }
    }

    pub fn dense_bytes(&self) -> usize {
        self.dense.len() - self.metadata_bytes
    }

    /// Tells whether a network might beat `dense`, by fitting a small one for a moment.
    pub fn is_worth_a_fit(&self) -> Result<bool> {
        if self.header.pixel_type.depth() < 8 || self.dense_bytes() < LEAST_DENSE_BYTES {
            return Ok(false);
        }
        let Fitted { stream_bytes, .. } = fit(&[self.pixels()], PILOT, &mut || Ok(()))?;
        Ok(stream_bytes < HOPELESS_PILOT * self.dense_bytes() as f64)
    }

    fn code(
        &self,
        level: Level,
        network: Arc<Network>,
        progress: &mut Progress,
    ) -> Result<Vec<u8>> {
        let encoder = network.encoder(level, self.header.grid, self.table.clone());
        let mut after_row = progress.phase(1.0, self.header.patch_rows());
        cpu::finish(cpu::encode_patches_with(
            encoder,
            self.image,
            &self.header,
            Some(&mut after_row),
        )?)
    }

    /// Gives the share of the `dense` file's size that a `learned` one saves.
    pub fn saving(&self, learned: &[u8]) -> f64 {
        (self.dense.len() as f64 - learned.len() as f64) / self.dense_bytes() as f64
    }

    /// Codes the image on the CPU, and reports nothing but whether it is to stop.
    pub fn code_quietly(
        &self,
        level: Level,
        network: Arc<Network>,
        options: &EncodeOptions,
    ) -> Result<Vec<u8>> {
        self.code(level, network, &mut Progress { options, bytes_left: 0 })
    }

    /// Gives the reused network's file, the file of the image's own network, both or neither.
    fn learned_files(&self, level: Level, progress: &mut Progress) -> Result<Vec<Vec<u8>>> {
        let (options, mut files) = (progress.options, Vec::new());
        if let Some(fit) = &options.fit
            && let Some(reused) = fit.network_for(self.header.pixel_type)
        {
            // A GPU writes no value table.
            let on_gpu = self.table.values.is_empty().then(|| fit.code_on_gpu(self.image));
            let file = match on_gpu.transpose()?.flatten() {
                Some(file) => file,
                None => self.code_quietly(level, reused.network.clone(), options)?,
            };
            let saving = self.saving(&file);
            files.push(file);
            if saving >= LEAST_KEPT_SAVING * reused.saving {
                return Ok(files);
            }
        }
        if self.is_worth_a_fit()? {
            let pixels = [self.pixels()];
            let schedule = schedule(options.effort, &pixels, self.dense_bytes());
            // Fitting to a pixel takes about five times as long as coding one.
            let fitting = 5.0 * schedule.pixels_seen() as f64;
            let share = fitting / (fitting + pixels[0].count() as f64);
            let fitted = fit(&pixels, schedule, &mut progress.phase(share, schedule.steps))?;
            files.push(self.code(level, Arc::new(fitted.network), progress)?);
        }
        Ok(files)
    }
}

/// Reports an image's bytes to the caller's listener, bit by bit as the work goes on.
struct Progress<'a> {
    options: &'a EncodeOptions,
    bytes_left: u64,
}

impl Progress<'_> {
    /// Gives a function to call after each of the `steps` that together do this share of the work that is left.
    fn phase(&mut self, share: f64, steps: usize) -> impl FnMut() -> Result<()> + Send {
        let (mut bytes, mut steps) = ((self.bytes_left as f64 * share) as u64, steps as u64);
        self.bytes_left -= bytes;
        move || {
            let now = bytes / steps;
            (bytes, steps) = (bytes - now, steps - 1);
            self.options.report(now)
        }
    }
}

pub(super) fn encode(
    level: Level,
    image: &Image<&[u8]>,
    options: &EncodeOptions,
) -> Result<Vec<u8>> {
    let candidate = Candidate::new(level, image)?;
    let mut progress = Progress { options, bytes_left: image.pixels().len() as u64 };
    let files = candidate.learned_files(level, &mut progress)?;
    options.report(progress.bytes_left)?;
    // Of files that are equally long, this takes the first, which decodes fastest.
    Ok([candidate.dense].into_iter().chain(files).min_by_key(Vec::len).expect("there is a first"))
}
