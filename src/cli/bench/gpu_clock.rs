//! Times work on the GPU.

use super::measurement::{Measurement, median};
use anyhow::{Result, ensure};
use l3_codec::Backend;
use l3_codec::gpu::GpuDecoder;
use l3_codec::instrument::{self, PreparedDecode};
use std::time::{Duration, Instant};
use wgpu::{BufferUsages as Usage, ComputePassTimestampWrites as Timestamps};

/// Work runs for this long before it is timed, because an idle GPU clocks down and is up to four times slower.
pub const WARM_UP: Duration = Duration::from_secs(1);
/// One submission repeats the work at most this many times.
const MAX_REPEATS: u32 = 64;

/// Records the work once, between the timestamps if there are any.
type Record<'a> = &'a dyn Fn(&mut wgpu::CommandEncoder, Option<Timestamps>);

fn has_timestamps(gpu: &GpuDecoder) -> bool {
    // The timestamps of lavapipe, the software adapter, often leave out the work between them.
    let is_software = gpu.device().adapter_info().device_type == wgpu::DeviceType::Cpu;
    !is_software && gpu.device().features().contains(wgpu::Features::TIMESTAMP_QUERY)
}

/// Marks a measurement as the GPU's time alone, and names the clock that this module reads for it.
pub fn gpu_only(gpu: &GpuDecoder, measurement: Measurement) -> Measurement {
    let clock = if has_timestamps(gpu) { "gpu-timestamps" } else { "wall" };
    Measurement { backend: Backend::Gpu, threads: 0, clock, ..measurement }
}

/// Creates a buffer of zeros, or fails if the GPU refuses it.
pub fn new_buffer(gpu: &GpuDecoder, size: u64, usage: Usage) -> l3_codec::Result<wgpu::Buffer> {
    let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
    instrument::catch_errors(gpu, || gpu.device().create_buffer(&descriptor))
}

/// Returns the seconds that a decode takes once its coded bytes are on the GPU. Invalid input is an error.
pub fn time_decode(gpu: &GpuDecoder, warm_up: Duration, decode: PreparedDecode) -> Result<f64> {
    instrument::submit(gpu, |commands| decode.record_upload(commands))?;
    let kernels: Record = &|commands, timestamps| decode.record_kernels(commands, timestamps);
    let seconds = time_on_gpu(gpu, warm_up, kernels)?;
    let status = instrument::submit(gpu, |commands| decode.record_status(commands))?;
    status.wait().into_iter().collect::<l3_codec::Result<()>>()?;
    Ok(seconds)
}

/// Returns the seconds that the work takes, as the median of five submissions.
pub fn time_on_gpu(gpu: &GpuDecoder, warm_up: Duration, work: Record) -> Result<f64> {
    // Submissions of about 50 ms keep a fast GPU busy, and a slow one responsive.
    wall_seconds(gpu, work, 1)?;
    let repeats = ((0.05 / wall_seconds(gpu, work, 1)?) as u32).clamp(1, MAX_REPEATS);
    let started = Instant::now();
    while started.elapsed() < warm_up {
        wall_seconds(gpu, work, repeats)?;
    }
    let time = if has_timestamps(gpu) { timestamp_seconds } else { wall_seconds };
    Ok(median((0..5).map(|_| time(gpu, work, repeats)).collect::<Result<_>>()?))
}

/// Repeats the work in one submission, and returns the mean time of a repeat by the host's clock.
fn wall_seconds(gpu: &GpuDecoder, work: Record, repeats: u32) -> Result<f64> {
    let started = Instant::now();
    instrument::submit(gpu, |commands| (0..repeats).for_each(|_| work(commands, None)))?;
    Ok(started.elapsed().as_secs_f64() / f64::from(repeats))
}

/// Repeats the work in one submission, and returns the median time of a repeat by the GPU's timestamps.
fn timestamp_seconds(gpu: &GpuDecoder, work: Record, repeats: u32) -> Result<f64> {
    let count = 2 * repeats;
    let descriptor =
        wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
    let query_set = &gpu.device().create_query_set(&descriptor);
    let buffer = new_buffer(gpu, 8 * u64::from(count), Usage::QUERY_RESOLVE | Usage::COPY_SRC)?;
    instrument::submit(gpu, |commands| {
        for repeat in 0..repeats {
            let timestamps = Timestamps {
                query_set,
                beginning_of_pass_write_index: Some(2 * repeat),
                end_of_pass_write_index: Some(2 * repeat + 1),
            };
            work(commands, Some(timestamps));
        }
        commands.resolve_query_set(query_set, 0..count, &buffer, 0);
    })?;
    let bytes = instrument::download(gpu, &buffer, 0..buffer.size())?;
    let spans: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(&bytes[..]);
    let ticks =
        median(spans.iter().map(|[start, end]| end.saturating_sub(*start) as f64).collect());
    ensure!(ticks > 0.0, "the GPU's timestamps do not advance");
    Ok(ticks * f64::from(gpu.queue().get_timestamp_period()) / 1e9)
}
