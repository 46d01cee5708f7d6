//! Where the time goes: one image at a time, with each stage run to its end before the next.

use super::gpu_clock::WARM_UP;
use super::{Bench, MODES, heap_use, median};
use crate::codec::simd::Level;
use crate::container::{CodedImage, FileWriter};
use crate::cpu;
use crate::gpu::decode::{buffers, upload};
use crate::gpu::device::context::Download;
use crate::gpu::encode::paeth::{self, header_for};
use crate::gpu::{Frame, GpuDecoder, GpuEncoder};
use crate::gpu_plan::image::upload::UploadRequest;
use crate::limits::Limits;
use crate::memory::zeroed_bytes;
use crate::{Backend, EncodeOptions, Image, Mode};
use anyhow::{Result, ensure};
use std::path::Path;
use std::time::{Duration, Instant};
use wgpu::BufferUsages as Usage;

/// The stages' names, in the order of [`Breakdown::seconds`].
pub const STAGES: [&str; 6] = ["read", "checksum", "plan", "upload", "kernel", "readback"];
const RUNS: usize = 5;

#[derive(Clone, Copy)]
enum Stage {
    Read,
    Checksum,
    Plan,
    Upload,
    Kernel,
    Readback,
}

/// One operation, from a file in the page cache to its result in host memory.
pub struct Breakdown {
    /// The mode.
    pub codec: Mode,
    /// `decode` or `encode`.
    pub operation: &'static str,
    /// `cpu` or `gpu`.
    pub backend: Backend,
    /// Coded bytes over raw bytes.
    pub size: f64,
    /// For each of the [`STAGES`], the mean over the images of the median over the runs.
    pub seconds: [f64; 6],
    /// The mean for an image of the bytes that are read, uploaded and read back.
    pub bytes_moved: [u64; 3],
    /// The most that one image takes of the heap, and of GPU buffers.
    pub peak_bytes: [u64; 2],
    /// The least, the median and the greatest of the images' GB/s.
    pub gb_per_s: [f64; 3],
    /// The number of the image with the least.
    pub slowest: usize,
}

impl Breakdown {
    /// Such as `dense decode on gpu`.
    pub fn title(&self) -> String {
        format!("{} {} on {}", self.codec, self.operation, self.backend)
    }

    /// The seconds of all stages.
    pub fn total(&self) -> f64 {
        self.seconds.iter().sum()
    }
}

/// Gives the output for the input in a file, which holds this image or its pixels.
type Operation<'a> = &'a dyn Fn(&mut Run, &Path, &Image) -> Result<Vec<u8>>;

/// One run on one image.
#[derive(Default)]
struct Run {
    seconds: [f64; 6],
    bytes_moved: [u64; 3],
    gpu_bytes: u64,
}

impl Run {
    fn time<T>(&mut self, stage: Stage, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.seconds[stage as usize] += start.elapsed().as_secs_f64();
        result
    }

    fn read(&mut self, path: &Path) -> Result<Vec<u8>> {
        let bytes = self.time(Stage::Read, || std::fs::read(path))?;
        self.bytes_moved[0] = bytes.len() as u64;
        Ok(bytes)
    }

    /// Submits what `record` encodes, and waits for it.
    fn submit<T>(
        &mut self,
        stage: Stage,
        gpu: &GpuDecoder,
        record: impl FnOnce(&mut wgpu::CommandEncoder) -> T,
    ) -> Result<T> {
        self.time(stage, || {
            let mut encoder = gpu.device().create_command_encoder(&Default::default());
            let result = record(&mut encoder);
            gpu.context.catch_errors(|| gpu.queue().submit([encoder.finish()]))?;
            gpu.device().poll(wgpu::PollType::wait_indefinitely())?;
            Ok(result)
        })
    }
}

