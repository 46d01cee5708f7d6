//! Makes the tables and the chart in docs/benchmarks.md: `L3_CORPUS=folder cargo bench [-- SECTION...]`.
//!
//! The sections are `kernels`, `patches`, `outputs`, `stream`, `crops`, `transfers`, `encoding`, `cpu`, `avx2`,
//! `sizes`, `rasters`, `tiles`, `paper`, `stages`, `chart`, `learned-gpu`, `learned-reuse` and `learned-cpu`; all run by
//! default. `learned-sizes` and `learned-efforts` run only when they are named. `chart` writes `chart.svg` to the current
//! folder.
//!
//! GPU figures need a hardware adapter, or `L3_REQUIRE_GPU=1` to take a software one.

#[path = "../src/cli/bench/mod.rs"]
#[allow(dead_code, reason = "some of it serves only the `l3` program")]
mod bench;
#[path = "support/capture.rs"]
mod capture;
#[path = "support/common.rs"]
mod common;
#[path = "support/gpu.rs"]
mod gpu;
#[path = "support/learned.rs"]
mod learned;
#[path = "support/libraries.rs"]
mod libraries;
#[path = "support/paper.rs"]
mod paper;
#[path = "support/rasters.rs"]
mod rasters;
#[path = "../examples/support/scene.rs"]
mod scene;
#[path = "support/targets.rs"]
mod targets;
#[path = "support/tiles.rs"]
mod tiles;

use anyhow::{Context, Result};
use bench::breakdown::STAGES;
use bench::charts::size_against_speed;
use bench::images::{BenchImage, ImageBench, QUICK_MODES};
use bench::measurement::{Measurement, median_of_rounds};
use bench::peers::Peer;
use common::{print, raw_bytes, tiled};
use l3_codec::gpu::GpuDecoder;
use l3_codec::{Backend, Decoder, EncodeOptions, Image, Mode, PixelType};
use libraries::{HTJ2K, HTJ2K_ON_GPU, JPEG_XL, WEBP};
use std::path::PathBuf;
use targets::Output;

const PHOTO_BATCH: usize = 64;

