//! `compress` and `decompress`, and what `info` and `verify` do with their files.

use crate::args::{self, wrong_usage};
use crate::{complain, files, printable, say};
use anyhow::{Context, Result, bail, ensure};
use indicatif::{DecimalBytes, ProgressBar, ProgressStyle};
use l3_codec::archive::{self, Archive, CompressOptions, Tensor};
use l3_codec::files::{Input, Outputs, head, is_named};
use l3_codec::magic::FileKind;
use l3_codec::{Backend, Decoder, Limits, tensor};
use serde_json::json;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

pub const EXTENSION: &str = "l3z";

fn progress(bytes: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template(
        "{wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left",
    )?;
    Ok(ProgressBar::new(bytes).with_style(style).with_finish(indicatif::ProgressFinish::AndClear))
}

/// Whether a path stands for standard input or output.
fn is_dash(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Gives standard input as a file, which it is if the shell has redirected one.
fn standard_input() -> io::Result<File> {
    #[cfg(unix)]
    let handle = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned()?;
    #[cfg(windows)]
    let handle = std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned()?;
    Ok(handle.into())
}

/// Remembers a failure, as it is the output's and not the input's.
struct Sink<W>(W, Option<io::Error>);

impl<W: Write> Write for Sink<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .write_all(bytes)
            .map(|()| bytes.len())
            .map_err(|error| self.1.insert(error).kind().into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Lets `fill` write the output. A file appears whole or not at all, with the input's permissions.
fn write_from<T>(
    input: &Path,
    output: &Path,
    force: bool,
    fill: impl FnOnce(&mut dyn Write) -> Result<T>,
) -> Result<T> {
    let mut outcome = None;
    let write = |output: &mut dyn Write| {
        let mut sink = Sink(BufWriter::new(output), None);
        let filled = fill(&mut sink);
        sink.1.take().map_or(Ok(()), Err)?;
        outcome.insert(filled).as_ref().map_err(|_| io::ErrorKind::Other)?;
        sink.0.flush()
    };
    let written = if is_dash(output) {
        write(&mut io::stdout().lock())
    } else {
        let outputs = Outputs::new(force);
        outputs.protect(input);
        outputs.check(output)?;
        let fill = |file: &mut File| {
            files::copy_permissions(input, file);
            write(file)
        };
        outputs.write(output, fill).and_then(|()| outputs.finish())
    };
    let filled = outcome.transpose()?;
    written.with_context(|| format!("cannot write {}", output.display()))?;
    Ok(filled.expect("a written file was filled"))
}

/// OUT, or else `name` in the folder OUT or beside the input.
fn output_path(input: &Path, output: Option<&Path>, name: impl FnOnce() -> PathBuf) -> PathBuf {
    match output {
        Some(folder) if files::names_folder(folder) => folder.join(name()),
        Some(file) => file.into(),
        None => input.with_file_name(name()),
    }
}

pub fn compress(args: &args::Compress) -> Result<ExitCode> {
    let input = &args.input;
    let name = || match input.file_name() {
        Some(name) if !is_dash(input) => Path::new(name).with_added_extension(EXTENSION),
        _ => wrong_usage(&format!("{}: name the output file with -o", input.display())),
    };
    let output = output_path(input, args.output.as_deref(), name);
    let options = args.dtype.into_iter().fold(CompressOptions::default(), CompressOptions::dtype);
    let compress = || {
        let file =
            Input::new(if is_dash(input) { standard_input()? } else { files::open(input)? })?;
        let bar = progress(input.metadata().map_or(0, |source| source.len()))?;
        write_from(input, &output, args.force, |sink| {
            Ok(archive::compress(bar.wrap_read(file), sink, &options)?)
        })
    };
    let summary = compress().with_context(|| input.display().to_string())?;
    summary.notes.iter().for_each(|note| complain(&format!("{}: note: {note}", input.display())));
    let [before, after] = [summary.decoded_bytes, summary.coded_bytes].map(DecimalBytes);
    report(&output, format_args!("compressed {before} to {after}, in"))
}

fn report(output: &Path, what: std::fmt::Arguments) -> Result<ExitCode> {
    if !is_dash(output) {
        say(format_args!("{what} {}", printable(&output.display().to_string())))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn decompress(args: &args::Decompress, limits: Limits) -> Result<ExitCode> {
    let input = &args.input;
    let name = || match input.file_stem() {
        Some(stem) if is_named(input, EXTENSION) && args.tensor.is_none() => stem.into(),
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
        // The disk sets the pace, and a GPU would add two crossings to it.
        let backend = if args.backend == args::BackendName::Auto {
            Backend::Cpu
        } else {
            args.backend.into()
        };
        let decoder = Decoder::new(backend)?.with_limits(limits);
        let fill =
            |sink: &mut dyn Write| restore(input, &decoder, args.tensor.as_deref(), sink, true);
        anyhow::Ok((write_from(input, &output, args.force, fill)?, decoder))
    };
    let (bytes, decoder) = decompress().with_context(|| input.display().to_string())?;
    report(&output, format_args!("decompressed {} on {decoder}, to", DecimalBytes(bytes)))
}

/// Whether a file is an archive or a coded array, by its content or else by its name.
pub fn is_compressed(path: &Path) -> bool {
    let head = head(path);
    matches!(FileKind::of(&head), Some(FileKind::Array | FileKind::Archive))
        || (is_named(path, EXTENSION) && !l3_codec::is_l3(&head))
}

fn is_array(path: &Path) -> bool {
    FileKind::of(&head(path)) == Some(FileKind::Array)
}

fn open<'a>(path: &Path, decoder: &'a Decoder) -> Result<Archive<File, &'a Decoder>> {
    Ok(Archive::open(files::open(path)?, decoder)?)
}

/// Writes the original or one of its tensors, and gives its bytes.
pub fn restore(
    path: &Path,
    decoder: &Decoder,
    tensor: Option<&str>,
    output: &mut dyn Write,
    shows_progress: bool,
) -> Result<u64> {
    if is_array(path) {
        if tensor.is_some() {
            bail!("a coded array has no named tensors");
        }
        let raw = decoder.decode_array(&files::read(path)?)?;
        output.write_all(&raw).context("cannot write")?;
        return Ok(raw.len() as u64);
    }
    let mut archive = open(path, decoder)?;
    let bytes = match tensor.map(|name| (name, archive.tensor(name))) {
        Some((name, None)) => bail!("there is no tensor {name:?}; `l3 info` lists them"),
        Some((_, Some(found))) => found.decoded_bytes,
        None => archive.decoded_bytes(),
    };
    let output =
        if shows_progress { progress(bytes)? } else { ProgressBar::hidden() }.wrap_write(output);
    match tensor {
        Some(name) => archive.decompress_tensor(name, output)?,
        None => archive.decompress(output)?,
    }
    Ok(bytes)
}

fn ratio(coded: u64, raw: u64) -> Option<f64> {
    (raw > 0).then(|| coded as f64 / raw as f64)
}

fn size_in_words(coded: u64, raw: u64) -> String {
    match ratio(coded, raw) {
        Some(size) => format!("{coded} bytes, {size:.3} of {raw} raw"),
        None => format!("{coded} bytes, for none"),
    }
}

pub fn info(path: &Path, as_json: bool, limits: Limits) -> Result<()> {
    let (name, decoder) =
        (path.display().to_string(), Decoder::new(Backend::Cpu)?.with_limits(limits));
    let (mut facts, mut lines, raw_bytes);
    if is_array(path) {
        let info = tensor::info(&files::read(path)?)?;
        raw_bytes = info.decoded_bytes();
        facts = json!({ "kind": "array", "version": info.version, "dtype": info.dtype.to_string(), "elements": info.elements });
        lines = vec![
            format!("{name}: coded L3 array, format version {}", info.version),
            format!("  elements  {} of {}", info.elements, info.dtype),
        ];
    } else {
        let archive = open(path, &decoder)?;
        raw_bytes = archive.decoded_bytes();
        let (version, source) = (archive.version(), archive.source().to_string());
        let to_json =
            |Tensor {
                 name, type_name, shape, fortran_order, decoded_bytes, coded_bytes, ..
             }: &Tensor| {
                json!({
                    "name": name, "type": type_name, "shape": shape, "fortran_order": fortran_order,
                    "raw_bytes": decoded_bytes, "coded_bytes": coded_bytes,
                })
            };
        let tensors: serde_json::Value = archive.tensors().map(to_json).collect();
        facts = json!({ "kind": "archive", "version": version, "source": source, "complete": archive.is_complete(), "tensors": tensors });
        let flaw = if archive.is_complete() { "" } else { ", not all of whose tensors were found" };
        lines = vec![
            format!("{name}: L3 archive, format version {version}"),
            format!("  source    {source}{flaw}"),
        ];
        lines.extend(archive.tensors().map(
            |Tensor { name, type_name, shape, decoded_bytes, coded_bytes, .. }| {
                format!(
                    "  tensor    {name:?}: {type_name} {shape:?}, {}",
                    size_in_words(*coded_bytes, *decoded_bytes)
                )
            },
        ));
    }
    let file_bytes = path.metadata()?.len();
    if as_json {
        (facts["file"], facts["size"]) = (json!(name), json!(ratio(file_bytes, raw_bytes)));
        (facts["file_bytes"], facts["raw_bytes"]) = (json!(file_bytes), json!(raw_bytes));
        return Ok(say(format_args!("{facts:#}"))?);
    }
    lines.insert(2, format!("  size      {}", size_in_words(file_bytes, raw_bytes)));
    Ok(lines.iter().try_for_each(|line| say(printable(line)))?)
}
