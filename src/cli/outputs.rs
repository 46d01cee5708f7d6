//! Names the output of each input, and writes it whole or not at all.

use crate::cli::args::{PathArgs, wrong_usage};
use crate::cli::inputs::{InputFile, entries_within, is_dash};
use anyhow::{Context, Result, bail};
use l3_codec::files::{Outputs, resolve_name, write_behind};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

/// An input and its output.
pub struct Conversion {
    pub input: PathBuf,
    pub output: PathBuf,
}

impl PathArgs {
    /// Returns OUT, if it names a file and not a folder.
    pub fn output_file(&self) -> Option<&Path> {
        let output = self.output.as_deref()?;
        let is_single = matches!(&self.inputs[..], [input] if !input.is_dir());
        if is_dash(output) && !is_single {
            wrong_usage("only one file can be written to standard output");
        }
        (is_single && (is_dash(output) || !names_folder(output))).then_some(output)
    }

    pub fn is_to_stdout(&self) -> bool {
        self.output_file().is_some_and(is_dash)
    }

    /// Gives each input its output. Inputs that would share one become errors, and `outputs` is told
    /// never to replace an input.
    pub fn pair(
        &self,
        inputs: Vec<Result<InputFile>>,
        extension: impl Fn(&Path) -> String,
        outputs: &Outputs,
    ) -> Vec<Result<Conversion>> {
        let output_file = self.output_file();
        let pair = |InputFile { path, relative }| {
            let output = match (output_file, &self.output) {
                (Some(file), _) => file.into(),
                (None, Some(folder)) => folder.join(relative).with_extension(extension(&path)),
                (None, None) => path.with_extension(extension(&path)),
            };
            Conversion { input: path, output }
        };
        let pairs: Vec<_> = inputs.into_iter().map(|input| input.map(pair)).collect();

        let mut claims = HashMap::<PathBuf, usize>::new();
        let resolved = |path: &Path| resolve_name(path).unwrap_or_else(|_| path.into());
        for pair in pairs.iter().flatten() {
            outputs.protect(&pair.input);
            *claims.entry(resolved(&pair.output)).or_default() += 1;
        }
        let check = |pair: Conversion| {
            let (input, output) = (pair.input.display(), pair.output.display());
            if claims[&resolved(&pair.output)] > 1 {
                bail!("{input}: another input would also be written to {output}");
            }
            Ok(pair)
        };
        pairs.into_iter().map(|pair| pair.and_then(check)).collect()
    }
}

pub fn names_folder(path: &Path) -> bool {
    path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator)
}

/// Gives an output its input's permissions, so that a private file's output is private too.
fn copy_permissions(input: &Path, output: &File) {
    let Ok(source) = input.metadata() else { return };
    #[cfg(not(unix))]
    let permissions = source.is_file().then(|| source.permissions());
    #[cfg(unix)]
    let permissions = {
        use crate::cli::inputs::metadata_within;
        use std::os::unix::fs::PermissionsExt;
        let mode_of = |found: &std::fs::Metadata| found.permissions().mode();
        // The output has another owner, so setuid and setgid would grant other rights than the input's do. The archive of
        // a folder is open only to those who may read all of that folder.
        let mode = match source.is_dir() {
            true => Some(
                metadata_within(input).fold(0o666, |mode, found| mode & mode_of(&found)) | 0o600,
            ),
            false => source.is_file().then(|| mode_of(&source) & 0o777),
        };
        mode.map(PermissionsExt::from_mode)
    };
    // Some file systems keep no permissions.
    permissions.and_then(|permissions| output.set_permissions(permissions).ok());
}