/// Lists the files in a folder of the corpus.
fn corpus_paths(name: &str) -> Result<Vec<PathBuf>> {
    let Some(corpus) = std::env::var_os("L3_CORPUS") else { return Ok(Vec::new()) };
    let folder = PathBuf::from(corpus).join(name);
    let entries = std::fs::read_dir(&folder).with_context(|| folder.display().to_string())?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// Gives the name and the bytes of each file in a folder of the corpus.
fn corpus_files(name: &str) -> Result<Vec<(String, Vec<u8>)>> {
    let paths = corpus_paths(name)?;
    let name_of = |path: &PathBuf| path.file_name().unwrap_or_default().display().to_string();
    paths.iter().map(|path| Ok((name_of(path), std::fs::read(path)?))).collect()
}

fn corpus_folder(name: &str) -> Result<Vec<BenchImage>> {
    let files = corpus_files(name)?.into_iter();
    files.map(|(_, file)| Ok(BenchImage::from_file(file, &Default::default())?)).collect()
}

/// Converts RGB8 photographs to another pixel type. An added alpha is the green channel again, and an added
/// low byte is the neighbouring channel's sample, so that neither is free to decode.
fn retyped(photos: &[BenchImage], target: PixelType) -> Result<Vec<BenchImage>> {
    let channels: &[usize] =
        [&[1][..], &[1, 0], &[0, 1, 2], &[0, 1, 2, 1]][target.channels() as usize - 1];
    let retype = |BenchImage { image, .. }: &BenchImage| {
        let mut pixels = Vec::new();
        for rgb in image.pixels().chunks(3) {
            for &channel in channels {
                if target.depth() == 16 {
                    pixels.push(rgb[(channel + 1) % 3]);
                }
                pixels.push(rgb[channel]);
            }
        }
        Ok(BenchImage {
            image: Image::new(image.width(), image.height(), target, pixels)?,
            png: None,
        })
    };
    photos.iter().map(retype).collect()
}

fn kernels(gpu: &GpuDecoder, photos: &[BenchImage]) -> Result<()> {
    let batch_bytes = raw_bytes(photos) * PHOTO_BATCH / photos.len();
    let measure = |name: &str, images: &[BenchImage], batch: Option<usize>| -> Result<()> {
        if images.is_empty() {
            println!("{name:<20} skipped: L3_CORPUS is not set");
            return Ok(());
        }
        let batch = batch.unwrap_or(batch_bytes * images.len() / raw_bytes(images));
        for mode in QUICK_MODES {
            let bench = ImageBench { images, batch };
            let measurement = bench
                .gpu_resident(gpu, &bench.encode_all(&EncodeOptions::default().mode(mode))?)?;
            println!("{name:<20} {measurement}");
        }
        Ok(())
    };
    measure("photos", photos, Some(PHOTO_BATCH))?;
    measure("one photo", photos, Some(1))?;
    for folder in ["kitti", "gray", "depth", "masks", "screen"] {
        measure(folder, &corpus_folder(folder)?, None)?;
    }
    use PixelType as P;
    for target in
        [P::GRAY8, P::GRAY_ALPHA8, P::RGBA8, P::GRAY16, P::GRAY_ALPHA16, P::RGB16, P::RGBA16]
    {
        measure(&format!("photos {target}"), &retyped(photos, target)?, None)?;
    }
    Ok(())
}

fn patches(gpu: &GpuDecoder, images: &[BenchImage]) -> Result<()> {
    for side in [32, 64, 128] {
        let options = EncodeOptions::default().mode(Mode::Paeth).patch_size(side);
        for batch in [PHOTO_BATCH, 1] {
            let name = format!("patch {side}");
            let bench = ImageBench { images, batch };
            print(&name, [bench.gpu_resident(gpu, &bench.encode_all(&options)?)?]);
        }
    }
    Ok(())
}

fn outputs(gpu: &GpuDecoder, bench: &ImageBench) -> Result<()> {
    for mode in QUICK_MODES {
        let files = bench.encode_all(&EncodeOptions::default().mode(mode))?;
        for output in Output::ALL {
            print(&format!("{output:?}"), [bench.gpu_output(gpu, &files, output)?]);
        }
    }
    Ok(())
}

/// Measures streams in two ways: with shaders that read a copy of the staging buffers, and with shaders
/// that read the staging buffers directly.
fn stream(images: &[BenchImage]) -> Result<()> {
    let adapter = pollster::block_on(l3_codec::gpu::adapters()).remove(0);
    let direct = wgpu::Features::MAPPABLE_PRIMARY_BUFFERS;
    for (name, required_features) in [("copied", wgpu::Features::empty()), ("direct", direct)] {
        if !adapter.features().contains(required_features) {
            println!("{name:<20} skipped: the adapter lacks {required_features}");
            continue;
        }
        let required_limits = adapter.limits();
        let descriptor =
            wgpu::DeviceDescriptor { required_features, required_limits, ..Default::default() };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))?;
        let gpu = GpuDecoder::from_device(device, queue);
        for (mode, batch) in
            [(Mode::Dense, PHOTO_BATCH), (Mode::Dense, 8), (Mode::Paeth, PHOTO_BATCH)]
        {
            let options = EncodeOptions::default().mode(mode);
            let bench = ImageBench { images, batch };
            print(name, [bench.gpu_stream(&gpu, &bench.encode_all(&options)?, false)?]);
        }
    }
    print("photos", ImageBench { images, batch: 1 }.peer_decode(Peer::Png)?);
    Ok(())
}

/// Measures crops of an 8K image, beside whole images of the crops' size.
fn crops(gpu: &GpuDecoder, photo: &Image) -> Result<()> {
    let small =
        (0..64).map(|at| tiled(photo, (at * 389, at * 211), (512, 512))).collect::<Result<_>>()?;
    let large = vec![tiled(photo, (0, 0), (7680, 4320))?];
    for (name, images, crop) in [("512x512 of 8K", &large, true), ("512x512", &small, false)] {
        for (mode, batch) in
            QUICK_MODES.into_iter().flat_map(|mode| [(mode, 1), (mode, PHOTO_BATCH)])
        {
            let options = EncodeOptions::default().mode(mode);
            let bench = ImageBench { images, batch };
            print(name, [bench.gpu_stream(gpu, &bench.encode_all(&options)?, crop)?]);
        }
    }
    Ok(())
}

