//! Encodes an image, decodes it on the best backend, checks it, and compares it with PNG.
//!
//! `cargo run --release --example decode [IMAGE]`

#[path = "support/scene.rs"]
mod scene;

use l3_codec::convert::{self, Format};
use l3_codec::gpu::GpuDecoder;
use l3_codec::{Backend, Decoder, EncodeOptions, Limits};
use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

fn main() -> ExitCode {
    env_logger::init_from_env(env_logger::Env::default().default_filter_or("off"));
    let path = std::env::args_os().nth(1).map(std::path::PathBuf::from);
    if let Err(error) = run(path.as_deref()) {
        eprintln!("{}: {error}", path.unwrap_or("the generated image".into()).display());
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(path: Option<&std::path::Path>) -> Result<(), Box<dyn Error>> {
    let image = match path {
        Some(path) => convert::read(&std::fs::read(path)?, &Limits::default())?,
        None => scene::generate(2048, 1280),
    };
    let l3 = l3_codec::encode(&image, &EncodeOptions::default())?;
    let png = convert::write(&image, Format::Png)?.bytes;

    let decoder = Decoder::new(Backend::Auto)?;
    if decoder.decode(&l3)? != image {
        return Err("the decoded image differs from the original".into());
    }
    println!(
        "{}x{} {}, decoded exactly on {decoder}",
        image.width(),
        image.height(),
        image.pixel_type()
    );

    let raw = image.pixels().len() as f64;
    let report = |name: &str, file: &[u8], seconds: f64| {
        let (bytes, size, speed) = (file.len(), file.len() as f64 / raw, raw / seconds / 1e9);
        println!(
            "{name:<18} {bytes:>10} bytes  {size:.3} of raw  {:>8.2} ms  {speed:>6.2} GB/s",
            1e3 * seconds
        );
    };
    report("PNG", &png, median_seconds(|| convert::read(&png, &Limits::default()))?);
    report("L3 to host memory", &l3, median_seconds(|| decoder.decode(&l3))?);
    match GpuDecoder::on_hardware() {
        Ok(gpu) => {
            if gpu.decode_batch(&[&l3]).remove(0)? != image {
                return Err("the image that the GPU decoded differs from the original".into());
            }
            let seconds = median_seconds(|| gpu.decode_to_buffers(&[&l3]).remove(0))?;
            report("L3 to a GPU buffer", &l3, seconds);
            println!("Decoded exactly on {gpu} too");
        }
        Err(cause) => println!("Not decoded to a GPU buffer: {cause}"),
    }
    Ok(())
}

fn median_seconds<T>(work: impl Fn() -> l3_codec::Result<T>) -> l3_codec::Result<f64> {
    let mut times = Vec::new();
    for _ in 0..9 {
        let start = Instant::now();
        work()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64())
}
