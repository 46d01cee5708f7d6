//! The figures in docs/benchmarks.md: `L3_CORPUS=folder cargo bench [-- SECTION...]`.
//!
//! The sections are `kernels`, `patches`, `transfers`, `cpu`, `kinds` and `sizes`; all run by
//! default. GPU figures need a hardware adapter, or `L3_REQUIRE_GPU=1` to take a software one.

#[path = "../examples/support/scene.rs"]
mod scene;

use anyhow::{Context, Result};
use l3_codec::bench::{Bench, Figure, MODES, Peer, Sample};
use l3_codec::gpu::GpuDecoder;
use l3_codec::{Backend, EncodeOptions, Image, Mode, PixelType};
use std::path::PathBuf;

const PHOTO_BATCH: usize = 64;

fn corpus_folder(name: &str) -> Result<Vec<Sample>> {
    let Some(corpus) = std::env::var_os("L3_CORPUS") else { return Ok(Vec::new()) };
    let folder = PathBuf::from(corpus).join(name);
    let entries = std::fs::read_dir(&folder).with_context(|| folder.display().to_string())?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    paths.into_iter().map(|path| Ok(Sample::from_file(std::fs::read(path)?)?)).collect()
}

/// RGB8 photographs as another pixel type. An added alpha is the green channel again, and an added
/// low byte is the neighbouring channel's sample, so that neither is free to decode.
fn retyped(photos: &[Sample], target: PixelType) -> Result<Vec<Sample>> {
    let channels: &[usize] =
        [&[1][..], &[1, 0], &[0, 1, 2], &[0, 1, 2, 1]][target.channels() as usize - 1];
    let retype = |Sample { image, .. }: &Sample| {
        let mut pixels = Vec::new();
        for rgb in image.pixels().chunks(3) {
            for &channel in channels {
                pixels.extend((target.depth() == 16).then_some(rgb[(channel + 1) % 3]));
                pixels.push(rgb[channel]);
            }
        }
        Ok(Sample { image: Image::new(image.width(), image.height(), target, pixels)?, png: None })
    };
    photos.iter().map(retype).collect()
}

fn raw_bytes(samples: &[Sample]) -> usize {
    samples.iter().map(|sample| sample.image.pixels().len()).sum()
}

fn kernels(gpu: &GpuDecoder, photos: &[Sample]) -> Result<()> {
    let batch_bytes = raw_bytes(photos) * PHOTO_BATCH / photos.len();
    let measure = |name: &str, samples: &[Sample], batch: Option<usize>| -> Result<()> {
        if samples.is_empty() {
            println!("{name:<20} skipped: L3_CORPUS is not set");
            return Ok(());
        }
        let batch = batch.unwrap_or(batch_bytes * samples.len() / raw_bytes(samples));
        for mode in MODES {
            let figure =
                Bench { samples, batch }.gpu_resident(gpu, &EncodeOptions::default().mode(mode))?;
            println!("{name:<20} {figure}");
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

fn patches(gpu: &GpuDecoder, samples: &[Sample]) -> Result<()> {
    for side in [32, 64, 128] {
        let options = EncodeOptions::default().mode(Mode::Paeth).patch_size(side);
        for batch in [PHOTO_BATCH, 1] {
            let name = format!("patch {side}");
            println!("{name:<20} {}", Bench { samples, batch }.gpu_resident(gpu, &options)?);
        }
    }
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
        let samples = corpus_folder(folder)?;
        if samples.is_empty() {
            println!("{folder:<7} skipped: L3_CORPUS is not set");
            continue;
        }
        let raw = raw_bytes(&samples) as f64;
        let png: usize = samples.iter().flat_map(|sample| &sample.png).map(Vec::len).sum();
        print!("{folder:<7} png {:.4}", png as f64 / raw);
        for (name, options) in &settings {
            let mut coded = 0;
            for Sample { image, .. } in &samples {
                let file = l3_codec::encode(image, options)?;
                anyhow::ensure!(l3_codec::decode(&file)? == *image, "an image came out wrong");
                coded += file.len();
            }
            print!("  {name} {:.4}", coded as f64 / raw);
        }
        println!();
    }
    Ok(())
}

fn print(input: &str, figures: impl IntoIterator<Item = Figure>) {
    figures.into_iter().for_each(|figure| println!("{input:<20} {figure}"));
}

/// The CPU on the other kinds of image.
fn kinds() -> Result<()> {
    for folder in ["kitti", "gray", "depth", "masks", "screen"] {
        let samples = &corpus_folder(folder)?;
        if samples.is_empty() {
            println!("{folder:<20} skipped: L3_CORPUS is not set");
            continue;
        }
        let bench = Bench { samples, batch: 1 };
        for mode in MODES {
            print(folder, bench.cpu(Backend::Cpu, &EncodeOptions::default().mode(mode))?);
        }
        print(folder, bench.peer_decode(Peer::Png)?);
    }
    Ok(())
}

fn main() -> Result<()> {
    env_logger::init();
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let wants = |section: &str| wanted.is_empty() || wanted.iter().any(|name| name == section);

    let mut photos = corpus_folder("photos")?;
    if photos.is_empty() {
        println!("L3_CORPUS is not set: a generated image stands in for the photographs");
        photos.push(Sample { image: scene::generate(2048, 1280), png: None });
    }
    let requires_gpu = std::env::var("L3_REQUIRE_GPU").is_ok_and(|value| value == "1");
    let gpu = if requires_gpu { Ok(GpuDecoder::new()?) } else { GpuDecoder::on_hardware() };
    match &gpu {
        Ok(gpu) => println!("GPU: {gpu}"),
        Err(cause) => println!("GPU figures skipped: {cause}"),
    }
    let gpu = gpu.ok();
    println!("CPU: {:?}", l3_codec::testing::cpu_levels()[0]);

    println!("{:<20} {}", "input", Figure::HEADING);
    let bench = Bench { samples: &photos, batch: PHOTO_BATCH };
    if let Some(gpu) = gpu.as_ref().filter(|_| wants("kernels")) {
        kernels(gpu, &photos)?;
        print("photos", bench.peer_decode(Peer::Png)?);
    }
    if let Some(gpu) = gpu.as_ref().filter(|_| wants("patches")) {
        patches(gpu, &photos)?;
    }
    if let Some(gpu) = gpu.as_ref().filter(|_| wants("transfers")) {
        for mode in MODES {
            print("photos", bench.gpu_transfers(gpu, &EncodeOptions::default().mode(mode))?);
        }
        print("photos in buffers", bench.gpu_encode(gpu, false)?);
        print("photos in textures", bench.gpu_encode(gpu, true)?);
    }
    if wants("cpu") {
        let one_core = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
        print("photos", one_core.install(|| bench.run(None, Some(Backend::Cpu)))?);
        print("photos", bench.run(None, Some(Backend::Cpu))?);
    }
    if wants("kinds") {
        rayon::ThreadPoolBuilder::new().num_threads(1).build()?.install(kinds)?;
    }
    if wants("sizes") {
        sizes()?;
    }
    Ok(())
}
