//! `bench`.

use crate::args::{self, BackendName};
use crate::files::{self, Input, Wanted};
use crate::{complain, say};
use anyhow::{Context, Result, ensure};
use l3_codec::Backend;
use l3_codec::archive::CompressOptions;
use l3_codec::bench::{ArrayBench, Bench, Figure, Peer, Sample};
use l3_codec::convert::Format;
use l3_codec::gpu::GpuDecoder;
use serde_json::json;
use std::path::Path;
use std::process::ExitCode;

pub fn run(args: &args::Bench) -> Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    let (mut samples, mut tensors) = (Vec::new(), ArrayBench::default());
    let options = args.dtype.into_iter().fold(CompressOptions::default(), CompressOptions::dtype);
    let mut load = |path: &Path| -> Result<()> {
        if args.dtype.is_some() || files::is_tensors(path) {
            return tensors.add_file(path, &options);
        }
        let file = files::read(path)?;
        let is_image = l3_codec::is_l3(&file) || Format::from_content(&file).is_ok();
        ensure!(
            is_image,
            "not an image or a file of tensors; give --dtype to measure it as raw elements"
        );
        samples.push(Sample::from_file(file)?);
        Ok(())
    };
    for input in files::find(&args.inputs, Wanted::Measurable).inputs {
        let named = |Input { path, .. }| load(&path).with_context(|| path.display().to_string());
        if let Err(error) = input.and_then(named) {
            complain(&format!("{error:#}"));
            status = ExitCode::FAILURE;
        }
    }
    if samples.is_empty() && tensors.arrays.is_empty() {
        return Ok(status);
    }

    let (gpu, mut place) = match args.backend {
        BackendName::Gpu => (Some(GpuDecoder::new()?), String::new()),
        BackendName::Auto => match GpuDecoder::on_hardware() {
            Ok(gpu) => (Some(gpu), String::new()),
            Err(cause) => (None, format!("the CPU ({cause})")),
        },
        BackendName::Cpu | BackendName::Reference => (None, "the CPU".into()),
    };
    place.extend(gpu.as_ref().map(GpuDecoder::to_string));
    let cpu = match args.backend {
        BackendName::Gpu => None,
        BackendName::Reference => Some(Backend::Reference),
        BackendName::Auto | BackendName::Cpu => Some(Backend::Cpu),
    };
    if !args.json {
        say(format_args!("measuring on {place}"))?;
    }
    let threads = args.threads.map_or(0, usize::from);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
    let bench = Bench { samples: &samples, batch: args.batch.get() };
    let mut figures = Vec::new();
    if !samples.is_empty() {
        figures.extend(pool.install(|| bench.run(gpu.as_ref(), cpu))?);
    }
    if !tensors.arrays.is_empty() {
        figures.extend(pool.install(|| tensors.run(gpu.as_ref(), cpu))?);
    }

    if args.json {
        let to_json = |figure: &Figure| {
            json!({
                "codec": figure.codec,
                "operation": figure.operation,
                "backend": figure.backend.to_string(),
                "adapter": (figure.backend == Backend::Gpu).then_some(&place),
                "threads": figure.threads,
                "batch": figure.batch,
                "size": figure.size,
                "gb_per_s": figure.gb_per_s(),
                "seconds": figure.seconds,
                "clock": figure.clock,
            })
        };
        say(format_args!("{:#}", figures.iter().map(to_json).collect::<serde_json::Value>()))?;
    } else {
        say(Figure::HEADING)?;
        figures.iter().try_for_each(say)?;
        for peer in Peer::ALL.into_iter().filter(|_| !samples.is_empty()) {
            if !samples.iter().all(|sample| peer.holds(&sample.image)) {
                say(format_args!(
                    "{} is left out: it is measured only on RGB8 and RGBA8 within its size limits",
                    peer.name()
                ))?;
            } else if peer == Peer::WebP {
                say(
                    "webp is the `image` crate's encoder; libwebp is slower, and makes smaller files",
                )?;
            }
        }
    }
    Ok(status)
}
