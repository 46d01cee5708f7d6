//! `bench`.

use crate::cli::args::{self, BackendName};
use crate::cli::bench::arrays::ArrayBench;
use crate::cli::bench::breakdown::{Breakdown, STAGES};
use crate::cli::bench::charts::page;
use crate::cli::bench::images::{BenchImage, ImageBench};
use crate::cli::bench::learned::MOST_FITTED;
use crate::cli::bench::measurement::Measurement;
use crate::cli::bench::peers::Peer;
use crate::cli::console::{printable, report_error, say, warn};
use crate::cli::inputs::{self, InputFile, Search};
use crate::cli::outputs;
use anyhow::{Context, Result, ensure};
use indicatif::DecimalBytes;
use l3_codec::convert::Format;
use l3_codec::gpu::GpuDecoder;
use l3_codec::{Backend, Limits};
use serde_json::{Value, json};
use std::path::Path;
use std::process::ExitCode;

#[derive(Default)]
struct Workload {
    images: Vec<BenchImage>,
    /// These are the images' paths, in the same order.
    names: Vec<String>,
    tensors: ArrayBench,
}

impl Workload {
    fn add(&mut self, path: &Path, args: &args::BenchArgs, limits: &Limits) -> Result<()> {
        if args.dtype.is_some() || inputs::is_tensors(path) {
            return self.tensors.add_file(path, &args::compress_options(args.dtype), *limits);
        }
        let file = inputs::read(path)?;
        let is_image = l3_codec::is_l3(&file) || Format::from_content(&file).is_ok();
        ensure!(
            is_image,
            "not an image, a .npy file or a .safetensors file; give --dtype to measure it as raw elements"
        );
        self.images.push(BenchImage::from_file(file, limits)?);
        self.names.push(path.display().to_string());
        Ok(())
    }
}

/// Returns the GPU to measure, the CPU backend to measure, and words that say where that is.
fn backends(name: BackendName) -> Result<(Option<GpuDecoder>, Option<Backend>, String)> {
    Ok(match name {
        BackendName::Gpu => {
            let gpu = GpuDecoder::new()?;
            let place = gpu.to_string();
            (Some(gpu), None, place)
        }
        BackendName::Auto => {
            let gpu = GpuDecoder::on_hardware();
            let place = gpu
                .as_ref()
                .map_or_else(|cause| format!("the CPU ({cause})"), GpuDecoder::to_string);
            (gpu.ok(), Some(Backend::Cpu), place)
        }
        BackendName::Cpu | BackendName::Reference => (None, Some(name.into()), "the CPU".into()),
    })
}

pub fn run(args: &args::BenchArgs, limits: Limits) -> Result<ExitCode> {
    let has_breakdown = args.breakdown || args.report.is_some();
    if args.breakdown && args.backend == BackendName::Reference {
        args::wrong_usage("--breakdown is for the backends auto, gpu and cpu");
    }
    let found = inputs::find(&args.inputs, Search::Measurable).files;
    let outputs = l3_codec::files::Outputs::new(args.force);
    if let Some(report) = &args.report {
        for input in found.iter().flatten() {
            outputs.protect(&input.path);
        }
        outputs.check(report)?;
    }
    let mut status = ExitCode::SUCCESS;
    let mut workload = Workload::default();
    for input in found {
        let add = |InputFile { path, .. }| {
            workload.add(&path, args, &limits).with_context(|| path.display().to_string())
        };
        if let Err(error) = input.and_then(add) {
            report_error(&error);
            status = ExitCode::FAILURE;
        }
    }
    let Workload { images, names, tensors } = workload;
    if images.is_empty() && tensors.arrays.is_empty() {
        return Ok(status);
    }
    if args.breakdown && !tensors.arrays.is_empty() {
        warn("note: --breakdown covers images, and not tensors");
    }

    if images.len() > MOST_FITTED {
        warn(&format!("note: learned mode is measured on only the first {MOST_FITTED} images"));
    }

    let (gpu, cpu, place) = backends(args.backend)?;
    if !args.json {
        say(format_args!("measuring on {place}"))?;
    }
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(args.threads.map_or(0, usize::from)).build()?;
    let bench = ImageBench { images: &images, batch: args.batch.get() };
    let (mut measurements, mut breakdowns) = (Vec::new(), Vec::new());
    if !images.is_empty() {
        measurements.extend(pool.install(|| bench.run(gpu.as_ref(), cpu))?);
    }
    if !images.is_empty() && has_breakdown {
        breakdowns = pool.install(|| bench.breakdown(gpu.as_ref(), cpu == Some(Backend::Cpu)))?;
    }
    if !tensors.arrays.is_empty() {
        measurements.extend(pool.install(|| tensors.run(gpu.as_ref(), cpu))?);
    }

    let threads = pool.current_num_threads();
    let mut lines = vec![Measurement::HEADING.to_string()];
    lines.extend(measurements.iter().map(Measurement::to_string));
    if !images.is_empty() {
        lines.extend(Peer::ALL.into_iter().filter_map(|peer| peer_note(peer, &images)));
    }
    lines.extend(breakdowns.iter().flat_map(|breakdown| breakdown_lines(breakdown, &names)));
    let tables = lines.join("\n");
    if args.json {
        let rows = measurements.iter().map(|measurement| measurement_json(measurement, &place));
        let stages = breakdowns.iter().map(|breakdown| breakdown_json(breakdown, &names, threads));
        say(format_args!("{:#}", Value::from_iter(rows.chain(stages))))?;
    } else {
        say(&tables)?;
    }
    if let Some(path) = &args.report {
        let inputs =
            Vec::from_iter(args.inputs.iter().map(|input| printable(&input.display().to_string())));
        let subject = format!("{}, on {place} with {threads} threads.", inputs.join(", "));
        let page = page(&subject, &measurements, &breakdowns, &tables);
        outputs::write(&outputs, path, page.as_bytes())?;
        outputs.finish()?;
    }
    Ok(status)
}

