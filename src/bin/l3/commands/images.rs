//! `encode` and `decode`.

use crate::args::{self, BackendName, wrong_usage};
use crate::inputs::{self, Found, InputFile, Search};
use crate::outputs::{self, Conversion};
use crate::runner::{self, FileReport, Totals};
use anyhow::{Context, Result};
use indicatif::DecimalBytes;
use l3_codec::convert::{self, Format};
use l3_codec::files::Outputs;
use l3_codec::magic::FileKind;
use l3_codec::{Backend, Decoder, EncodeOptions, Limits, Mode};
use std::process::ExitCode;

/// Reads each input and writes its output. `recode` makes the output's bytes, and notes for the user.
fn convert_all(
    paths: &args::PathArgs,
    inputs: Vec<Result<InputFile>>,
    extension: &str,
    recode: impl Fn(&[u8]) -> Result<(Vec<u8>, Vec<String>)> + Sync,
) -> Result<Totals> {
    let outputs = Outputs::new(paths.force);
    let totals =
        runner::run(paths.pair(inputs, extension, &outputs), |Conversion { input, output }| {
            let convert = || -> Result<FileReport> {
                let source = inputs::read(&input)?;
                outputs.check(&output)?;
                let (bytes, notes) = recode(&source)?;
                outputs::write(&outputs, Some(&input), &output, &bytes)?;
                let notes = notes.iter().map(|note| format!("{}: note: {note}", input.display()));
                Ok(FileReport {
                    bytes_in: source.len(),
                    bytes_out: bytes.len(),
                    notes: notes.collect(),
                })
            };
            convert().with_context(|| input.display().to_string())
        })?;
    outputs.finish()?;
    Ok(totals)
}

/// Returns a warning if the file is an `LLL.` file.
pub fn lll_note(file: &[u8]) -> Option<String> {
    let note =
        "an LLL. file has no checksum, and the prototype's encoder can damage one unnoticeably";
    (FileKind::of(file) == Some(FileKind::Lll)).then(|| note.into())
}

pub fn encode(args: &args::EncodeArgs, limits: Limits) -> Result<ExitCode> {
    let has_paeth_flag = args.patch.is_some() || args.no_color_transform;
    let mode = match args.mode {
        Some(mode) if has_paeth_flag && mode != Mode::Paeth => {
            wrong_usage("--patch and --no-color-transform are for --mode paeth")
        }
        Some(mode) => mode,
        None if has_paeth_flag => Mode::Paeth,
        None => Mode::default(),
    };
    let mut options = EncodeOptions::default().mode(mode).color_transform(!args.no_color_transform);
    if let Some(side) = args.patch {
        options = options.patch_size(side);
    }
    let Found { files, passed_over, .. } = inputs::find(&args.paths.inputs, Search::OtherImages);
    let totals = convert_all(&args.paths, files, "l3", |source| {
        let mut notes = Vec::new();
        let image = if l3_codec::is_l3(source) {
            notes.extend(lll_note(source));
            Decoder::new(Backend::Cpu)?.with_limits(limits).decode(source)?
        } else {
            let imported = convert::import(source, &limits)?;
            if imported.is_lossy {
                notes.push(
                    "it is lossy, so storing its pixels exactly will grow it; keep the original"
                        .into(),
                );
            }
            if !imported.left_out.is_empty() {
                let left_out = imported.left_out.join(", ");
                notes.push(format!(
                    "decoding will not give back {left_out}; keep the original if that matters"
                ));
            }
            imported.image
        };
        if mode == Mode::Lll && *image.metadata() != Default::default() {
            notes.push("an LLL. file holds no metadata, so it is left out".into());
        }
        Ok((l3_codec::encode(&image, &options)?, notes))
    })?;
    let [before, after] =
        [totals.bytes_in, totals.bytes_out].map(|bytes| DecimalBytes(bytes as u64));
    totals.report("encoded", &format!(", {before} to {after}"), passed_over)
}

pub fn decode(args: &args::DecodeArgs, limits: Limits) -> Result<ExitCode> {
    let extension = args.format.as_deref().unwrap_or("png").to_lowercase();
    let by_default = std::path::Path::new("image").with_extension(&extension);
    let named = args.paths.output_file().filter(|file| file.extension().is_some());
    let name = named.unwrap_or(&by_default);
    let Some(format) = Format::from_path(name) else {
        wrong_usage(&format!(
            "{}: the extension must be png, tif, webp, bmp, qoi, pbm, pgm, ppm, pam or pnm",
            name.display()
        ))
    };
    if args.format.is_some() && Format::from_path(&by_default) != Some(format) {
        wrong_usage(&format!("{}: its extension is not that of --format", name.display()));
    }
    let Found { files, passed_over, .. } = inputs::find(&args.paths.inputs, Search::L3);
    let (decoder, remark) = open_decoder(args.backend, &files)?;
    let decoder = decoder.with_limits(limits);
    let totals = convert_all(&args.paths, files, &extension, |source| {
        let image = match args.crop {
            Some([x, y, width, height]) => decoder.decode_crop(source, x, y, width, height)?,
            None => decoder.decode(source)?,
        };
        let written = convert::write(&image, format)?;
        Ok((written.bytes, written.notes.into_iter().chain(lll_note(source)).collect()))
    })?;
    totals.report("decoded", &format!(" on {decoder}{remark}"), passed_over)
}

/// The CPU decodes fewer bytes than this before a GPU driver has started, so `auto` starts none for them.
const BYTES_WORTH_A_GPU: u64 = 64 << 20;

/// Opens a decoder for these inputs. The second value is a remark to print after the name of its device.
pub fn open_decoder(
    backend: BackendName,
    inputs: &[Result<InputFile>],
) -> Result<(Decoder, &'static str)> {
    let paths = || inputs.iter().flatten().map(|input| &input.path);
    let images = paths().filter(|path| !inputs::is_compressed(path));
    let bytes: u64 = images.flat_map(|path| path.metadata()).map(|file| file.len()).sum();
    if backend == BackendName::Auto && bytes < BYTES_WORTH_A_GPU {
        return Ok((Decoder::new(Backend::Cpu)?, " (too little work to start a GPU for)"));
    }
    let first = paths().next().map_or("--backend gpu".into(), |path| path.display().to_string());
    Ok((Decoder::new(backend.into()).context(first)?, ""))
}
