//! `encode` and `decode`.

use crate::cli::args::{self, DownsamplingName, wrong_usage};
use crate::cli::console;
use crate::cli::decoding::{lll_note, open_decoder};
use crate::cli::inputs::{self, Found, InputFile, Search};
use crate::cli::outputs::{self, Conversion, WatchedWriter};
use crate::cli::runner::{self, FileProgress, FileReport, Totals};
use anyhow::{Context, Result};
use indicatif::DecimalBytes;
use l3_codec::convert::{self, Format};
use l3_codec::files::{self, Outputs, RandomInput};
use l3_codec::magic::FileKind;
use l3_codec::{Backend, Decoder, Limits, Metadata, Mode, ReadAt, Reader, RowSource, View};
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::ExitCode;

/// GDAL states the sample that stands for "no data" in this TIFF tag.
const NO_DATA_TAG: u16 = 42113;

/// One input and its output.
struct Job<'a> {
    source: RandomInput,
    paths: &'a Conversion,
    outputs: &'a Outputs,
    progress: &'a FileProgress,
}

impl Job<'_> {
    /// Lets `fill` write the output, and gives its length. It is called once the input has opened, so that a
    /// refused file leaves no empty folder behind.
    fn write(&self, fill: impl FnOnce(&mut WatchedWriter<&mut File>) -> Result<()>) -> Result<u64> {
        outputs::write_seekable(self.outputs, &self.paths.input, &self.paths.output, |file| {
            inputs::unless_changed(&self.source, fill(file))?;
            Ok(file.seek(SeekFrom::End(0))?)
        })
    }
}

/// Converts each input. `recode` gives the length of the output, and adds notes for the user.
fn convert_all(
    paths: &args::PathArgs,
    inputs: Vec<Result<InputFile>>,
    extension: impl Fn(&Path) -> String,
    recode: impl Fn(&Job, &mut Vec<String>) -> Result<u64> + Sync,
) -> Result<Totals> {
    let outputs = Outputs::new(paths.force);
    let totals =
        runner::run_with_progress(paths.pair(inputs, extension, &outputs), |pair, progress| {
            let name = pair.input.display();
            let convert = || -> Result<FileReport> {
                let job = Job {
                    source: inputs::open_image(&pair.input)?,
                    paths: &pair,
                    outputs: &outputs,
                    progress,
                };
                if !paths.is_to_stdout() {
                    outputs.check(&pair.output)?;
                }
                let mut notes = Vec::new();
                let bytes_out = recode(&job, &mut notes)
                    .or_else(|error| inputs::unless_changed(&job.source, Err(error)))?;
                let notes = notes.iter().map(|note| format!("{name}: note: {note}")).collect();
                Ok(FileReport { bytes_in: job.source.size()?, bytes_out, notes })
            };
            convert().with_context(|| name.to_string())
        })?;
    outputs.finish()?;
    Ok(totals)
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
    let mut options = args.learned.options_for(mode).color_transform(!args.no_color_transform);
    if let Some(side) = args.patch {
        options = options.patch_size(side);
    }
    if let Some(downsampling) = args.overviews {
        if mode == Mode::Lll {
            wrong_usage("--mode lll cannot hold --overviews");
        }
        options = options.overviews(downsampling.into());
    }
    let Found { files, passed_over, .. } = inputs::find(&args.paths.inputs, Search::OtherImages);
    if let Some(backend) = args.learned.fit_backend() {
        let picked =
            convert::spread_over(files.len()).into_iter().flat_map(|number| &files[number]);
        let paths: Vec<_> = picked.map(|file| file.path.clone()).collect();
        let (fit, note) = {
            let _spinner = console::spinner("fitting a network to reuse");
            convert::fit_to_files(&paths, &options, &limits)?
        };
        if let Some(note) = note {
            console::warn(&format!("note: {note}"));
        }
        options = options.reuse(&fit.backend(backend).context("--backend gpu")?);
    }
    let decoder = Decoder::new(Backend::Cpu)?.with_limits(limits);
    let recode = |job: &Job, notes: &mut Vec<String>| {
        let start = inputs::start_of(&job.source)?;
        let reader;
        let rows: &mut dyn RowSource = if l3_codec::is_l3(&start) {
            notes.extend(lll_note(&start));
            reader = Reader::open_within(&job.source, &limits)?;
            &mut decoder.rows(View::new(&reader))?
        } else {
            let opened = convert::open(job.source.reader(), &limits)?;
            notes.extend(notes_on_source(&opened));
            &mut { opened }
        };
        let metadata = &rows.spec().metadata;
        if mode == Mode::Lll && *metadata != Default::default() {
            notes.push("an LLL. file holds no metadata, so it is left out".into());
        }
        if args.overviews == Some(DownsamplingName::Mean) && marks_gaps_with_a_number(metadata) {
            notes.push(
                "its no-data value is averaged into the overviews; --overviews=nearest avoids that"
                    .into(),
            );
        }
        let (progress, total) = (job.progress.clone(), rows.spec().decoded_bytes() as f64);
        let options = options.clone().progress(move |bytes| {
            progress.advance(bytes as f64 / total);
            ControlFlow::Continue(())
        });
        job.write(|file| Ok(l3_codec::encode_rows(rows, &options, file).map(drop)?))
    };
    let totals = convert_all(&args.paths, files, |_| "l3".into(), recode)?;
    if args.paths.is_to_stdout() {
        return Ok(totals.status());
    }
    let [before, after] = [totals.bytes_in, totals.bytes_out].map(DecimalBytes);
    totals.report("encoded", &format!(", {before} to {after}"), passed_over)
}

