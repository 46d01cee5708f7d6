//! `compress` and `decompress`.

use crate::args::{self, wrong_usage};
use crate::console::{byte_progress, printable, say, warn};
use crate::inputs::{self, ARCHIVE_EXTENSION, is_dash};
use crate::outputs::{self, write_stream};
use anyhow::{Context, Result, bail, ensure};
use indicatif::{DecimalBytes, ProgressBar};
use l3_codec::archive::{self, Archive};
use l3_codec::files::{Input, is_named};
use l3_codec::{Backend, Decoder, Limits};
use std::fs::File;
use std::io::{self, Write};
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

pub fn compress(args: &args::CompressArgs) -> Result<ExitCode> {
    let input = &args.input;
    let name = || match input.file_name() {
        Some(name) if !is_dash(input) => Path::new(name).with_added_extension(ARCHIVE_EXTENSION),
        _ => wrong_usage(&format!("{}: name the output file with -o", input.display())),
    };
    let output = output_path(input, args.output.as_deref(), name);
    let options = args::compress_options(args.dtype);
    let compress = || {
        let file =
            Input::new(if is_dash(input) { standard_input()? } else { inputs::open(input)? })?;
        let bar = byte_progress(Some(input.metadata().map_or(0, |source| source.len())));
        write_stream(input, &output, args.force, |sink| {
            Ok(archive::compress(bar.wrap_read(file), sink, &options)?)
        })
    };
    let summary = compress().with_context(|| input.display().to_string())?;
    for note in &summary.notes {
        warn(&format!("{}: note: {note}", input.display()));
    }
    let [before, after] = [summary.decoded_bytes, summary.coded_bytes].map(DecimalBytes);
    report(&output, format_args!("compressed {before} to {after}, in"))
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
        // The disk limits the speed, and a GPU would only add an upload and a download.
        let backend = if args.backend == args::BackendName::Auto {
            Backend::Cpu
        } else {
            args.backend.into()
        };
        let decoder = Decoder::new(backend)?.with_limits(limits);
        let fill =
            |sink: &mut dyn Write| restore(input, &decoder, args.tensor.as_deref(), sink, true);
        anyhow::Ok((write_stream(input, &output, args.force, fill)?, decoder))
    };
    let (bytes, decoder) = decompress().with_context(|| input.display().to_string())?;
    report(&output, format_args!("decompressed {} on {decoder}, to", DecimalBytes(bytes)))
}

/// Writes the original file or one of its tensors, and returns the number of bytes written.
pub fn restore(
    path: &Path,
    decoder: &Decoder,
    tensor: Option<&str>,
    output: &mut dyn Write,
    shows_progress: bool,
) -> Result<u64> {
    if inputs::is_coded_array(path) {
        if tensor.is_some() {
            bail!("a coded array has no named tensors");
        }
        let raw = decoder.decode_array(&inputs::read(path)?)?;
        output.write_all(&raw).context("cannot write")?;
        return Ok(raw.len() as u64);
    }
    let mut archive = Archive::open(inputs::open(path)?, decoder)?;
    let bytes = match tensor {
        Some(name) => {
            let missing = || format!("there is no tensor {name:?}; `l3 info` lists them");
            archive.tensor(name).with_context(missing)?.decoded_bytes
        }
        None => archive.decoded_bytes(),
    };
    let bar = if shows_progress { byte_progress(Some(bytes)) } else { ProgressBar::hidden() };
    let output = bar.wrap_write(output);
    match tensor {
        Some(name) => archive.decompress_tensor(name, output)?,
        None => archive.decompress(output)?,
    }
    Ok(bytes)
}
