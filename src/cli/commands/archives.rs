//! `compress` and `decompress`.

use crate::cli::args::{self, wrong_usage};
use crate::cli::console::{byte_progress, printable, say, warn};
use crate::cli::decoding::{open_archive, open_base};
use crate::cli::inputs::{self, ARCHIVE_EXTENSION, is_dash};
use crate::cli::outputs::{self, write_stream};
use anyhow::{Context, Result, anyhow, ensure};
use indicatif::DecimalBytes;
use l3_codec::archive::{self, CompressOptions, Source};
use l3_codec::files::{is_named, resolve, resolve_name};
use l3_codec::{Decoder, ErrorKind, Limits};
use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Opens standard input as a `File`. If the shell redirected a real file, it can then be checked for changes.
fn standard_input() -> io::Result<File> {
    #[cfg(unix)]
    let handle = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned()?;
    #[cfg(windows)]
    let handle = std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned()?;
    Ok(handle.into())
}

/// Returns OUT if it names a file. Otherwise the output is called `name`, in the folder OUT or beside the input.
fn output_path(input: &Path, output: Option<&Path>, name: impl FnOnce() -> PathBuf) -> PathBuf {
    match output {
        Some(folder) if outputs::names_folder(folder) => folder.join(name()),
        Some(file) => file.into(),
        None => input.with_file_name(name()),
    }
}

/// Fails if the output would change a folder that is being read.
fn check_apart<'a>(output: &Path, sources: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    for source in sources.into_iter().filter(|source| !is_dash(output) && source.is_dir()) {
        let is_inside = resolve_name(output)?.starts_with(resolve(source)?);
        ensure!(
            !is_inside,
            "{} lies within {}; name another output",
            output.display(),
            source.display()
        );
    }
    Ok(())
}

pub fn compress(args: &args::CompressArgs, limits: Limits) -> Result<ExitCode> {
    let (input, is_folder) = (&args.input, args.input.is_dir() && !is_dash(&args.input));
    if args.backend != args::BackendName::Auto && args.mode != args::CompressModeName::Learned {
        wrong_usage("--backend needs --mode learned; the other coders run on the CPU");
    }
    // A folder may be given as `.`, which is not its name.
    let named = if is_folder { resolve_name(input)? } else { input.clone() };
    let name = || match named.file_name() {
        Some(name) if !is_dash(input) => Path::new(name).with_added_extension(ARCHIVE_EXTENSION),
        _ => wrong_usage(&format!("{}: name the output file with -o", input.display())),
    };
    let beside = if input.file_name().is_some() { input } else { &named };
    let output = output_path(beside, args.output.as_deref(), name);
    let compress = || {
        check_apart(&output, args.base.iter().chain([input]))?;
        let file = match is_folder {
            true => None,
            false => Some(if is_dash(input) { standard_input()? } else { inputs::open(input)? }),
        };
        let sizes =
            inputs::metadata_within(input).filter(|found| found.is_file()).map(|file| file.len());
        let options =
            args::compress_options(args.dtype).mode(args.mode.into()).backend(args.backend.into());
        let options = options.progress(progress_bar(sizes.sum()));
        let options = open_base(&args.base, &limits)?.iter().fold(options, CompressOptions::base);
        write_stream(input, &args.base, &output, args.force, |sink| {
            Ok(match file {
                Some(file) => archive::compress_file(file, sink, &options)?,
                None => archive::compress_folder(input, sink, &options)?,
            })
        })
    };
    let summary = compress().with_context(|| input.display().to_string())?;
    for note in &summary.notes {
        warn(&format!("{}: note: {note}", input.display()));
    }
    let [before, after] = [summary.decoded_bytes, summary.coded_bytes].map(DecimalBytes);
    let place = summary.learned_on.map_or_else(String::new, |processor| format!(" on {processor}"));
    report(&output, format_args!("compressed {before} to {after}{place}, in"))
}

