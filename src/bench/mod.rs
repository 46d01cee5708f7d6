//! The measurements behind `l3 bench` and `cargo bench`. Not part of the public API.
//!
//! Every figure is a median, and the output behind it has been compared with the source.

mod arrays;
mod breakdown;
mod charts;
pub mod check;
mod gpu;
mod gpu_clock;
mod memory;
mod outputs;
mod peers;

use crate::gpu::GpuDecoder;
use crate::{Backend, Decoder, EncodeOptions, Image, Mode};
use anyhow::{Result, ensure};
pub use arrays::ArrayBench;
pub use breakdown::{Breakdown, STAGES};
pub use charts::{page, size_against_speed};
pub use memory::{Metered, heap_use};
pub use outputs::Output;
pub use peers::Peer;
use rayon::prelude::*;
use std::fmt;
use std::time::{Duration, Instant};

/// An image to measure on.
pub struct Sample {
    /// Its pixels.
    pub image: Image,
    /// The PNG file that it came from, if it did: PNG decoding is measured on the user's own bytes.
    pub png: Option<Vec<u8>>,
}

impl Sample {
    /// Reads an L3 file, or any format that [`crate::convert::read`] takes.
    pub fn from_file(file: Vec<u8>, limits: &crate::Limits) -> crate::Result<Self> {
        if crate::is_l3(&file) {
            return Ok(Self {
                image: Decoder::new(Backend::Cpu)?.with_limits(*limits).decode(&file)?,
                png: None,
            });
        }
        let image = crate::convert::read(&file, limits)?;
        let is_png = crate::convert::Format::from_content(&file)? == crate::convert::Format::Png;
        Ok(Self { image, png: is_png.then_some(file) })
    }
}

/// One measurement.
pub struct Figure {
    /// `paeth`, `png` and so on.
    pub codec: String,
    /// `decode` or `encode`, with `upload+` and `+download` if transfers are counted.
    pub operation: &'static str,
    /// `gpu`, `cpu` or `reference`.
    pub backend: Backend,
    /// Host threads at work.
    pub threads: usize,
    /// Images or arrays in one call.
    pub batch: usize,
    /// Coded bytes over raw bytes.
    pub size: f64,
    /// Raw bytes in one call.
    pub bytes: f64,
    /// The time of one call.
    pub seconds: f64,
    /// `wall` or `gpu-timestamps`.
    pub clock: &'static str,
}

impl Figure {
    /// Column titles for the lines that figures display as.
    pub const HEADING: &str =
        "codec       operation               backend   threads  batch   size      GB/s     ms/call";

    /// Raw bytes a second, over 10^9.
    pub fn gb_per_s(&self) -> f64 {
        self.bytes / self.seconds / 1e9
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { codec, operation, backend, threads, batch, size, .. } = self;
        let (speed, milliseconds) = (self.gb_per_s(), 1e3 * self.seconds);
        write!(
            formatter,
            "{codec:<11} {operation:<23} {backend:<9} {threads:>7} {batch:>6} {size:>6.3} \
             {speed:>9.3} {milliseconds:>11.3}"
        )
    }
}

/// What to measure. Host work runs on the current rayon pool.
pub struct Bench<'a> {
    /// The images, repeated as needed to fill a batch or to give each thread one.
    pub samples: &'a [Sample],
    /// Images in one GPU call.
    pub batch: usize,
}

/// The modes that a benchmark covers.
pub const MODES: [Mode; 2] = [Mode::Dense, Mode::Paeth];