impl Bench<'_> {
    /// Both modes on the CPU if `on_cpu`, and on the GPU if there is one. The GPU encodes only `paeth`,
    /// and only images of 8 or 16 bits.
    pub fn breakdown(&self, gpu: Option<&GpuDecoder>, on_cpu: bool) -> Result<Vec<Breakdown>> {
        let mut breakdowns = Vec::new();
        for codec in MODES {
            let options = &EncodeOptions::default().mode(codec);
            let files = self.encode_all(options)?;
            let mut add = |operation, backend, run: Operation| {
                breakdowns.push(self.stages(codec, operation, backend, &files, run)?);
                anyhow::Ok(())
            };
            if on_cpu {
                add("decode", Backend::Cpu, &|run, path, _| decode_on_cpu(run, path))?;
                add("encode", Backend::Cpu, &|run, path, image| {
                    encode_on_cpu(run, path, image, options)
                })?;
            }
            let Some(gpu) = gpu else { continue };
            // Buffers that earlier batches have left would count as this image's.
            gpu.release_memory();
            add("decode", Backend::Gpu, &|run, path, _| decode_on_gpu(run, path, gpu))?;
            if codec == Mode::Paeth
                && self.samples.iter().all(|sample| sample.image.pixel_type().depth() >= 8)
            {
                let encoder = GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone());
                add("encode", Backend::Gpu, &|run, path, image| {
                    encode_on_gpu(run, path, image, options, (gpu, &encoder))
                })?;
            }
        }
        Ok(breakdowns)
    }

    fn stages(
        &self,
        codec: Mode,
        operation: &'static str,
        backend: Backend,
        files: &[Vec<u8>],
        run: Operation,
    ) -> Result<Breakdown> {
        let (temporary, count) = (tempfile::NamedTempFile::new()?, self.samples.len());
        let (mut seconds, mut bytes_moved, mut peak_bytes, mut speeds) =
            ([0.0; 6], [0; 3], [0; 2], Vec::new());
        for (number, (sample, file)) in self.samples.iter().zip(files).enumerate() {
            let (file, pixels) = (&file[..], sample.image.pixels());
            let (input, expected) =
                if operation == "decode" { (file, pixels) } else { (pixels, file) };
            std::fs::write(&temporary, input)?;
            let once = || {
                let mut record = Run::default();
                let output = run(&mut record, temporary.path(), &sample.image)?;
                ensure!(output == expected, "image {number} came out wrong");
                Ok(record)
            };
            let warm_up =
                if backend == Backend::Gpu && number == 0 { WARM_UP } else { Duration::ZERO };
            let started = Instant::now();
            once()?;
            while started.elapsed() < warm_up {
                once()?;
            }
            let (counted, heap) = heap_use(once);
            let counted = counted?;
            peak_bytes =
                [peak_bytes[0].max(heap.peak as u64), peak_bytes[1].max(counted.gpu_bytes)];
            bytes_moved.iter_mut().zip(counted.bytes_moved).for_each(|(sum, bytes)| *sum += bytes);

            let runs = (0..RUNS).map(|_| once()).collect::<Result<Vec<_>>>()?;
            let medians: [f64; 6] = std::array::from_fn(|stage| {
                median(runs.iter().map(|run| run.seconds[stage]).collect())
            });
            seconds.iter_mut().zip(medians).for_each(|(mean, own)| *mean += own / count as f64);
            speeds.push((pixels.len() as f64 / medians.iter().sum::<f64>() / 1e9, number));
        }
        speeds.sort_by(|one, other| one.0.total_cmp(&other.0));
        Ok(Breakdown {
            codec,
            operation,
            backend,
            size: files.iter().map(Vec::len).sum::<usize>() as f64 / self.raw_bytes(0..count),
            seconds,
            bytes_moved: bytes_moved.map(|sum| sum / count as u64),
            peak_bytes,
            gb_per_s: [0, count / 2, count - 1].map(|at| speeds[at].0),
            slowest: speeds[0].1,
        })
    }
}

fn decode_on_cpu(run: &mut Run, path: &Path) -> Result<Vec<u8>> {
    let file = run.read(path)?;
    let coded = run.time(Stage::Plan, || CodedImage::parse(&file, &Limits::NONE))?;
    run.time(Stage::Checksum, || cpu::verify(&coded))?;
    run.time(Stage::Kernel, || {
        let mut pixels = zeroed_bytes(coded.header.image_bytes())?;
        cpu::decode_into(Level::best(), &coded, &mut pixels, coded.header.row_bytes())?;
        Ok(pixels)
    })
}

