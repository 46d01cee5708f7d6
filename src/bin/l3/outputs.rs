//! Names the output of each input, and writes it whole or not at all.

use crate::args::{PathArgs, wrong_usage};
use crate::inputs::{InputFile, is_dash};
use anyhow::{Context, Result, bail};
use l3_codec::files::{Outputs, resolve_name};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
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
        if is_dash(output) {
            wrong_usage("an image is written to a file, and not to standard output");
        }
        let is_single = matches!(&self.inputs[..], [input] if !input.is_dir());
        (is_single && !names_folder(output)).then_some(output)
    }

    /// Gives each input its output. Inputs that would share one become errors, and `outputs` is told
    /// never to replace an input.
    pub fn pair(
        &self,
        inputs: Vec<Result<InputFile>>,
        extension: &str,
        outputs: &Outputs,
    ) -> Vec<Result<Conversion>> {
        let output_file = self.output_file();
        let pair = |InputFile { path, relative }| {
            let output = match (output_file, &self.output) {
                (Some(file), _) => file.into(),
                (None, Some(folder)) => folder.join(relative).with_extension(extension),
                (None, None) => path.with_extension(extension),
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
    if !source.is_file() {
        return;
    }
    let permissions = source.permissions();
    // The output has another owner, so setuid and setgid would grant other rights than the input's do.
    #[cfg(unix)]
    let permissions = {
        use std::os::unix::fs::PermissionsExt;
        PermissionsExt::from_mode(permissions.mode() & 0o777)
    };
    // Some file systems keep no permissions.
    output.set_permissions(permissions).ok();
}

/// Writes a file. If the bytes were made from an `input`, the file gets its permissions.
pub fn write(outputs: &Outputs, input: Option<&Path>, path: &Path, bytes: &[u8]) -> Result<()> {
    let fill = |file: &mut File| {
        if let Some(input) = input {
            copy_permissions(input, file);
        }
        file.write_all(bytes)
    };
    outputs.write(path, fill).with_context(|| format!("cannot write {}", path.display()))
}

/// Keeps the error of a failed write, so that it is reported for the output and not for the input.
struct WatchedWriter<W> {
    writer: W,
    failure: Option<io::Error>,
}

impl<W: Write> Write for WatchedWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.writer.write_all(bytes) {
            Ok(()) => Ok(bytes.len()),
            Err(error) => Err(self.failure.insert(error).kind().into()),
        }
    }

    /// `write_stream` flushes at the end.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Lets `fill` write to stdout or to a file. A file appears whole or not at all, with the input's permissions.
pub fn write_stream<T>(
    input: &Path,
    output: &Path,
    force: bool,
    fill: impl FnOnce(&mut dyn Write) -> Result<T>,
) -> Result<T> {
    // This holds the result of `fill`, unless the output failed first.
    let mut outcome = None;
    let write = |output: &mut dyn Write| {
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
    };
    let written = if is_dash(output) {
        write(&mut io::stdout().lock())
    } else {
        let outputs = Outputs::new(force);
        outputs.protect(input);
        outputs.check(output)?;
        let fill = |file: &mut File| {
            copy_permissions(input, file);
            write(file)
        };
        outputs.write(output, fill).and_then(|()| outputs.finish())
    };
    let filled = outcome.transpose()?;
    written.with_context(|| format!("cannot write {}", output.display()))?;
    Ok(filled.expect("a written file was filled"))
}