fn peer_note(peer: Peer, images: &[BenchImage]) -> Option<String> {
    if !images.iter().all(|input| peer.holds(&input.image)) {
        return Some(format!(
            "{} is left out: it is measured only on RGB8 and RGBA8 within its size limits",
            peer.name()
        ));
    }
    let note = "webp is the `image` crate's encoder; libwebp is slower, and makes smaller files";
    (peer == Peer::WebP).then(|| note.into())
}

fn measurement_json(measurement: &Measurement, place: &str) -> Value {
    json!({
        "codec": measurement.codec,
        "operation": measurement.operation,
        "backend": measurement.backend.to_string(),
        "adapter": (measurement.backend == Backend::Gpu).then_some(place),
        "threads": measurement.threads,
        "batch": measurement.batch,
        "size": measurement.size,
        "gb_per_s": measurement.gb_per_s(),
        "seconds": measurement.seconds,
        "clock": measurement.clock,
    })
}

fn breakdown_json(breakdown: &Breakdown, names: &[String], threads: usize) -> Value {
    let [read, up, down] = breakdown.bytes_moved;
    let [least, median, most] = breakdown.gb_per_s;
    let stage = |(name, seconds): (&str, f64)| {
        (name.to_owned(), json!({ "seconds": seconds, "share": seconds / breakdown.total() }))
    };
    json!({
        "codec": breakdown.mode.to_string(),
        "operation": format!("read+{}", breakdown.operation),
        "backend": breakdown.backend.to_string(),
        "threads": threads,
        "size": breakdown.size,
        "gb_per_s": median,
        "stages": serde_json::Map::from_iter(STAGES.into_iter().zip(breakdown.seconds).map(stage)),
        "bytes": { "read": read, "uploaded": up, "read_back": down },
        "peak_bytes": { "heap": breakdown.peak_host_bytes, "gpu": breakdown.peak_gpu_bytes },
        "spread": { "least_gb_per_s": least, "most_gb_per_s": most, "slowest": names[breakdown.slowest] },
    })
}

fn breakdown_lines(breakdown: &Breakdown, names: &[String]) -> Vec<String> {
    let [read, up, down] = breakdown.bytes_moved.map(DecimalBytes);
    let [least, median, most] = breakdown.gb_per_s;
    let gpu = DecimalBytes(breakdown.peak_gpu_bytes);
    let host =
        format!("{} of input and output on the host", DecimalBytes(breakdown.peak_host_bytes));
    let mut lines = vec![
        String::new(),
        format!("{}: {:.3} ms for an image", breakdown.title(), 1e3 * breakdown.total()),
    ];
    for (name, seconds) in
        STAGES.into_iter().zip(breakdown.seconds).filter(|&(_, seconds)| seconds > 0.0)
    {
        lines.push(format!(
            "  {name:<9}{:>10.3} ms{:>6.1}%",
            1e3 * seconds,
            100.0 * seconds / breakdown.total()
        ));
    }
    lines.extend([
        format!("  moved     {read} read, {up} to the GPU, {down} back"),
        format!("  peak      {host}, {gpu} of GPU buffers"),
        format!(
            "  spread    {least:.2} to {most:.2} GB/s, median {median:.2}; slowest {}",
            printable(&names[breakdown.slowest])
        ),
    ]);
    lines
}