fn notes_on_source(opened: &convert::Opened) -> impl Iterator<Item = String> + use<> {
    let lossy = "it is lossy, so storing its pixels exactly will grow it; keep the original";
    let left_out = (!opened.left_out().is_empty()).then(|| {
        format!(
            "decoding will not give back {}; keep the original if that matters",
            opened.left_out().join(", ")
        )
    });
    opened.is_lossy().then(|| lossy.into()).into_iter().chain(left_out)
}

fn marks_gaps_with_a_number(metadata: &Metadata) -> bool {
    let is_nan = |text: &[u8]| text.to_ascii_lowercase().windows(3).any(|word| word == b"nan");
    metadata.palette.is_none()
        && metadata.tiff_tags.iter().any(|tag| tag.number == NO_DATA_TAG && !is_nan(&tag.values))
}

/// Gives the format that OUT's extension or `--format` names.
fn named_format(args: &args::DecodeArgs) -> Option<Format> {
    let flagged = args.format.as_ref().and_then(|name| Format::from_path(format!("image.{name}")));
    let Some(file) = args.paths.output_file().filter(|file| file.extension().is_some()) else {
        return flagged;
    };
    let (name, format) = (file.display(), Format::from_path(file));
    if format.is_none() {
        wrong_usage(&format!(
            "{name}: the extension must be png, tif, exr, pfm, npy, webp, bmp, qoi, pbm, pgm, ppm, pam or pnm"
        ));
    }
    if flagged.is_some() && flagged != format {
        wrong_usage(&format!("{name}: its extension is not that of --format"));
    }
    format
}

/// Gives the extension of the format that suits a file. A pipe gets PNG's, and so does a file that will not open.
fn usual_extension(input: &Path, page: Option<u32>, limits: &Limits) -> &'static str {
    let is_image = FileKind::of(&files::head(input)) == Some(FileKind::Image);
    let reader =
        is_image.then(|| Reader::open_within(File::open(input).ok()?, limits).ok()).flatten();
    let format = reader.map(|reader| {
        let mut spec = reader.info().spec();
        if page.is_some() {
            spec.pages = 1;
        }
        convert::usual_format(&spec)
    });
    match format {
        Some(Format::Tiff) => "tif",
        Some(Format::Exr) => "exr",
        _ => "png",
    }
}

fn view_of<T>(source: T, args: &args::DecodeArgs) -> View<T> {
    let mut view = View::new(source);
    if let Some(page) = args.page {
        view = view.page(page);
    }
    if let Some(level) = args.level {
        view = view.level(level);
    }
    if let Some([x, y, width, height]) = args.crop {
        // The largest `i32` lies outside every image too.
        let [x, y] = [x, y].map(|start| start.try_into().unwrap_or(i32::MAX));
        view = view.crop(x, y, width, height);
    }
    view
}

pub fn decode(args: &args::DecodeArgs, limits: Limits) -> Result<ExitCode> {
    let named_format = named_format(args);
    let extension = |input: &Path| match &args.format {
        Some(name) => name.to_lowercase(),
        None => usual_extension(input, args.page, &limits).into(),
    };
    let Found { files, passed_over, .. } = inputs::find(&args.paths.inputs, Search::L3);
    let (decoder, remark) = open_decoder(args.backend, &files)?;
    let decoder = decoder.with_limits(limits);
    let totals = convert_all(&args.paths, files, extension, |job, notes| {
        let reader = Reader::open_within(&job.source, &limits)?;
        let mut rows = decoder.rows(view_of(&reader, args))?;
        notes.extend_from_slice(rows.left_out());
        notes.extend(lll_note(&inputs::start_of(&job.source)?));
        let format = named_format.or(Format::from_path(&job.paths.output));
        let format = format.unwrap_or_else(|| convert::usual_format(rows.spec()));
        job.write(|file| {
            notes.extend(convert::write_rows(&mut rows, format, file)?);
            Ok(())
        })
    })?;
    if args.paths.is_to_stdout() {
        return Ok(totals.status());
    }
    totals.report("decoded", &format!(" on {decoder}{remark}"), passed_over)
}
