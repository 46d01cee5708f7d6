//! The arguments of every subcommand. Their doc comments are the text of `--help`.

use crate::cli::console::printable;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use l3_codec::archive::{CompressMode, CompressOptions};
use l3_codec::tensor::DType;
use l3_codec::{Backend, Downsampling, EncodeOptions, Limits, Mode};
use std::num::NonZeroUsize;
use std::path::PathBuf;

/// A lossless codec for images and tensors that decodes on any GPU
#[derive(Parser)]
#[command(name = "l3", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Refuse an image with more pixels than this [default: 2^32]
    #[arg(long, global = true, value_name = "N", help_heading = "Limits on input")]
    max_pixels: Option<u64>,
    /// Refuse an image or array that decodes to more bytes than this [default: 8 GiB for an image, 16 GiB for an array]
    #[arg(long, global = true, value_name = "N", help_heading = "Limits on input")]
    max_bytes: Option<u64>,
    /// Refuse a file with more bytes of metadata than this [default: 64 MiB]
    #[arg(long, global = true, value_name = "N", help_heading = "Limits on input")]
    max_metadata_bytes: Option<u64>,
}

impl Cli {
    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        if let Some(pixels) = self.max_pixels {
            limits = limits.max_pixels(pixels);
        }
        if let Some(bytes) = self.max_bytes {
            limits = limits.max_image_bytes(bytes).max_array_bytes(bytes);
        }
        if let Some(bytes) = self.max_metadata_bytes {
            limits = limits.max_metadata_bytes(bytes);
        }
        limits
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Encode PNG, TIFF, OpenEXR, WebP, BMP, PNM, PFM, QOI, GIF, JPEG or .npy images as .l3
    Encode(EncodeArgs),
    /// Decode .l3 files to PNG, TIFF, OpenEXR or another lossless format
    Decode(DecodeArgs),
    /// Show what a file holds, without decoding it
    Info(InfoArgs),
    /// Decode files in full without writing anything, and name every damaged one
    Verify(VerifyArgs),
    /// Pack a dataset folder into tar shards, converting its images to L3
    Pack(PackArgs),
    /// Restore a dataset folder from its shards
    Unpack(UnpackArgs),
    /// Rebuild the index of a folder of shards
    Index(IndexArgs),
    /// Compress a checkpoint, a folder or any other file
    Compress(CompressArgs),
    /// Restore a compressed file or folder, or one of its tensors
    Decompress(DecompressArgs),
    /// List the GPU adapters, and say which device `--backend auto` uses
    Devices(DevicesArgs),
    /// Compare size and speed with other codecs on your own files, and verify the output
    Bench(BenchArgs),
    /// Print a script that makes a shell complete these commands and their flags
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct PathArgs {
    /// Input files, or folders to search for them
    #[arg(required = true, value_name = "IN")]
    pub inputs: Vec<PathBuf>,
    /// The output file, - for standard output, or the output folder if there are several inputs [default: beside each input]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// Overwrite existing output files
    #[arg(short, long)]
    pub force: bool,
}

#[derive(Args)]
pub struct EncodeArgs {
    #[command(flatten)]
    pub paths: PathArgs,
    /// How to code the pixels [default: dense, or paeth if --patch or --no-color-transform is given]
    #[arg(long, value_parser = mode_parser(&[Mode::Lll]))]
    pub mode: Option<Mode>,
    /// In paeth mode, the width and height in pixels of the patches that an image is split into [default: 32]
    #[arg(long, value_parser = PossibleValuesParser::new(["32", "64", "128"]).try_map(|side| side.parse::<u32>()))]
    pub patch: Option<u32>,
    /// In paeth mode, do not code red and blue as differences from green
    #[arg(long)]
    pub no_color_transform: bool,
    /// Also store the image at half its size, a quarter and so on, for zooming out. The file grows by about a third. Overviews that it has are kept
    #[arg(long, value_name = "HOW", num_args = 0..=1, require_equals = true, default_missing_value = "mean")]
    pub overviews: Option<DownsamplingName>,
    #[command(flatten)]
    pub learned: LearnedArgs,
}

#[derive(Args)]
pub struct LearnedArgs {
    /// In learned mode, how long to fit each network, from 1 to 9. Each level takes about twice as long as the one before [default: 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=9))]
    pub effort: Option<u8>,
    /// In learned mode, fit one network to some of the images and use it for all that it suits, which is far faster
    #[arg(long)]
    pub reuse_fit: bool,
    /// Where to run a reused network. The files are the same [default: auto]
    #[arg(long, requires = "reuse_fit")]
    pub backend: Option<FitBackend>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum FitBackend {
    /// A hardware GPU if there is one, or else the CPU
    Auto,
    /// A GPU, which may be a software one
    Gpu,
    /// The CPU
    Cpu,
}

impl LearnedArgs {
    /// Gives the options for a mode, or exits if these flags do not suit it.
    pub fn options_for(&self, mode: Mode) -> EncodeOptions {
        if mode != Mode::Learned && (self.effort.is_some() || self.reuse_fit) {
            wrong_usage("--effort and --reuse-fit are for --mode learned");
        }
        let options = EncodeOptions::default().mode(mode);
        match self.effort {
            Some(effort) => options.effort(effort),
            None => options,
        }
    }

