//! `pack`, `unpack`, `index`, and `verify` for shards.

use crate::{args, complain, printable, say};
use anyhow::Result;
use indicatif::{DecimalBytes, ProgressBar, ProgressStyle};
use l3_codec::dataset::{self, Dataset, Event, Fields, PackOptions, Report, UnpackOptions};
use l3_codec::{EncodeOptions, Limits};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::ExitCode;

const UNPAIRED: &str =
    "unpaired, so in no sample: it lacks a partner or a class, or another file has its key";

/// Runs a job with a progress bar, and its other events on stderr.
fn watched(
    job: impl FnOnce(&mut dyn FnMut(Event) -> ControlFlow<()>) -> l3_codec::Result<Report>,
) -> Result<Report> {
    let style = ProgressStyle::with_template(
        "{wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left",
    )?;
    let bar = ProgressBar::no_length().with_style(style);
    let report = job(&mut |event| {
        match event {
            Event::Progress { done, total, .. } => bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            }),
            Event::Unpaired(path) => bar.suspend(|| complain(&format!("{path}: note: {UNPAIRED}"))),
            Event::Note(line) => bar.suspend(|| complain(line)),
            Event::Failed(error) => bar.suspend(|| complain(&error.to_string())),
            _ => {}
        }
        ControlFlow::Continue(())
    });
    bar.finish_and_clear();
    Ok(report?)
}

fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

fn finish(mut line: String, report: &Report) -> Result<ExitCode> {
    if report.failed > 0 {
        line += &format!("; {} failed", report.failed);
    }
    say(line)?;
    Ok(if report.failed > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub fn pack(args: &args::Pack, limits: Limits) -> Result<ExitCode> {
    let fields = Fields::default().classes(args.classes);
    let fields =
        args.fields.iter().fold(fields, |fields, (name, pattern)| fields.field(name, pattern));
    let options = PackOptions::default()
        .fields(fields)
        .limits(limits)
        .encode(EncodeOptions::default().mode(args.mode.into()))
        .shard_bytes(u64::from(args.shard_size) << 20)
        .force(args.force);
    let report = watched(|listener| dataset::pack(&args.source, &args.output, &options, listener))?;
    let Report { samples, shards, file_bytes, shard_bytes, .. } = report;
    let saved = 100.0 * (1.0 - shard_bytes as f64 / file_bytes.max(1) as f64);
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
        line += &format!(
            "; {} in no sample, {} of them unpaired",
            counted(others, "file"),
            report.unpaired
        );
    }
    if report.unloadable > 0 {
        line += &format!("; {} will not load", counted(report.unloadable, "image"));
    }
    if report.resumed > 0 {
        line += &format!("; {} finished earlier", counted(report.resumed, "shard"));
    }
    finish(line, &report)
}

pub fn unpack(args: &args::Unpack, limits: Limits) -> Result<ExitCode> {
    let options = UnpackOptions::default().limits(limits).force(args.force);
    let report =
        watched(|listener| dataset::unpack(&args.shards, &args.output, &options, listener))?;
    finish(
        format!("unpacked {}, {}", counted(report.files, "file"), DecimalBytes(report.file_bytes)),
        &report,
    )
}

pub fn index(args: &args::Index) -> Result<ExitCode> {
    dataset::reindex(&args.shards)?;
    say(format_args!("indexed {}", counted(Dataset::open(&args.shards)?.len(), "sample")))?;
    Ok(ExitCode::SUCCESS)
}

/// Reports what is wrong, and tells whether nothing is.
pub fn verify(folder: &Path, limits: Limits) -> bool {
    let options = UnpackOptions::default().limits(limits);
    let status =
        watched(|listener| dataset::verify(folder, &options, listener)).and_then(|report| {
            finish(
                format!(
                    "{}: verified {} in {}",
                    printable(&folder.display().to_string()),
                    counted(report.files, "file"),
                    counted(report.shards, "shard")
                ),
                &report,
            )
        });
    status
        .inspect_err(|error| complain(&format!("{error:#}")))
        .is_ok_and(|status| status == ExitCode::SUCCESS)
}
