//! GPU measurements: the kernels alone, and with the transfers around them.

use super::{Bench, Figure, Timing, median, median_seconds};
use crate::gpu::{Download, GpuDecoder, GpuImage, ResidentBatch};
use crate::{Backend, EncodeOptions};
use anyhow::{Result, ensure};
use pollster::block_on;
use std::time::{Duration, Instant};
use wgpu::BufferUsages as Usage;

/// An idle GPU clocks down, and then reads up to four times slower.
const WARM_UP: Duration = Duration::from_secs(1);
/// The most decodes in one submission.
const MOST_REPEATS: u32 = 64;

impl Bench<'_> {
    /// Decoding with the coded bytes already on the GPU.
    pub fn gpu_resident(&self, gpu: &GpuDecoder, options: &EncodeOptions) -> Result<Figure> {
        let files = self.encode_all(options)?;
        let has_timestamps = gpu.device().features().contains(wgpu::Features::TIMESTAMP_QUERY);
        let mut warm_up = WARM_UP;
        let figure = self.over_batches("decode", &files, |order, batch| {
            let resident = block_on(ResidentBatch::upload(gpu, batch));
            // Submissions of about 50 ms keep a fast GPU busy, and a slow one answering.
            time_decodes(gpu, &resident, 1, false)?;
            let once = time_decodes(gpu, &resident, 1, false)?;
            let repeats = ((0.05 / once) as u32).clamp(1, MOST_REPEATS);
            let started = Instant::now();
            while started.elapsed() < warm_up {
                time_decodes(gpu, &resident, repeats, false)?;
            }
            warm_up = WARM_UP / 20;
            let times = (0..5).map(|_| time_decodes(gpu, &resident, repeats, has_timestamps));
            let seconds = median(times.collect::<Result<_>>()?);
            self.verify_buffers(gpu, order, block_on(resident.decode(gpu)))?;
            Ok(seconds)
        })?;
        let clock = if has_timestamps { "gpu-timestamps" } else { "wall" };
        Ok(Figure { threads: 0, clock, ..figure })
    }

    /// Decoding from host memory, checksums included: to GPU memory, and back to the host.
    pub fn gpu_transfers(&self, gpu: &GpuDecoder, options: &EncodeOptions) -> Result<[Figure; 2]> {
        let files = self.encode_all(options)?;
        let to_gpu = self.over_batches("upload+decode", &files, |order, batch| {
            self.verify_buffers(gpu, order, gpu.decode_to_buffers(batch))?;
            median_seconds(|| all_decoded(gpu.decode_to_buffers(batch)))
        })?;
        let to_host = self.over_batches("upload+decode+download", &files, |order, batch| {
            for (image, &sample) in gpu.decode_batch(batch).into_iter().zip(order) {
                ensure!(image? == self.samples[sample].image, "image {sample} came out wrong");
            }
            median_seconds(|| all_decoded(gpu.decode_batch(batch)))
        })?;
        Ok([to_gpu, to_host])
    }

    /// The mean of `seconds_for` each batch, which it gets as sample numbers and as files.
    fn over_batches(
        &self,
        operation: &'static str,
        files: &[Vec<u8>],
        mut seconds_for: impl FnMut(&[usize], &[&[u8]]) -> Result<f64>,
    ) -> Result<Figure> {
        let order = self.repeated(self.batch);
        let calls = (order.len() / self.batch) as f64;
        let mut seconds = 0.0;
        for order in order.chunks(self.batch) {
            let batch: Vec<&[u8]> = order.iter().map(|&sample| &files[sample][..]).collect();
            seconds += seconds_for(order, &batch)? / calls;
        }
        let timing = Timing { batch: self.batch, bytes: self.raw_bytes(order) / calls, seconds };
        let codec = crate::info(&files[0])?.mode.to_string();
        Ok(Figure { backend: Backend::Gpu, ..self.figure(&codec, operation, files, timing) })
    }

    fn verify_buffers(
        &self,
        gpu: &GpuDecoder,
        order: &[usize],
        images: Vec<crate::Result<GpuImage>>,
    ) -> Result<()> {
        for (image, &sample) in images.into_iter().zip(order) {
            let (image, expected) = (image?, self.samples[sample].image.pixels());
            let bytes = image.offset()..image.offset() + expected.len().next_multiple_of(4) as u64;
            let download = Download { buffer: image.buffer().clone(), bytes };
            let views = block_on(gpu.run(|_| Ok(vec![download])))?;
            ensure!(views[0].starts_with(expected), "image {sample} came out wrong on the GPU");
        }
        Ok(())
    }
}

fn all_decoded<T>(results: Vec<crate::Result<T>>) -> Result<()> {
    Ok(results.into_iter().try_for_each(|result| result.map(drop))?)
}

/// The seconds that one of `repeats` decodes takes: the median by timestamps, or else the mean by
/// the wall clock.
fn time_decodes(
    gpu: &GpuDecoder,
    batch: &ResidentBatch,
    repeats: u32,
    use_timestamps: bool,
) -> Result<f64> {
    let queries = use_timestamps.then(|| {
        let (ty, count) = (wgpu::QueryType::Timestamp, 2 * repeats);
        gpu.device().create_query_set(&wgpu::QuerySetDescriptor { label: None, ty, count })
    });
    let started = Instant::now();
    let views = block_on(gpu.run(|encoder| {
        for repeat in 0..repeats {
            let timestamp_writes =
                queries.as_ref().map(|query_set| wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: Some(2 * repeat),
                    end_of_pass_write_index: Some(2 * repeat + 1),
                });
            let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
            batch.record(&mut encoder.begin_compute_pass(&descriptor));
        }
        let Some(queries) = &queries else { return Ok(vec![]) };
        let usage = Usage::QUERY_RESOLVE | Usage::COPY_SRC;
        let ticks = gpu.buffer("timestamps", 16 * u64::from(repeats), usage);
        encoder.resolve_query_set(queries, 0..2 * repeats, &ticks, 0);
        Ok(vec![Download::whole(&ticks)])
    }))?;
    let Some(view) = views.first() else {
        return Ok(started.elapsed().as_secs_f64() / f64::from(repeats));
    };
    let ticks: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(view);
    let ticks =
        median(ticks.iter().map(|[start, end]| end.saturating_sub(*start) as f64).collect());
    ensure!(ticks > 0.0, "the GPU's timestamps do not advance");
    Ok(ticks * f64::from(gpu.queue().get_timestamp_period()) / 1e9)
}