/// Gives a listener that shows the progress towards `total` bytes, and the time left, until it is dropped. A pipe has
/// the total 0.
fn progress_bar(total: u64) -> impl Fn(u64) -> ControlFlow<()> {
    let bar = byte_progress((total > 0).then_some(total));
    move |bytes| {
        bar.inc(bytes);
        ControlFlow::Continue(())
    }
}

fn report(output: &Path, what: std::fmt::Arguments) -> Result<ExitCode> {
    if !is_dash(output) {
        say(format_args!("{what} {}", printable(&output.display().to_string())))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn decompress(args: &args::DecompressArgs, limits: Limits) -> Result<ExitCode> {
    let input = &args.input;
    let name = || match input.file_stem() {
        Some(stem) if is_named(input, ARCHIVE_EXTENSION) && args.tensor.is_none() => stem.into(),
        _ => wrong_usage(&format!("{}: name the output file with -o", input.display())),
    };
    let output = output_path(input, args.output.as_deref(), name);
    if args.tensor.is_some() && ["npy", "safetensors"].iter().any(|kind| is_named(&output, kind)) {
        wrong_usage(
            "--tensor writes the bare elements, with no header; give OUT another extension",
        );
    }
    let decompress = || {
        ensure!(
            !is_dash(input),
            "an archive ends in its directory, so it cannot be read from a pipe"
        );
        let decoder = Decoder::for_archives(args.backend.into())?.with_limits(limits);
        check_apart(&output, &args.base)?;
        anyhow::Ok((restore(args, &output, &decoder, &limits)?, decoder))
    };
    let (bytes, decoder) = decompress().with_context(|| input.display().to_string())?;
    report(&output, format_args!("decompressed {} on {decoder}, to", DecimalBytes(bytes)))
}

/// Writes the original or one of its tensors, and returns the number of bytes written.
fn restore(
    args: &args::DecompressArgs,
    output: &Path,
    decoder: &Decoder,
    limits: &Limits,
) -> Result<u64> {
    let (input, tensor) = (&args.input, args.tensor.as_deref());
    if inputs::is_coded_array(input) {
        ensure!(tensor.is_none(), "a coded array has no named tensors");
        return write_stream(input, &[], output, args.force, |sink| {
            let raw = decoder.decode_array(&inputs::read(input)?)?;
            sink.write_all(&raw).context("cannot write")?;
            Ok(raw.len() as u64)
        });
    }
    let mut archive = open_archive(input, decoder, open_base(&args.base, limits)?.as_ref())?;
    let bytes = match tensor {
        Some(name) => match archive.tensor(name) {
            Some(tensor) => tensor.decoded_bytes,
            None => {
                return Err(anyhow!(
                    "{}; `l3 info` lists them",
                    archive.read_tensor(name).expect_err("it is not there")
                ));
            }
        },
        None => archive.decoded_bytes(),
    };
    archive.set_progress(progress_bar(bytes));
    let restored = if tensor.is_none() && archive.source() == Source::Folder {
        ensure!(!is_dash(output), "it holds a folder, which cannot be written to standard output");
        archive.decompress_folder(output).map_err(Into::into)
    } else {
        write_stream(input, &args.base, output, args.force, |sink| {
            let written = match tensor {
                Some(name) => archive.decompress_tensor(name, sink),
                None => archive.decompress(sink),
            };
            Ok(written?)
        })
    };
    restored.map(|()| bytes).map_err(|error| with_advice(error, &args.base))
}

/// Names the flag if a base was needed and none was given.
fn with_advice(error: anyhow::Error, bases: &[PathBuf]) -> anyhow::Error {
    match error.downcast_ref::<l3_codec::Error>() {
        Some(cause) if cause.kind() == ErrorKind::WrongBase && bases.is_empty() => {
            anyhow!("{cause}; give it with --base")
        }
        _ => error,
    }
}
