//! Checks that memory does not grow during long runs. This is a program of its own,
//! so that no other test's memory is counted.

use l3_codec::dataset::{Dataset, Loader, LoaderOptions};
use l3_codec::gpu::GpuDecoder;
use l3_codec::tensor::{self, DType};
use l3_codec::{Backend, Channels, Decoder, Element, Image, Layout, PixelType};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use std::alloc::System;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

/// An epoch has this many samples, and a batch has one.
const SAMPLES: usize = 200;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Returns the process's resident memory in kB. Unlike the heap's count, it includes a graphics driver's.
fn resident() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.trim_end_matches("kB").trim().parse().ok())
}

/// Warms up with a tenth as many rounds, then measures. A leak of 4 bytes a round fails 10,000 rounds.
fn assert_flat(what: &str, rounds: usize, mut run: impl FnMut(usize)) {
    // An epoch's threads end soon after it, and free their scratch memory then. The loader does not wait for that, so the test does.
    let mut run_and_rest = |rounds| {
        run(rounds);
        std::thread::sleep(Duration::from_secs(1));
    };
    run_and_rest(rounds / 10);
    let (before, region) = (resident(), Region::new(ALLOCATOR));
    run_and_rest(rounds);
    let heap = region.change();
    let kept = heap.bytes_allocated as i64 - heap.bytes_deallocated as i64;
    let growth = resident().zip(before).map_or(0, |(after, before)| after.saturating_sub(before));
    println!("{what}, {rounds} rounds: the heap kept {kept} bytes, and the process {growth} kB");
    assert!(kept < 40_000 && growth < 40_000, "{what}");
}

fn sixteen_threads(decoder: &Decoder, rounds: usize, image: &Image) {
    let file = l3_codec::encode(image, &Default::default()).unwrap();
    let array = tensor::encode(image.pixels(), DType::F16).unwrap();
    assert_flat(&format!("16 threads on {decoder}"), rounds, |rounds| {
        let work = || {
            for _ in 0..rounds / 16 {
                assert!(decoder.decode(&file).unwrap() == *image);
                assert!(decoder.decode_array(&array).unwrap() == image.pixels());
            }
        };
        std::thread::scope(|scope| (0..16).for_each(|_| drop(scope.spawn(work))));
    });
}

fn batches<T: Send + 'static>(what: &str, rounds: usize, mut loader: Loader<T>) {
    assert_flat(what, rounds, |rounds| {
        for _ in 0..rounds / SAMPLES {
            assert_eq!((&mut loader).map(Result::unwrap).count(), SAMPLES);
        }
    });
}

#[test]
fn threads_and_batches_hold_memory_flat() {
    let image =
        Image::new(24, 16, PixelType::GRAY8, (0..384).map(|at| (at * at / 99) as u8).collect())
            .unwrap();
    let (folder, file) =
        (tempfile::tempdir().unwrap(), l3_codec::encode(&image, &Default::default()).unwrap());
    (0..SAMPLES).for_each(|sample| {
        std::fs::write(folder.path().join(format!("{sample}.l3")), &file).unwrap()
    });
    let dataset = Dataset::open(&folder).unwrap();
    let options = LoaderOptions::new(1)
        .image("image", Layout::new(24, 16, Channels::Gray, Element::F16))
        .shuffle(true);

    sixteen_threads(&Decoder::new(Backend::Cpu).unwrap(), 32_000, &image);
    batches(
        "the loader on the CPU",
        100_000,
        Loader::new(dataset.clone(), options.clone()).unwrap(),
    );
    let gpu = match GpuDecoder::new() {
        Ok(gpu) => Arc::new(gpu),
        Err(cause) => {
            assert!(!std::env::var("L3_REQUIRE_GPU").is_ok_and(|value| value == "1"), "{cause}");
            return writeln!(std::io::stderr(), "SKIPPED the GPU part: {cause}").unwrap();
        }
    };
    let is_software = gpu.device().adapter_info().device_type == wgpu::DeviceType::Cpu;
    sixteen_threads(&Decoder::new(Backend::Gpu).unwrap(), 3200, &image);
    let what = format!("the loader on {gpu}");
    batches(
        &what,
        if is_software { 10_000 } else { 100_000 },
        gpu.loader(dataset, options).unwrap(),
    );
}
