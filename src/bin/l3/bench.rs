//! `bench`.

use crate::args::{self, BackendName};
use crate::files::{self, Input, Wanted};
use crate::{complain, printable, say};
use anyhow::{Context, Result, ensure};
use indicatif::DecimalBytes;
use l3_codec::archive::CompressOptions;
use l3_codec::bench::{ArrayBench, Bench, Breakdown, Figure, Peer, STAGES, Sample, page};
use l3_codec::convert::Format;
use l3_codec::gpu::GpuDecoder;
use l3_codec::{Backend, Limits};
use serde_json::{Value, json};
use std::path::Path;
use std::process::ExitCode;

#[derive(Default)]
struct Inputs {
    samples: Vec<Sample>,
    /// Of the samples.
    names: Vec<String>,
    tensors: ArrayBench,
}

impl Inputs {
    fn add(&mut self, path: &Path, args: &args::Bench, limits: &Limits) -> Result<()> {
        if args.dtype.is_some() || files::is_tensors(path) {
            let options =
                args.dtype.into_iter().fold(CompressOptions::default(), CompressOptions::dtype);
            return self.tensors.add_file(path, &options, *limits);
        }
        let file = files::read(path)?;
        let is_image = l3_codec::is_l3(&file) || Format::from_content(&file).is_ok();
        ensure!(
            is_image,
            "not an image or a file of tensors; give --dtype to measure it as raw elements"
        );
        self.samples.push(Sample::from_file(file, limits)?);
        self.names.push(path.display().to_string());
        Ok(())
    }
}

/// The GPU and the CPU backend to measure, and those in words.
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

pub fn run(args: &args::Bench, limits: Limits) -> Result<ExitCode> {
    let has_breakdown = args.breakdown || args.report.is_some();
    if args.breakdown && args.backend == BackendName::Reference {
        args::wrong_usage("--breakdown is for the backends auto, gpu and cpu");
    }
    let found = files::find(&args.inputs, Wanted::Measurable).inputs;
    let outputs = l3_codec::files::Outputs::new(args.force);
    if let Some(report) = &args.report {
        found.iter().flatten().for_each(|input| outputs.protect(&input.path));
        outputs.check(report)?;
    }
    let (mut status, mut inputs) = (ExitCode::SUCCESS, Inputs::default());
    for input in found {
        let add = |Input { path, .. }| {
            inputs.add(&path, args, &limits).with_context(|| path.display().to_string())
        };
        if let Err(error) = input.and_then(add) {
            complain(&format!("{error:#}"));
            status = ExitCode::FAILURE;
        }
    }
    let Inputs { samples, names, tensors } = inputs;
    if samples.is_empty() && tensors.arrays.is_empty() {
        return Ok(status);
    }
    if args.breakdown && !tensors.arrays.is_empty() {
        complain("note: --breakdown covers images, and not tensors");
    }

    let (gpu, cpu, place) = backends(args.backend)?;
    if !args.json {
        say(format_args!("measuring on {place}"))?;
    }
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(args.threads.map_or(0, usize::from)).build()?;
    let bench = Bench { samples: &samples, batch: args.batch.get() };
    let (mut figures, mut breakdowns) = (Vec::new(), Vec::new());
    if !samples.is_empty() {
        figures.extend(pool.install(|| bench.run(gpu.as_ref(), cpu))?);
    }
    if !samples.is_empty() && has_breakdown {
        breakdowns = pool.install(|| bench.breakdown(gpu.as_ref(), cpu == Some(Backend::Cpu)))?;
    }
    if !tensors.arrays.is_empty() {
        figures.extend(pool.install(|| tensors.run(gpu.as_ref(), cpu))?);
    }

    let mut lines: Vec<_> =
        [Figure::HEADING.into()].into_iter().chain(figures.iter().map(Figure::to_string)).collect();
    lines.extend(
        Peer::ALL
            .into_iter()
            .filter(|_| !samples.is_empty())
            .filter_map(|peer| peer_note(peer, &samples)),
    );
    lines.extend(breakdowns.iter().flat_map(|breakdown| breakdown_lines(breakdown, &names)));
    if args.json {
        let stages = breakdowns
            .iter()
            .map(|breakdown| breakdown_json(breakdown, &names, pool.current_num_threads()));
        say(format_args!(
            "{:#}",
            Value::from_iter(
                figures.iter().map(|figure| figure_json(figure, &place)).chain(stages)
            )
        ))?;
    } else {
        lines.iter().try_for_each(say)?;
    }
    if let Some(path) = &args.report {
        let inputs =
            Vec::from_iter(args.inputs.iter().map(|input| printable(&input.display().to_string())));
        let subject = format!(
            "{}, on {place} with {} threads.",
            inputs.join(", "),
            pool.current_num_threads()
        );
        let page = page(&subject, &figures, &breakdowns, &lines.join("\n"));
        files::write(&outputs, None, path, page.as_bytes())?;
        outputs.finish()?;
    }
    Ok(status)
}

fn peer_note(peer: Peer, samples: &[Sample]) -> Option<String> {
    if !samples.iter().all(|sample| peer.holds(&sample.image)) {
        return Some(format!(
            "{} is left out: it is measured only on RGB8 and RGBA8 within its size limits",
            peer.name()
        ));
    }
    let note = "webp is the `image` crate's encoder; libwebp is slower, and makes smaller files";
    (peer == Peer::WebP).then(|| note.into())
}

fn figure_json(figure: &Figure, place: &str) -> Value {
    json!({
        "codec": figure.codec,
        "operation": figure.operation,
        "backend": figure.backend.to_string(),
        "adapter": (figure.backend == Backend::Gpu).then_some(place),
        "threads": figure.threads,
        "batch": figure.batch,
        "size": figure.size,
        "gb_per_s": figure.gb_per_s(),
        "seconds": figure.seconds,
        "clock": figure.clock,
    })
}

fn breakdown_json(breakdown: &Breakdown, names: &[String], threads: usize) -> Value {
    let Breakdown {
        bytes_moved: [read, up, down],
        peak_bytes: [heap, gpu],
        gb_per_s: [least, median, most],
        ..
    } = *breakdown;
    let stage = |(name, seconds): (&str, f64)| {
        (name.to_owned(), json!({ "seconds": seconds, "share": seconds / breakdown.total() }))
    };
    json!({
        "codec": breakdown.codec.to_string(),
        "operation": format!("read+{}", breakdown.operation),
        "backend": breakdown.backend.to_string(),
        "threads": threads,
        "size": breakdown.size,
        "gb_per_s": median,
        "stages": serde_json::Map::from_iter(STAGES.into_iter().zip(breakdown.seconds).map(stage)),
        "bytes": { "read": read, "uploaded": up, "read_back": down },
        "peak_bytes": { "heap": heap, "gpu": gpu },
        "spread": { "least_gb_per_s": least, "most_gb_per_s": most, "slowest": names[breakdown.slowest] },
    })
}

fn breakdown_lines(breakdown: &Breakdown, names: &[String]) -> Vec<String> {
    let [read, up, down] = breakdown.bytes_moved.map(DecimalBytes);
    let ([heap, gpu], [least, median, most]) =
        (breakdown.peak_bytes.map(DecimalBytes), breakdown.gb_per_s);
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
        format!("  peak      {heap} of heap, {gpu} of GPU buffers"),
        format!(
            "  spread    {least:.2} to {most:.2} GB/s, median {median:.2}; slowest {}",
            printable(&names[breakdown.slowest])
        ),
    ]);
    lines
}
