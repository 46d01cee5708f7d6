//! Measures where an image's time goes. One image is coded at a time, and each stage ends before the next.

use super::gpu_clock::WARM_UP;
use super::images::{ImageBench, QUICK_MODES};
use super::measurement::median;
use anyhow::{Result, ensure};
use l3_codec::gpu::{GpuDecoder, GpuEncoder};
use l3_codec::instrument::{Stage, StagedRun};
use l3_codec::{Backend, EncodeOptions, Image, Mode};
use std::time::Instant;

/// These are the names of the variants of [`Stage`], in order.
pub const STAGES: [&str; 6] = ["read", "checksum", "plan", "upload", "kernel", "readback"];
/// Each image is timed this many times.
const RUNS: usize = 5;

/// The costs of one operation, from a file in the page cache to its result in host memory.
pub struct Breakdown {
    pub mode: Mode,
    /// This is `decode` or `encode`.
    pub operation: &'static str,
    pub backend: Backend,
    /// The coded size divided by the raw size.
    pub size: f64,
    /// The time of each of the [`STAGES`]: an image's median over its runs, averaged over the images.
    pub seconds: [f64; 6],
    /// The bytes that are read, uploaded and read back for an average image.
    pub bytes_moved: [u64; 3],
    /// The most bytes that one image's input and output buffers take together in host memory.
    pub peak_host_bytes: u64,
    /// The most that one image holds in GPU buffers.
    pub peak_gpu_bytes: u64,
    /// The speeds of the slowest, the median and the fastest image.
    pub gb_per_s: [f64; 3],
    /// The index of the slowest image.
    pub slowest: usize,
}

impl Breakdown {
    /// Names the operation, as in `dense decode on gpu`.
    pub fn title(&self) -> String {
        format!("{} {} on {}", self.mode, self.operation, self.backend)
    }

    /// Adds up the seconds of all stages.
    pub fn total(&self) -> f64 {
        self.seconds.iter().sum()
    }
}

/// Turns the bytes of an input file into the output. The file holds the given image, coded or as raw pixels.
type Operation<'a> = &'a dyn Fn(&mut StagedRun, Vec<u8>, &Image) -> l3_codec::Result<Vec<u8>>;

impl ImageBench<'_> {
    /// Breaks down `dense` and `paeth` on the CPU if `on_cpu`, and on the GPU if there is one. The GPU encodes
    /// only images of 8 or 16 bits.
    pub fn breakdown(&self, gpu: Option<&GpuDecoder>, on_cpu: bool) -> Result<Vec<Breakdown>> {
        let mut breakdowns = Vec::new();
        for mode in QUICK_MODES {
            let options = &EncodeOptions::default().mode(mode);
            let files = self.encode_all(options)?;
            let gpu_files = self.encode_as_on_gpu(options)?;
            let mut add = |name, backend, operation: Operation| {
                let files =
                    if (name, backend) == ("encode", Backend::Gpu) { &gpu_files } else { &files };
                breakdowns.push(self.time_stages(mode, name, backend, files, operation)?);
                anyhow::Ok(())
            };
            if on_cpu {
                add("decode", Backend::Cpu, &|run, file, _| run.decode_on_cpu(&file))?;
                add("encode", Backend::Cpu, &|run, pixels, like| {
                    let image = Image::new(like.width(), like.height(), like.pixel_type(), pixels)?;
                    run.encode_on_cpu(&image.with_metadata(like.metadata().clone())?, options)
                })?;
            }
            let Some(gpu) = gpu else { continue };
            // Buffers that earlier batches have left would count as this image's.
            gpu.release_memory();
            add("decode", Backend::Gpu, &|run, file, _| run.decode_on_gpu(gpu, &file))?;
            if self.images.iter().all(|input| input.image.pixel_type().depth() >= 8) {
                let encoder = GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone());
                add("encode", Backend::Gpu, &|run, pixels, like| {
                    run.encode_on_gpu(gpu, &encoder, pixels, like, options)
                })?;
            }
        }
        Ok(breakdowns)
    }

    fn time_stages(
        &self,
        mode: Mode,
        name: &'static str,
        backend: Backend,
        files: &[Vec<u8>],
        operation: Operation,
    ) -> Result<Breakdown> {
        let temporary = tempfile::NamedTempFile::new()?;
        let count = self.images.len();
        let mut seconds = [0.0; 6];
        let mut bytes_moved = [0; 3];
        let (mut peak_host_bytes, mut peak_gpu_bytes) = (0, 0);
        let mut speeds = Vec::new();
        for (index, file) in files.iter().enumerate() {
            let image = &self.images[index].image;
            let (file, pixels) = (&file[..], image.pixels());
            let (input, expected) = if name == "decode" { (file, pixels) } else { (pixels, file) };
            std::fs::write(&temporary, input)?;
            let run_once = || {
                let mut run = StagedRun::default();
                let input = run.time(Stage::Read, || std::fs::read(&temporary))?;
                let input_bytes = input.capacity();
                let output = operation(&mut run, input, image)?;
                ensure!(output == expected, "image {index} came out wrong");
                Ok((run, (input_bytes + output.capacity()) as u64))
            };
            let started = Instant::now();
            run_once()?;
            while backend == Backend::Gpu && index == 0 && started.elapsed() < WARM_UP {
                run_once()?;
            }

            let (run, host_bytes) = run_once()?;
            peak_host_bytes = peak_host_bytes.max(host_bytes);
            peak_gpu_bytes = peak_gpu_bytes.max(run.gpu_bytes);
            bytes_moved[0] += input.len() as u64;
            bytes_moved[1] += run.uploaded_bytes;
            bytes_moved[2] += run.downloaded_bytes;

            let runs = (0..RUNS).map(|_| run_once()).collect::<Result<Vec<_>>>()?;
            let mut total = 0.0;
            for (stage, mean) in seconds.iter_mut().enumerate() {
                let time = median(runs.iter().map(|(run, _)| run.seconds[stage]).collect());
                *mean += time / count as f64;
                total += time;
            }
            speeds.push((pixels.len() as f64 / total / 1e9, index));
        }
        speeds.sort_by(|one, other| one.0.total_cmp(&other.0));
        Ok(Breakdown {
            mode,
            operation: name,
            backend,
            size: files.iter().map(Vec::len).sum::<usize>() as f64 / self.raw_bytes(0..count),
            seconds,
            bytes_moved: bytes_moved.map(|sum| sum / count as u64),
            peak_host_bytes,
            peak_gpu_bytes,
            gb_per_s: [0, count / 2, count - 1].map(|at| speeds[at].0),
            slowest: speeds[0].1,
        })
    }
}
