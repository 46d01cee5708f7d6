//! Measures rasters that are not plain images: their sizes beside TIFF's, and the speed of decoding them.

use crate::bench::gpu_clock::{WARM_UP, time_decode};
use crate::bench::images::QUICK_MODES;
use crate::bench::measurement::median_seconds;
use anyhow::{Result, ensure};
use l3_codec::convert::{self, Format};
use l3_codec::gpu::GpuDecoder;
use l3_codec::instrument::{self, PreparedDecode};
use l3_codec::{EncodeOptions, Limits, Raster, RasterSpec, decode_raster, encode_raster};
use rayon::prelude::*;
use std::io::Cursor;

/// A batch on the GPU has at least this many bytes of samples.
const BATCH_BYTES: usize = 500_000_000;

/// Reads the full size of a file, without its metadata.
fn samples_of(file: &[u8]) -> Result<Raster> {
    let raster = convert::open(Cursor::new(file), &Limits::default())?.into_raster()?;
    let RasterSpec { width, height, bands, pages, element, .. } = *raster.spec();
    let mut spec = RasterSpec::new(width, height, bands, element);
    spec.pages = pages;
    let samples = raster.samples()[..spec.decoded_bytes() as usize].to_vec();
    Ok(Raster::new(spec, samples)?)
}

/// Gives the speed in GB/s of decoding a copy of a raster on each thread.
fn on_threads(raster: &Raster, decode: impl Fn() -> Result<Raster> + Sync) -> Result<f64> {
    ensure!(decode()?.samples() == raster.samples(), "a raster came out wrong");
    let threads = rayon::current_num_threads();
    let seconds =
        median_seconds(|| (0..threads).into_par_iter().try_for_each(|_| decode().map(drop)))?;
    Ok((threads * raster.samples().len()) as f64 / seconds / 1e9)
}

/// Gives the speed in GB/s of the kernels, on a batch of copies that are each uploaded to a place of their own.
fn on_gpu(gpu: &GpuDecoder, raster: &Raster, file: &[u8]) -> Result<f64> {
    let samples = raster.samples();
    let copies = vec![file.to_vec(); BATCH_BYTES.div_ceil(samples.len())];
    let files: Vec<_> = copies.iter().map(Vec::as_slice).collect();
    let (decode, images) = PreparedDecode::to_buffers(gpu, &files)?;
    let seconds = time_decode(gpu, WARM_UP, decode)?;
    for image in images {
        let image = image?;
        let bytes = image.offset()..image.offset() + samples.len().next_multiple_of(4) as u64;
        let decoded = instrument::download(gpu, image.buffer(), bytes)?;
        ensure!(decoded.starts_with(samples), "a raster came out wrong on the GPU");
    }
    Ok((files.len() * samples.len()) as f64 / seconds / 1e9)
}

pub fn run(gpu: Option<&GpuDecoder>, files: Vec<(String, Vec<u8>)>) -> Result<()> {
    if files.is_empty() {
        println!("rasters skipped: L3_CORPUS is not set");
    }
    for (name, original) in files {
        let raster = samples_of(&original)?;
        let raw = raster.samples().len() as f64;
        println!("{name}: {}", raster.spec());
        let mut tiff = Cursor::new(Vec::new());
        convert::write_rows(&mut raster.rows(), Format::Tiff, &mut tiff)?;
        let tiff = tiff.into_inner();
        let speed = on_threads(&raster, || samples_of(&tiff))?;
        println!("  {:<6} size {:.3}, CPU {speed:.2} GB/s", "tiff", tiff.len() as f64 / raw);
        for mode in QUICK_MODES {
            let file = encode_raster(&mut raster.rows(), &EncodeOptions::default().mode(mode))?;
            let speed = on_threads(&raster, || Ok(decode_raster(&file)?))?;
            print!("  {mode:<6} size {:.3}, CPU {speed:.2} GB/s", file.len() as f64 / raw);
            if let Some(gpu) = gpu {
                print!(", GPU {:.0} GB/s", on_gpu(gpu, &raster, &file)?);
            }
            println!();
        }
    }
    Ok(())
}