impl Bench<'_> {
    /// Every mode on the GPU and on the CPU backend, where given, then the peers.
    pub fn run(&self, gpu: Option<&GpuDecoder>, cpu: Option<Backend>) -> Result<Vec<Figure>> {
        let mut figures = Vec::new();
        for mode in MODES {
            let options = EncodeOptions::default().mode(mode);
            if let Some(gpu) = gpu {
                figures.push(self.gpu_resident(gpu, &options)?);
                figures.extend(self.gpu_transfers(gpu, &options)?);
            }
            if let Some(backend) = cpu {
                figures.extend(self.cpu(backend, &options)?);
            }
        }
        if let Some(gpu) = gpu {
            figures.extend(self.gpu_encode(gpu, false)?);
        }
        for peer in Peer::ALL {
            figures.extend(self.peer_decode(peer)?);
            figures.extend(self.peer_encode(peer)?);
        }
        Ok(figures)
    }

    /// Decoding on a CPU backend, and encoding.
    pub fn cpu(&self, backend: Backend, options: &EncodeOptions) -> Result<[Figure; 2]> {
        let files = self.encode_all(options)?;
        let codec = crate::info(&files[0])?.mode.to_string();
        let decoder = Decoder::new(backend)?;
        let decode = self.decode_on_threads(
            |sample, pixels| {
                let stride = pixels.len() / self.samples[sample].image.height() as usize;
                Ok(decoder.decode_into(&files[sample], pixels, stride).map(drop)?)
            },
            |pixels, image| pixels == image.pixels(),
        )?;
        let encode = self.on_threads(
            |sample| Ok(crate::encode(&self.samples[sample].image, options)?),
            |sample, file| Ok(file == files[sample]),
        )?;
        let decode = Figure { backend, ..self.figure(&codec, "decode", &files, decode) };
        Ok([decode, self.figure(&codec, "encode", &files, encode)])
    }

    fn encode_all(&self, options: &EncodeOptions) -> crate::Result<Vec<Vec<u8>>> {
        self.samples.par_iter().map(|sample| crate::encode(&sample.image, options)).collect()
    }

    /// Sample numbers, each at least once, repeated to a multiple of `group`.
    fn repeated(&self, group: usize) -> Vec<usize> {
        (0..self.samples.len()).cycle().take(self.samples.len().next_multiple_of(group)).collect()
    }

    fn raw_bytes(&self, samples: impl IntoIterator<Item = usize>) -> f64 {
        samples.into_iter().map(|sample| self.samples[sample].image.pixels().len() as f64).sum()
    }

    /// Times `decode` on all samples at once, each into a slice that is used again.
    fn decode_on_threads(
        &self,
        decode: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
        is_right: impl Fn(&[u8], &Image) -> bool,
    ) -> Result<Timing> {
        let order = self.repeated(rayon::current_num_threads());
        let blank = |&sample: &usize| (sample, vec![0; self.samples[sample].image.pixels().len()]);
        let mut outputs: Vec<_> = order.iter().map(blank).collect();
        let seconds = median_seconds(|| {
            let tasks = outputs.par_iter_mut().with_max_len(1);
            tasks.try_for_each(|(sample, pixels)| decode(*sample, pixels))
        })?;
        for (sample, pixels) in outputs {
            ensure!(
                is_right(&pixels, &self.samples[sample].image),
                "image {sample} came out wrong"
            );
        }
        Ok(Timing { batch: order.len(), bytes: self.raw_bytes(order), seconds })
    }

    /// Times `work` on all samples at once, with as many tasks for each thread.
    fn on_threads<T: Send>(
        &self,
        work: impl Fn(usize) -> Result<T> + Sync,
        is_right: impl Fn(usize, T) -> Result<bool> + Sync,
    ) -> Result<Timing> {
        let order = self.repeated(rayon::current_num_threads());
        order.par_iter().try_for_each(|&sample| {
            ensure!(is_right(sample, work(sample)?)?, "image {sample} came out wrong");
            Ok(())
        })?;
        let seconds = median_seconds(|| {
            let tasks = order.par_iter().with_max_len(1);
            tasks.try_for_each(|&sample| {
                work(sample).map(|output| drop(std::hint::black_box(output)))
            })
        })?;
        Ok(Timing { batch: order.len(), bytes: self.raw_bytes(order), seconds })
    }

    fn figure(
        &self,
        codec: &str,
        operation: &'static str,
        files: &[Vec<u8>],
        timing: Timing,
    ) -> Figure {
        let coded_bytes: usize = files.iter().map(Vec::len).sum();
        Figure {
            codec: codec.into(),
            operation,
            backend: Backend::Cpu,
            threads: rayon::current_num_threads(),
            batch: timing.batch,
            size: coded_bytes as f64 / self.raw_bytes(0..self.samples.len()),
            bytes: timing.bytes,
            seconds: timing.seconds,
            clock: "wall",
        }
    }
}

/// One call: its images, their raw bytes, and its time.
struct Timing {
    batch: usize,
    bytes: f64,
    seconds: f64,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Repeats `work` for half a second and at least three times, unless that passes three seconds.
fn median_seconds(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    let mut times = Vec::new();
    while started.elapsed() < Duration::from_millis(if times.len() < 3 { 3000 } else { 500 }) {
        let start = Instant::now();
        work()?;
        times.push(start.elapsed().as_secs_f64());
    }
    Ok(median(times))
}
