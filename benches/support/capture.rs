//! Measures capturing 4K frames: from a texture to files in host memory, with several frames in flight.

use crate::bench::gpu_clock::WARM_UP;
use crate::bench::images::{ImageBench, QUICK_MODES, Timing};
use crate::bench::images_on_gpu::UploadedImage;
use crate::bench::measurement::Measurement;
use crate::common::{print, tiled};
use anyhow::{Result, ensure};
use l3_codec::gpu::{GpuDecoder, GpuEncoder, PendingFile};
use l3_codec::{EncodeOptions, Image};
use std::sync::mpsc;
use std::time::Instant;

pub fn run(gpu: &GpuDecoder, photo: &Image) -> Result<()> {
    let bench = ImageBench { images: &[tiled(photo, (0, 0), (3840, 2160))?], batch: 1 };
    for mode in QUICK_MODES {
        for waiters in [1, 4] {
            let measurement = capture(gpu, &bench, &EncodeOptions::default().mode(mode), waiters)?;
            print(&format!("4K, {waiters} waiting"), [measurement]);
        }
    }
    Ok(())
}

/// One thread records the frames, and deals them to this many `waiters`, which each have two more queued.
fn capture(
    gpu: &GpuDecoder,
    bench: &ImageBench,
    options: &EncodeOptions,
    waiters: usize,
) -> Result<Measurement> {
    let (image, files) = (&bench.images[0].image, bench.encode_as_on_gpu(options)?);
    let texture = UploadedImage::new(gpu, image, true);
    let frame = texture.frame(image)?;
    let encoder = GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone());
    encoder.precompile(&frame, options)?;
    let seconds_a_frame = || -> Result<f64> {
        let started = Instant::now();
        let start_waiter = |_| {
            let (sender, pending) = mpsc::sync_channel::<PendingFile>(2);
            let last_file = move || pending.iter().try_fold(None, |_, file| file.wait().map(Some));
            (sender, std::thread::spawn(last_file))
        };
        let (senders, threads): (Vec<_>, Vec<_>) = (0..waiters).map(start_waiter).unzip();
        let mut frames = 0;
        while started.elapsed() < WARM_UP || frames < waiters {
            let mut commands = gpu.device().create_command_encoder(&Default::default());
            let file = encoder.record(&mut commands, &frame, options)?;
            gpu.queue().submit([commands.finish()]);
            // A waiter that has failed reports why below.
            senders[frames % waiters].send(file).ok();
            frames += 1;
        }
        drop(senders);
        let last_files: Vec<_> =
            threads.into_iter().map(|thread| thread.join().expect("it does not panic")).collect();
        let seconds = started.elapsed().as_secs_f64() / frames as f64;
        for file in last_files {
            ensure!(file?.as_ref() == Some(&files[0]), "the GPU encoded other bytes");
        }
        Ok(seconds)
    };
    seconds_a_frame()?;
    let timing =
        Timing { batch: 1, bytes: image.pixels().len() as f64, seconds: seconds_a_frame()? };
    bench.gpu_measurement("stream+encode", &files, timing)
}