/// Writes a file that was not made from any one input.
pub fn write(outputs: &Outputs, path: &Path, bytes: &[u8]) -> Result<()> {
    let written = outputs.write(path, |file| file.write_all(bytes));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Keeps the error of a failed write, so that it is reported for the output and not for the input.
pub struct WatchedWriter<W: Write> {
    writer: BufWriter<W>,
    failure: Option<io::Error>,
}

impl<W: Write> WatchedWriter<W> {
    fn watch<T>(&mut self, outcome: io::Result<T>) -> io::Result<T> {
        outcome.map_err(|error| self.failure.insert(error).kind().into())
    }
}

impl<W: Write> Write for WatchedWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let outcome = self.writer.write_all(bytes);
        self.watch(outcome).map(|()| bytes.len())
    }

    /// `fill_watched` flushes at the end.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<W: Write + Seek> Seek for WatchedWriter<W> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let outcome = self.writer.seek(to);
        self.watch(outcome)
    }
}

/// Lets `fill` write, and puts its result in `outcome` unless the output failed first. It fails if either did.
fn fill_watched<W: Write, T>(
    output: W,
    outcome: &mut Option<Result<T>>,
    fill: impl FnOnce(&mut WatchedWriter<W>) -> Result<T>,
) -> io::Result<()> {
    let mut watched = WatchedWriter { writer: BufWriter::new(output), failure: None };
    let filled = fill(&mut watched);
    if let Some(error) = watched.failure {
        return Err(error);
    }
    if outcome.insert(filled).is_err() {
        // Any error discards the file. The one in `outcome` is reported.
        return Err(io::ErrorKind::Other.into());
    }
    watched.writer.flush()
}

/// Gives the result of `fill`, or else the failure of the output.
fn conclude<T>(output: &Path, outcome: Option<Result<T>>, written: io::Result<()>) -> Result<T> {
    let filled = outcome.transpose()?;
    written.with_context(|| format!("cannot write {}", output.display()))?;
    Ok(filled.expect("a written file was filled"))
}

/// Lets `fill` write a file, which appears whole or not at all, with the input's permissions. Standard output
/// cannot seek, so it gets a copy of a temporary file once that is complete.
pub fn write_seekable<T>(
    outputs: &Outputs,
    input: &Path,
    output: &Path,
    fill: impl FnOnce(&mut WatchedWriter<&mut File>) -> Result<T>,
) -> Result<T> {
    let mut outcome = None;
    let written = if is_dash(output) {
        let folder = std::env::temp_dir();
        let mut file = tempfile::tempfile_in(&folder)
            .with_context(|| format!("cannot make a temporary file in {}", folder.display()))?;
        fill_watched(&mut file, &mut outcome, fill).and_then(|()| {
            let mut stdout = io::stdout().lock();
            file.rewind()?;
            io::copy(&mut file, &mut stdout)?;
            stdout.flush()
        })
    } else {
        outputs.write(output, |file| {
            copy_permissions(input, file);
            fill_watched(file, &mut outcome, fill)
        })
    };
    conclude(output, outcome, written)
}

/// Does what [`write_seekable`] does for a job's only output, but standard output gets the bytes as they come.
/// The output may replace neither the input nor one of the `bases`.
pub fn write_stream<T>(
    input: &Path,
    bases: &[PathBuf],
    output: &Path,
    force: bool,
    fill: impl FnOnce(&mut dyn Write) -> Result<T>,
) -> Result<T> {
    if is_dash(output) {
        let mut outcome = None;
        let written = fill_watched(io::stdout().lock(), &mut outcome, |stdout| fill(stdout));
        return conclude(output, outcome, written);
    }
    let outputs = Outputs::new(force);
    // A folder's links may lead to files anywhere.
    let sources = bases.iter().map(PathBuf::as_path).chain([input]).flat_map(entries_within);
    sources.for_each(|entry| outputs.protect(entry.path()));
    outputs.check(output)?;
    let mut outcome = None;
    let written = outputs.write(output, |file| {
        copy_permissions(input, file);
        write_behind(file, |file| fill_watched(file, &mut outcome, |file| fill(file)))
    });
    conclude(output, outcome, written.and_then(|()| outputs.finish()))
}