/// Measures one core without AVX-512, which most laptops lack, beside PNG.
fn avx2(bench: &ImageBench) -> Result<()> {
    let Some(level) = l3_codec::testing::cpu_level("Avx2") else {
        println!("avx2                 skipped: the CPU lacks it");
        return Ok(());
    };
    let round = || {
        let mut round = Vec::new();
        for mode in QUICK_MODES {
            let options = EncodeOptions::default().mode(mode);
            round.extend(bench.cpu_with(
                &level.decoder(),
                |image| level.encode(image, &options),
                &options,
            )?);
        }
        round.extend(bench.peer_decode(Peer::Png)?);
        round.extend(bench.peer_encode(Peer::FastestPng)?);
        Ok(round)
    };
    let one_core = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
    print("photos with AVX2", one_core.install(|| median_of_rounds(round))?);
    Ok(())
}

fn sizes() -> Result<()> {
    let paeth = EncodeOptions::default().mode(Mode::Paeth);
    let settings = [
        ("dense", EncodeOptions::default().mode(Mode::Dense)),
        ("paeth 32", paeth.clone().patch_size(32)),
        ("paeth 64", paeth.clone().patch_size(64)),
        ("paeth 128", paeth.clone().patch_size(128)),
        ("paeth 32 plain", paeth.patch_size(32).color_transform(false)),
    ];
    for folder in ["photos", "kodak", "kitti", "depth", "gray", "masks", "screen"] {
        let images = corpus_folder(folder)?;
        if images.is_empty() {
            println!("{folder:<7} skipped: L3_CORPUS is not set");
            continue;
        }
        let raw = raw_bytes(&images) as f64;
        let png: usize = images.iter().flat_map(|input| &input.png).map(Vec::len).sum();
        print!("{folder:<7} png {:.4}", png as f64 / raw);
        for (name, options) in &settings {
            let mut coded = 0;
            for BenchImage { image, .. } in &images {
                let file = l3_codec::encode(image, options)?;
                anyhow::ensure!(l3_codec::decode(&file)? == *image, "an image came out wrong");
                coded += file.len();
            }
            print!("  {name} {:.4}", coded as f64 / raw);
        }
        let files =
            ImageBench { images: &images, batch: 1 }.encode_as_on_gpu(&Default::default())?;
        print!("  dense with no value table {:.4}", files.concat().len() as f64 / raw);
        println!();
    }
    Ok(())
}

fn stages(gpu: Option<&GpuDecoder>, bench: &ImageBench) -> Result<()> {
    println!("{:<22} ms: {STAGES:?}", "stages");
    for breakdown in bench.breakdown(gpu, true)? {
        let host = breakdown.peak_host_bytes as f64 / 1e6;
        let buffers = breakdown.peak_gpu_bytes as f64 / 1e6;
        let milliseconds = breakdown.seconds.map(|seconds| 1e3 * seconds);
        println!(
            "{:<22} {milliseconds:.3?}, {host:.1} MB on the host, {buffers:.1} MB on the GPU",
            breakdown.title()
        );
    }
    Ok(())
}

/// Draws the chart that the README shows.
fn chart(gpu: &GpuDecoder, bench: &ImageBench) -> Result<()> {
    let mut measurements = Vec::new();
    for mode in [Mode::Dense, Mode::Paeth, Mode::Learned] {
        let files = bench.encode_all(&EncodeOptions::default().mode(mode))?;
        measurements.extend([
            bench.gpu_resident(gpu, &files)?,
            bench.cpu_decode(&Decoder::new(Backend::Cpu)?, &files)?,
        ]);
        let calls = bench.gpu_transfers(gpu, &files)?.into_iter();
        measurements.extend(calls.filter(|call| call.operation == "upload+decode"));
    }
    measurements.extend(
        bench.peer_decode(Peer::Png)?.map(|png| Measurement { codec: "PNG".into(), ..png }),
    );
    for library in [JPEG_XL, WEBP, HTJ2K, HTJ2K_ON_GPU] {
        measurements.extend(library.measure("photos", bench.images)?.pop());
    }
    let title =
        format!("Decoding photographs on {gpu} and {} CPU cores", rayon::current_num_threads());
    std::fs::write("chart.svg", size_against_speed(&title, &measurements, "decode"))?;
    print("chart", measurements);
    Ok(())
}