    /// Gives the backend of the reused fit, if there is to be one.
    pub fn fit_backend(&self) -> Option<Backend> {
        self.reuse_fit.then_some(match self.backend {
            None | Some(FitBackend::Auto) => Backend::Auto,
            Some(FitBackend::Gpu) => Backend::Gpu,
            Some(FitBackend::Cpu) => Backend::Cpu,
        })
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DownsamplingName {
    /// The mean of each 2x2 pixels, which is the default
    Mean,
    /// The top left one, for labels and for data with a no-data value
    Nearest,
}

impl From<DownsamplingName> for Downsampling {
    fn from(name: DownsamplingName) -> Self {
        match name {
            DownsamplingName::Mean => Self::Mean,
            DownsamplingName::Nearest => Self::Nearest,
        }
    }
}

#[derive(Args)]
pub struct DecodeArgs {
    #[command(flatten)]
    pub paths: PathArgs,
    /// Where to decode
    #[arg(long, default_value = "auto")]
    pub backend: BackendName,
    /// The output format, for when OUT is not a file name with an extension [default: png, or tif or exr for what PNG cannot hold]
    #[arg(long, ignore_case = true, value_parser = ["png", "tif", "tiff", "exr", "pfm", "npy", "webp", "bmp", "qoi", "pbm", "pgm", "ppm", "pam", "pnm"])]
    pub format: Option<String>,
    /// Decode only this rectangle, which must lie within the image
    #[arg(long, value_name = "X,Y,W,H", value_parser = parse_crop, allow_hyphen_values = true)]
    pub crop: Option<[u32; 4]>,
    /// Decode only this page, counted from 0 [default: all pages]
    #[arg(long, value_name = "N")]
    pub page: Option<u32>,
    /// Decode only this level: 0 is the full size, and 1 the first overview. --crop counts in its pixels
    #[arg(long, value_name = "N")]
    pub level: Option<u32>,
}

fn parse_crop(text: &str) -> Result<[u32; 4], &'static str> {
    let numbers: Option<Vec<u32>> = text.split(',').map(|part| part.trim().parse().ok()).collect();
    match numbers.as_deref() {
        Some(&[x, y, width, height]) if width > 0 && height > 0 => Ok([x, y, width, height]),
        _ => Err("give four whole numbers, none negative, with W and H at least 1"),
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  l3 pack cityscapes -o shards --field 'image=leftImg8bit/train/*_leftImg8bit.png' \\
      --field 'mask=gtFine/train/*_gtFine_labelIds.png'
  l3 pack kitti -o shards --field 'image=image_2/*.png' --field 'label=label_2/*.txt'
  l3 pack animals -o shards --classes

If packing is interrupted, run the same command again. It keeps the finished shards.")]
pub struct PackArgs {
    /// The dataset's folder. Every file under it is packed, unless --only-samples is given
    #[arg(value_name = "DIR")]
    pub source: PathBuf,
    /// The folder to write the shards to
    #[arg(short, long, value_name = "OUT_DIR")]
    pub output: PathBuf,
    /// A field of each sample, and the path of its files under DIR. Files for which the * stands for the same text form one sample. Repeat it for each field [default: each image is a sample]
    #[arg(long = "field", value_name = "NAME=PATTERN", value_parser = parse_field)]
    pub fields: Vec<(String, String)>,
    /// Label each sample with a class: the first folder in the part of its path that the * stands for
    #[arg(long)]
    pub classes: bool,
    /// Do what --classes does, but number the classes as FILE lists them, one on each line. Splits then agree on the numbers
    #[arg(long, value_name = "FILE")]
    pub class_names: Option<PathBuf>,
    /// Leave out the files that are in no sample, such as those of another split
    #[arg(long)]
    pub only_samples: bool,
    /// Write only share K of N of the shards, so that N machines can pack at once. K counts from 0 or from 1. The word auto takes both numbers from torchrun or srun
    #[arg(long, value_name = "K/N", value_parser = parse_part)]
    pub part: Option<Part>,
    /// How to code the images
    #[arg(long, default_value_t, value_parser = mode_parser(&[]))]
    pub mode: Mode,
    #[command(flatten)]
    pub learned: LearnedArgs,
    /// Start a new shard after this many MiB of input files
    #[arg(long, value_name = "MIB", default_value = "256", value_parser = clap::value_parser!(u32).range(1..))]
    pub shard_size: u32,
    /// Replace the shards that are already in OUT_DIR
    #[arg(short, long)]
    pub force: bool,
}

#[derive(Clone, Copy)]
pub enum Part {
    Auto,
    Given(usize, usize),
}

fn parse_part(text: &str) -> Result<Part, &'static str> {
    if text == "auto" {
        return Ok(Part::Auto);
    }
    let numbers =
        text.split_once('/').and_then(|(part, parts)| part.parse().ok().zip(parts.parse().ok()));
    match numbers {
        Some((part, parts)) if parts > 0 && part <= parts => Ok(Part::Given(part, parts)),
        _ => Err("give a part and the number of parts, as in 2/8, or the word auto"),
    }
}

fn parse_field(text: &str) -> Result<(String, String), &'static str> {
    let (name, pattern) = text.split_once('=').ok_or("give a name, =, and a pattern")?;
    Ok((name.into(), pattern.into()))
}

#[derive(Args)]
pub struct UnpackArgs {
    /// A folder of shards that `l3 pack` wrote
    #[arg(value_name = "OUT_DIR")]
    pub shards: PathBuf,
    /// The folder to restore the files in
    #[arg(short, long, value_name = "DIR")]
    pub output: PathBuf,
    /// Overwrite existing files
    #[arg(short, long)]
    pub force: bool,
}

#[derive(Args)]
pub struct IndexArgs {
    /// A folder of shards that `l3 pack` wrote
    #[arg(value_name = "OUT_DIR")]
    pub shards: PathBuf,
}

#[derive(Args)]
pub struct CompressArgs {
    /// Any file or folder, or - for standard input
    #[arg(value_name = "IN")]
    pub input: PathBuf,
    /// The output file, a folder to put it in, or - for standard output [default: IN.l3z]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// Treat all of IN as elements of one type: u8, f8e4m3, f8e5m2, f16, bf16, f32 or f64 [default: each tensor's own type, and u8 for other files]
    #[arg(long, value_hint = clap::ValueHint::Other)]
    pub dtype: Option<DType>,
    /// Store only the changes from this file, folder or archive. If OLD itself needs a base, repeat the flag with that one
    #[arg(long, value_name = "OLD")]
    pub base: Vec<PathBuf>,
    /// How to code the bytes that are not floats
    #[arg(long, default_value = "rans")]
    pub mode: CompressModeName,
    /// Where learned mode runs; auto takes a hardware GPU for 1 MiB or more. Every backend writes the same bytes
    #[arg(long, default_value = "auto")]
    pub backend: BackendName,
    /// Overwrite an existing output file
    #[arg(short, long)]
    pub force: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum CompressModeName {
    /// By their frequencies, at gigabytes a second. It suits checkpoints
    Rans,
    /// By a neural network, smaller than xz. Both ways, a core takes about a second for each megabyte, and a GPU far less
    Learned,
}

impl From<CompressModeName> for CompressMode {
    fn from(name: CompressModeName) -> Self {
        match name {
            CompressModeName::Rans => Self::Rans,
            CompressModeName::Learned => Self::Learned,
        }
    }
}

#[derive(Args)]
pub struct DecompressArgs {
    /// A file that `l3 compress` wrote
    #[arg(value_name = "IN")]
    pub input: PathBuf,
    /// The output, an existing folder to put it in, or - for standard output [default: IN without .l3z]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// Write only this tensor, as raw elements with no header. The other tensors are not read
    #[arg(long, value_name = "NAME")]
    pub tensor: Option<String>,
    /// The base that IN was compressed against. If OLD itself needs a base, repeat the flag with that one
    #[arg(long, value_name = "OLD")]
    pub base: Vec<PathBuf>,
    /// Where to decode
    #[arg(long, default_value = "auto")]
    pub backend: BackendName,
    /// Overwrite an existing output file
    #[arg(short, long)]
    pub force: bool,
}

#[derive(Args)]
pub struct DevicesArgs {
    /// Run the shaders on each adapter, and compare their output with the reference decoder's
    #[arg(long)]
    pub check: bool,
}

#[derive(Args)]
pub struct InfoArgs {
    /// An .l3 image, or a file that `l3 compress` wrote
    pub file: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct VerifyArgs {
    /// Files, folders to search, or folders of shards
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// The base that the archives were compressed against. If OLD itself needs a base, repeat the flag with that one
    #[arg(long, value_name = "OLD")]
    pub base: Vec<PathBuf>,
    /// Where to decode
    #[arg(long, default_value = "auto")]
    pub backend: BackendName,
}

#[derive(Args)]
pub struct BenchArgs {
    /// Images, .safetensors, .npy or compressed files, or folders to search
    #[arg(required = true, value_name = "IMAGE_OR_FOLDER")]
    pub inputs: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Where to measure. Here `auto` means the CPU, and also a hardware GPU if there is one
    #[arg(long, default_value = "auto")]
    pub backend: BackendName,
    /// The number of CPU threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// The number of images in one GPU call. The inputs are repeated if there are too few
    #[arg(long, value_name = "N", default_value = "64")]
    pub batch: NonZeroUsize,
    /// Also show each stage's time, the bytes moved, peak memory, and how speed varies between images
    #[arg(long)]
    pub breakdown: bool,
    /// Write the results and the breakdown as an HTML page with charts
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Overwrite an existing report
    #[arg(short, long)]
    pub force: bool,
    /// Measure the files as raw arrays with elements of this type, such as bf16
    #[arg(long, value_hint = clap::ValueHint::Other)]
    pub dtype: Option<DType>,
}

/// Accepts the name of any mode that an `.l3` file can have, or of one of the `extra` modes.
fn mode_parser(extra: &[Mode]) -> impl TypedValueParser<Value = Mode> {
    let modes = [Mode::IN_CONTAINER, extra].concat();
    let names = modes.iter().map(|&mode| {
        // clap wants names that last as long as the program.
        let name = PossibleValue::new(&*mode.to_string().leak());
        match mode {
            Mode::Dense => name.help("Smaller than PNG on most images"),
            Mode::Paeth => name.help("The L3 paper's method: larger than dense, and the fastest to decode"),
            Mode::Learned => name.help("The smallest and the slowest, with a network fitted to each image. It writes dense where that is smaller"),
            Mode::Lll => name.help("For the paper's CUDA prototype: only RGB8, with width and height in multiples of 64"),
        }
    });
    PossibleValuesParser::new(names).map(move |name| {
        *modes.iter().find(|mode| mode.to_string() == name).expect("clap checked the name")
    })
}

/// Turns the value of `--dtype` into options.
pub fn compress_options(dtype: Option<DType>) -> CompressOptions {
    let options = CompressOptions::default();
    match dtype {
        Some(dtype) => options.dtype(dtype),
        None => options,
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum BackendName {
    /// The CPU, or a hardware GPU for a large job that suits one. `bench` measures both
    Auto,
    /// A GPU, or else a software adapter; fails if there is neither
    Gpu,
    /// The CPU, with all its threads
    Cpu,
    /// The slow, simple code that the others are tested against
    Reference,
}

impl From<BackendName> for Backend {
    fn from(name: BackendName) -> Self {
        match name {
            BackendName::Auto => Self::Auto,
            BackendName::Gpu => Self::Gpu,
            BackendName::Cpu => Self::Cpu,
            BackendName::Reference => Self::Reference,
        }
    }
}

/// Reports wrong usage in the way that clap does, and exits with status 2.
pub fn wrong_usage(message: &str) -> ! {
    Cli::command().error(clap::error::ErrorKind::InvalidValue, printable(message)).exit()
}
