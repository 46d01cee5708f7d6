//! Times work on the GPU.

use super::median;
use crate::gpu::GpuDecoder;
use crate::gpu::device::context::Download;
use anyhow::{Result, ensure};
use std::time::{Duration, Instant};
use wgpu::BufferUsages as Usage;
pub(super) use wgpu::ComputePassTimestampWrites as Timestamps;

/// An idle GPU clocks down, and then reads up to four times slower.
pub(super) const WARM_UP: Duration = Duration::from_secs(1);
/// The most repeats of the work in one submission.
const MOST_REPEATS: u32 = 64;

/// Records the work once, between the timestamps if it is given any.
type Work<'a> = &'a dyn Fn(&mut wgpu::CommandEncoder, Option<Timestamps>);

fn has_timestamps(gpu: &GpuDecoder) -> bool {
    // lavapipe's often leave out the work between them.
    let is_software = gpu.device().adapter_info().device_type == wgpu::DeviceType::Cpu;
    !is_software && gpu.device().features().contains(wgpu::Features::TIMESTAMP_QUERY)
}

pub(super) fn clock(gpu: &GpuDecoder) -> &'static str {
    if has_timestamps(gpu) { "gpu-timestamps" } else { "wall" }
}

/// The seconds that a batch takes once its coded bytes are on the GPU. Every image must be sound.
pub(super) fn time_work(
    gpu: &GpuDecoder,
    warm_up: Duration,
    work: crate::gpu::device::work::Work,
) -> Result<f64> {
    let encoder = || gpu.device().create_command_encoder(&Default::default());
    let (mut before, mut after) = (encoder(), encoder());
    work.begin(&mut before);
    gpu.queue().submit([before.finish()]);
    let seconds = time_on_gpu(gpu, warm_up, &|encoder, timestamps| work.run(encoder, timestamps))?;
    let status = work.finish(&mut after);
    gpu.queue().submit([after.finish()]);
    status.wait().into_iter().collect::<crate::Result<()>>()?;
    Ok(seconds)
}

/// The median of the seconds that the work takes.
pub(super) fn time_on_gpu(gpu: &GpuDecoder, warm_up: Duration, work: Work) -> Result<f64> {
    // Submissions of about 50 ms keep a fast GPU busy, and a slow one answering.
    submit(gpu, work, 1, false)?;
    let repeats = ((0.05 / submit(gpu, work, 1, false)?) as u32).clamp(1, MOST_REPEATS);
    let started = Instant::now();
    while started.elapsed() < warm_up {
        submit(gpu, work, repeats, false)?;
    }
    let times = (0..5).map(|_| submit(gpu, work, repeats, has_timestamps(gpu)));
    Ok(median(times.collect::<Result<_>>()?))
}

/// The seconds that one repeat takes: the median by timestamps, or else the mean by the wall clock.
fn submit(gpu: &GpuDecoder, work: Work, repeats: u32, use_timestamps: bool) -> Result<f64> {
    let queries = use_timestamps.then(|| {
        let (ty, count) = (wgpu::QueryType::Timestamp, 2 * repeats);
        gpu.device().create_query_set(&wgpu::QuerySetDescriptor { label: None, ty, count })
    });
    let started = Instant::now();
    let views = gpu.context.run(|encoder| {
        for repeat in 0..repeats {
            let timestamps = queries.as_ref().map(|query_set| Timestamps {
                query_set,
                beginning_of_pass_write_index: Some(2 * repeat),
                end_of_pass_write_index: Some(2 * repeat + 1),
            });
            work(encoder, timestamps);
        }
        let Some(queries) = &queries else { return Ok(vec![]) };
        let usage = Usage::QUERY_RESOLVE | Usage::COPY_SRC;
        let ticks = gpu.context.buffer("timestamps", 16 * u64::from(repeats), usage);
        encoder.resolve_query_set(queries, 0..2 * repeats, &ticks, 0);
        Ok(vec![Download::whole(&ticks)])
    })?;
    let Some(view) = views.first() else {
        return Ok(started.elapsed().as_secs_f64() / f64::from(repeats));
    };
    let ticks: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(view);
    let ticks =
        median(ticks.iter().map(|[start, end]| end.saturating_sub(*start) as f64).collect());
    ensure!(ticks > 0.0, "the GPU's timestamps do not advance");
    Ok(ticks * f64::from(gpu.queue().get_timestamp_period()) / 1e9)
}

impl Download {
    pub(super) fn whole(buffer: &wgpu::Buffer) -> Self {
        Self { buffer: buffer.clone(), bytes: 0..buffer.size() }
    }
}