fn main() -> Result<()> {
    env_logger::init();
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let is_named = |section: &str| wanted.iter().any(|name| name == section);
    let wants = |section: &str| wanted.is_empty() || is_named(section);

    let mut photos = corpus_folder("photos")?;
    if photos.is_empty() {
        println!("L3_CORPUS is not set: a generated image stands in for the photographs");
        photos.push(BenchImage { image: scene::generate(2048, 1280), png: None });
    }
    let gpu = gpu::open()?;
    gpu.iter().for_each(|gpu| println!("GPU: {gpu}"));
    println!("CPU: {:?}", l3_codec::testing::cpu_levels()[0]);

    println!("{:<20} {}", "input", Measurement::HEADING);
    let bench = ImageBench { images: &photos, batch: PHOTO_BATCH };
    if let Some(gpu) = &gpu
        && wants("kernels")
    {
        kernels(gpu, &photos)?;
        print("photos", bench.peer_decode(Peer::Png)?);
    }
    if let Some(gpu) = &gpu
        && wants("patches")
    {
        patches(gpu, &photos)?;
    }
    if let Some(gpu) = &gpu
        && wants("outputs")
    {
        outputs(gpu, &bench)?;
    }
    if gpu.is_some() && wants("stream") {
        stream(&photos)?;
    }
    if let Some(gpu) = &gpu
        && wants("crops")
    {
        crops(gpu, &photos[0].image)?;
    }
    if let Some(gpu) = &gpu
        && wants("transfers")
    {
        for mode in QUICK_MODES {
            let options = EncodeOptions::default().mode(mode);
            print("photos", bench.gpu_transfers(gpu, &bench.encode_all(&options)?)?);
            print("photos", [bench.gpu_into_host_memory(&options)?]);
        }
    }
    if let Some(gpu) = &gpu
        && wants("encoding")
    {
        for options in QUICK_MODES.map(|mode| EncodeOptions::default().mode(mode)) {
            print("photos in buffers", bench.gpu_encode(gpu, &options, false)?);
            print("photos in textures", bench.gpu_encode(gpu, &options, true)?);
        }
        let screens = corpus_folder("screen")?;
        if !screens.is_empty() {
            let bench = ImageBench { images: &screens, batch: PHOTO_BATCH };
            print("screen in buffers", bench.gpu_encode(gpu, &Default::default(), false)?);
        }
        capture::run(gpu, &photos[0].image)?;
    }
    if wants("cpu") {
        let one_core = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
        print("photos", one_core.install(|| bench.run(None, Some(Backend::Cpu)))?);
        print("photos", bench.run(None, Some(Backend::Cpu))?);
    }
    if wants("avx2") {
        avx2(&bench)?;
    }
    if wants("rasters") {
        rasters::run(gpu.as_ref(), corpus_files("rasters")?)?;
    }
    if wants("tiles") {
        tiles::run(gpu.as_ref(), &photos[0].image)?;
    }
    if wants("paper") {
        paper::run(gpu.as_ref(), &photos)?;
    }
    if wants("stages") {
        stages(gpu.as_ref(), &bench)?;
    }
    if let Some(gpu) = &gpu
        && wants("chart")
    {
        chart(gpu, &bench)?;
    }
    if wants("sizes") {
        sizes()?;
    }
    if let Some(gpu) = &gpu
        && wants("learned-gpu")
    {
        learned::on_gpu(gpu, &photos)?;
    }
    if wants("learned-reuse") {
        learned::reused(gpu.as_ref(), &photos[0])?;
    }
    if wants("learned-cpu") {
        print("photos", learned::on_cpu(&photos)?);
    }
    // These two take about half an hour on two cores.
    if is_named("learned-sizes") {
        learned::sizes(
            &[5, 9],
            &["photos", "kodak", "kitti", "gray", "depth", "masks", "screen"],
            true,
        )?;
    }
    if is_named("learned-efforts") {
        learned::sizes(&[1, 2, 3, 4, 5, 6, 7, 8], &["photos"], false)?;
    }
    Ok(())
}
