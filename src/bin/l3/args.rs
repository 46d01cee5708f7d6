use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use l3_codec::tensor::DType;
use l3_codec::{Backend, Limits, Mode};
use std::num::NonZeroUsize;
use std::path::PathBuf;

/// A lossless codec for images and tensors that decodes on any GPU
#[derive(Parser)]
#[command(name = "l3", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The most pixels in an image [default: 2^32]
    #[arg(long, global = true, value_name = "N", help_heading = "Limits on input")]
    max_pixels: Option<u64>,
    /// The most bytes in a decoded image or array [default: 8 GiB, and 16 GiB for an array]
    #[arg(long, global = true, value_name = "N", help_heading = "Limits on input")]
    max_bytes: Option<u64>,
    /// The most bytes of metadata in a file [default: 64 MiB]
    #[arg(long, global = true, value_name = "N", help_heading = "Limits on input")]
    max_metadata_bytes: Option<u64>,
}

impl Cli {
    pub fn limits(&self) -> Limits {
        let limits = self.max_pixels.into_iter().fold(Limits::default(), Limits::max_pixels);
        let limits = self.max_metadata_bytes.into_iter().fold(limits, Limits::max_metadata_bytes);
        self.max_bytes.map_or(limits, |bytes| limits.max_image_bytes(bytes).max_array_bytes(bytes))
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Encode PNG, TIFF, WebP, BMP, PNM, QOI or JPEG images as .l3
    Encode(Encode),
    /// Decode .l3 files to PNG or another lossless format
    Decode(Decode),
    /// Show what a file holds, without decoding it
    Info(Info),
    /// Check and fully decode files, naming every bad one
    Verify(Verify),
    /// Pack a dataset folder into tar shards, with its images as L3
    Pack(Pack),
    /// Restore a dataset folder from its shards
    Unpack(Unpack),
    /// Rebuild the index of a folder of shards
    Index(Index),
    /// Compress a .safetensors, .npy or raw file
    Compress(Compress),
    /// Restore a compressed file, or one of its tensors
    Decompress(Decompress),
    /// List the GPU adapters, and say what `auto` picks
    Devices(Devices),
    /// Measure size and speed beside other codecs, verifying the output
    Bench(Bench),
}

#[derive(Args)]
pub struct Paths {
    /// Files, or folders to search
    #[arg(required = true, value_name = "IN")]
    pub inputs: Vec<PathBuf>,
    /// The output file, or the folder for several [default: beside each input]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// Replace outputs that exist
    #[arg(short, long)]
    pub force: bool,
}

#[derive(Args)]
pub struct Encode {
    #[command(flatten)]
    pub paths: Paths,
    /// How to code the pixels [default: dense, or paeth if one of its flags is given]
    #[arg(long)]
    pub mode: Option<ModeName>,
    /// The side of a paeth patch [default: 32]
    #[arg(long, value_parser = PossibleValuesParser::new(["32", "64", "128"]).try_map(|side| side.parse::<u32>()))]
    pub patch: Option<u32>,
    /// In paeth mode, do not code red and blue as differences from green
    #[arg(long)]
    pub no_color_transform: bool,
}

#[derive(Args)]
pub struct Decode {
    #[command(flatten)]
    pub paths: Paths,
    /// Where to decode
    #[arg(long, default_value = "auto")]
    pub backend: BackendName,
    /// The extension of outputs that OUT does not name [default: png]
    #[arg(long, ignore_case = true, value_parser = ["png", "tif", "tiff", "webp", "bmp", "qoi", "pbm", "pgm", "ppm", "pam", "pnm"])]
    pub format: Option<String>,
    /// Decode only this rectangle, which must lie within the image
    #[arg(long, value_name = "X,Y,W,H", value_parser = parse_crop, allow_hyphen_values = true)]
    pub crop: Option<[u32; 4]>,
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

After a kill, the same command goes on from the shards that were finished.")]
pub struct Pack {
    /// The dataset. Every file under it is packed
    #[arg(value_name = "DIR")]
    pub source: PathBuf,
    /// The folder for the shards
    #[arg(short, long, value_name = "OUT_DIR")]
    pub output: PathBuf,
    /// A field, and its files' path with a * for the part that a sample's files share [default: each image is a sample]
    #[arg(long = "field", value_name = "NAME=PATTERN", value_parser = parse_field)]
    pub fields: Vec<(String, String)>,
    /// Take the first folder under the * as a sample's class
    #[arg(long)]
    pub classes: bool,
    /// How to code the images
    #[arg(long, default_value = "dense", value_parser = PossibleValuesParser::new(["dense", "paeth"]).try_map(|name| ModeName::from_str(&name, false)))]
    pub mode: ModeName,
    /// The MiB of input after which a shard ends
    #[arg(long, value_name = "MIB", default_value = "256", value_parser = clap::value_parser!(u32).range(1..))]
    pub shard_size: u32,
    /// Replace the shards that OUT_DIR holds
    #[arg(short, long)]
    pub force: bool,
}

fn parse_field(text: &str) -> Result<(String, String), &'static str> {
    let (name, pattern) = text.split_once('=').ok_or("give a name, =, and a pattern")?;
    Ok((name.into(), pattern.into()))
}

#[derive(Args)]
pub struct Unpack {
    /// A folder of shards
    #[arg(value_name = "OUT_DIR")]
    pub shards: PathBuf,
    /// The folder to restore the files in
    #[arg(short, long, value_name = "DIR")]
    pub output: PathBuf,
    /// Replace files that exist
    #[arg(short, long)]
    pub force: bool,
}

#[derive(Args)]
pub struct Index {
    /// A folder of shards
    #[arg(value_name = "OUT_DIR")]
    pub shards: PathBuf,
}

#[derive(Args)]
pub struct Compress {
    /// Any file, or - for standard input
    #[arg(value_name = "IN")]
    pub input: PathBuf,
    /// The output file, its folder, or - for standard output [default: IN.l3z]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// Code all of IN as u8, f8e4m3, f8e5m2, f16, bf16, f32 or f64 [default: each tensor's own type, or u8]
    #[arg(long)]
    pub dtype: Option<DType>,
    /// Replace an output that exists
    #[arg(short, long)]
    pub force: bool,
}

#[derive(Args)]
pub struct Decompress {
    /// A file that `compress` wrote
    #[arg(value_name = "IN")]
    pub input: PathBuf,
    /// The output file, its folder, or - for standard output [default: IN without .l3z]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// Write only this tensor's elements, and read no other's
    #[arg(long, value_name = "NAME")]
    pub tensor: Option<String>,
    /// Where to decode
    #[arg(long, default_value = "auto")]
    pub backend: BackendName,
    /// Replace an output that exists
    #[arg(short, long)]
    pub force: bool,
}

#[derive(Args)]
pub struct Devices {
    /// Run the shaders on each adapter, and compare their output with the reference decoder's
    #[arg(long)]
    pub check: bool,
}

#[derive(Args)]
pub struct Info {
    /// An .l3 image, or a compressed file
    pub file: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Verify {
    /// Files, folders to search, or folders of shards
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Where to decode
    #[arg(long, default_value = "auto")]
    pub backend: BackendName,
}

#[derive(Args)]
pub struct Bench {
    /// Images, .safetensors, .npy or compressed files, or folders to search
    #[arg(required = true, value_name = "IMAGE_OR_FOLDER")]
    pub inputs: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// What to measure; `auto` is the CPU and, if there is one, a hardware GPU
    #[arg(long, default_value = "auto")]
    pub backend: BackendName,
    /// Host threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// Images in one GPU call; the inputs are repeated to fill it
    #[arg(long, value_name = "N", default_value = "64")]
    pub batch: NonZeroUsize,
    /// Also give each stage's time, the bytes moved, peak memory and the spread across images
    #[arg(long)]
    pub breakdown: bool,
    /// Draw the figures and the breakdown on a page
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Replace a report that exists
    #[arg(short, long)]
    pub force: bool,
    /// Measure the files as raw arrays of this type
    #[arg(long)]
    pub dtype: Option<DType>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ModeName {
    /// Smaller than PNG on most images
    Dense,
    /// The L3 paper's method: larger, and the fastest to decode
    Paeth,
    /// For the paper's CUDA prototype: RGB8 with sides that are multiples of 64
    Lll,
}

impl From<ModeName> for Mode {
    fn from(name: ModeName) -> Self {
        match name {
            ModeName::Dense => Self::Dense,
            ModeName::Paeth => Self::Paeth,
            ModeName::Lll => Self::Lll,
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum BackendName {
    /// What is fastest for the job; never a software adapter
    Auto,
    /// A wgpu adapter, a software one included, or fail
    Gpu,
    /// The CPU's threads
    Cpu,
    /// The plain scalar decoder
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

/// Ends the program as clap does on wrong usage, with status 2.
pub fn wrong_usage(message: &str) -> ! {
    Cli::command().error(clap::error::ErrorKind::InvalidValue, crate::printable(message)).exit()
}
