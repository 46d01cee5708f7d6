//! `pack`, `unpack`, `index`, and `verify` for shards.

use crate::cli::args;
use crate::cli::console::{byte_progress, counted, printable, report_error, say, warn};
use anyhow::{Context, Result};
use indicatif::DecimalBytes;
use l3_codec::Limits;
use l3_codec::dataset::{self, Dataset, Event, Fields, PackOptions, Report, UnpackOptions};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::ExitCode;

const UNPAIRED: &str =
    "unpaired, so in no sample: it lacks a partner or a class, or another file has its key";

/// Runs a job with a progress bar, and prints its notes and failures on stderr.
fn with_progress(
    job: impl FnOnce(&mut dyn FnMut(Event) -> ControlFlow<()>) -> l3_codec::Result<Report>,
) -> Result<Report> {
    let bar = byte_progress(None);
    let report = job(&mut |event| {
        match event {
            Event::Progress { done, total, .. } => bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            }),
            Event::Unpaired(path) => bar.suspend(|| warn(&format!("{path}: note: {UNPAIRED}"))),
            Event::Note(line) => bar.suspend(|| warn(line)),
            Event::Failed(error) => bar.suspend(|| warn(&error.to_string())),
        }
        ControlFlow::Continue(())
    });
    bar.finish_and_clear();
    Ok(report?)
}

/// Prints the closing line, with the number of failures if there were any, and returns the exit status.
fn finish(mut line: String, report: &Report) -> Result<ExitCode> {
    if report.failed > 0 {
        line += &format!("; {} failed", report.failed);
    }
    say(line)?;
    Ok(if report.failed > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub fn pack(args: &args::PackArgs, limits: Limits) -> Result<ExitCode> {
    let mut fields = Fields::default().classes(args.classes);
    for (name, pattern) in &args.fields {
        fields = fields.field(name, pattern);
    }
    if let Some(path) = &args.class_names {
        let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
        // Editors on Windows start a file with a byte order mark.
        let names: Vec<_> = text
            .trim_start_matches('\u{feff}')
            .lines()
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .collect();
        fields = fields.class_names(&names);
    }
    let mut options = PackOptions::default()
        .fields(fields)
        .limits(limits)
        .encode(args.learned.options_for(args.mode))
        .shard_bytes(u64::from(args.shard_size) << 20)
        .only_samples(args.only_samples)
        .force(args.force);
    if let Some(backend) = args.learned.fit_backend() {
        options = options.reuse_fit(backend);
    }
    let options = match args.part {
        None => options,
        Some(args::Part::Auto) => options.part_of_this_task()?,
        Some(args::Part::Given(part, parts)) => options.part(part, parts),
    };
    let report =
        with_progress(|listener| dataset::pack(&args.source, &args.output, &options, listener))?;
    let Report { samples, shards, file_bytes, shard_bytes, .. } = report;
    let saved = 100.0 * (file_bytes as f64 - shard_bytes as f64) / file_bytes.max(1) as f64;
    let mut line = format!(
        "packed {} in {}, {} to {} ({:.0}% {})",
        counted(samples, "sample"),
        counted(shards, "shard"),
        DecimalBytes(file_bytes),
        DecimalBytes(shard_bytes),
        saved.abs(),
        if saved < 0.0 { "larger" } else { "saved" },
    );
    let others = report.files - samples * args.fields.len().max(1);
    if others > 0 {
        line += &format!("; {} in no sample", counted(others, "file"));
        // The unpaired files are counted for the whole dataset, and the others for this part.
        if args.part.is_none() {
            line += &format!(", {} of them unpaired", report.unpaired);
        }
    }
    if report.left_out > 0 {
        line += &format!("; {} in no sample left out", counted(report.left_out, "file"));
    }
    if report.unloadable > 0 {
        line += &format!("; {} will not load", counted(report.unloadable, "image"));
    }
    if report.resumed > 0 {
        line += &format!("; {} finished earlier", counted(report.resumed, "shard"));
    }
    if report.awaited > 0 {
        line += &format!(
            "; other parts have yet to write {}, and the last one writes the index",
            counted(report.awaited, "shard")
        );
    }
    finish(line, &report)
}

pub fn unpack(args: &args::UnpackArgs, limits: Limits) -> Result<ExitCode> {
    let options = UnpackOptions::default().limits(limits).force(args.force);
    let report =
        with_progress(|listener| dataset::unpack(&args.shards, &args.output, &options, listener))?;
    finish(
        format!("unpacked {}, {}", counted(report.files, "file"), DecimalBytes(report.file_bytes)),
        &report,
    )
}

pub fn index(args: &args::IndexArgs) -> Result<ExitCode> {
    dataset::reindex(&args.shards)?;
    say(format_args!("indexed {}", counted(Dataset::open(&args.shards)?.len(), "sample")))?;
    Ok(ExitCode::SUCCESS)
}

/// Verifies a folder of shards and prints every problem. It returns true if there was none.
pub fn verify(folder: &Path, limits: Limits) -> bool {
    let options = UnpackOptions::default().limits(limits);
    let verify = || {
        let report = with_progress(|listener| dataset::verify(folder, &options, listener))?;
        let name = printable(&folder.display().to_string());
        let (files, shards) = (counted(report.files, "file"), counted(report.shards, "shard"));
        finish(format!("{name}: verified {files} in {shards}"), &report)
    };
    verify().inspect_err(report_error).is_ok_and(|status| status == ExitCode::SUCCESS)
}