fn encode_on_cpu(
    run: &mut Run,
    path: &Path,
    like: &Image,
    options: &EncodeOptions,
) -> Result<Vec<u8>> {
    let (width, height, pixel) = (like.width(), like.height(), like.pixel_type());
    let image = Image::new(width, height, pixel, run.read(path)?)?
        .with_metadata(like.metadata().clone())?;
    let header =
        run.time(Stage::Plan, || crate::container::Header::new(options, width, height, pixel))?;
    let file =
        run.time(Stage::Kernel, || cpu::encode_patches(Level::best(), &image.lent(), &header))?;
    Ok(run.time(Stage::Checksum, || cpu::finish(file))?)
}

fn decode_on_gpu(run: &mut Run, path: &Path, gpu: &GpuDecoder) -> Result<Vec<u8>> {
    let file = [run.read(path)?];
    let batch = run.time(Stage::Plan, || gpu.open_files(&file));
    let coded = batch[0].as_ref().map_err(Clone::clone)?;
    run.time(Stage::Checksum, || cpu::verify(coded))?;
    let uploaded = run.time(Stage::Upload, || {
        upload::stream(&gpu.context, &UploadRequest::whole_images(&gpu.context.limits, &batch))
    })?;
    // The upload verifies as it copies, so it has just spent that time again.
    let checksum = run.seconds[Stage::Checksum as usize];
    run.seconds[Stage::Upload as usize] = (run.seconds[Stage::Upload as usize] - checksum).max(0.0);
    let (work, mut images) =
        run.time(Stage::Plan, || buffers::place_in_buffers(&gpu.context, &batch, uploaded))?;
    let (image, length) = (images.remove(0)?, coded.header.image_bytes());
    let downloaded = length.next_multiple_of(4) as u64;
    (run.bytes_moved[1], run.bytes_moved[2]) = (work.uploaded_bytes(), downloaded);
    run.gpu_bytes = work.buffer_bytes() + image.buffer().size() + downloaded;

    run.submit(Stage::Upload, gpu, |encoder| work.begin(encoder))?;
    let status = run.submit(Stage::Kernel, gpu, |encoder| {
        work.run(encoder, None);
        work.finish(encoder)
    })?;
    run.time(Stage::Readback, || {
        status.wait().remove(0)?;
        Ok(gpu.context.run(|_| Ok(vec![Download::whole(image.buffer())]))?[0][..length].to_vec())
    })
}

fn encode_on_gpu(
    run: &mut Run,
    path: &Path,
    like: &Image,
    options: &EncodeOptions,
    (gpu, encoder): (&GpuDecoder, &GpuEncoder),
) -> Result<Vec<u8>> {
    let mut pixels = run.read(path)?;
    let (stride, size) =
        (pixels.len() as u64 / u64::from(like.height()), (like.width(), like.height()));
    pixels.resize(pixels.len().next_multiple_of(4), 0);
    let create =
        || gpu.context.buffer("frame", pixels.len() as u64, Usage::STORAGE | Usage::COPY_DST);
    let buffer = run.time(Stage::Upload, || gpu.context.catch_errors(create))?;
    run.submit(Stage::Upload, gpu, |_| gpu.queue().write_buffer(&buffer, 0, &pixels))?;

    let frame = Frame::from_buffer(&buffer, 0, stride, size, like.pixel_type())?
        .with_metadata(like.metadata().clone());
    let header = header_for(&frame, options)?;
    let mut file = FileWriter::new(&header, like.metadata())?;
    for rows in paeth::bands(&encoder.context, &frame, &header)? {
        let band = run.time(Stage::Plan, || {
            gpu.context
                .catch_errors(|| paeth::prepare(&encoder.context, &frame, None, &header, rows))?
        })?;
        run.submit(Stage::Kernel, gpu, |commands| band.record(commands, None))?;
        let downloaded =
            run.time(Stage::Readback, || band.append(&encoder.context, |_| (), &mut file))?;
        run.bytes_moved[2] += downloaded;
        // wgpu stages the frame in a buffer of its own.
        run.gpu_bytes = run.gpu_bytes.max(2 * buffer.size() + band.buffer_bytes() + downloaded);
    }
    run.bytes_moved[1] = buffer.size();
    Ok(run.time(Stage::Checksum, || cpu::finish(file))?)
}
