//! Measures other projects' image libraries, through the script `libraries.py`.

use crate::bench::images::BenchImage;
use crate::bench::measurement::Measurement;
use crate::common::raw_bytes;
use crate::corpus_paths;
use anyhow::{Context, Result, bail};
use l3_codec::Backend;
use std::process::Command;

/// A library's name in the script, and the name of its format.
pub struct Library(&'static str, &'static str);

pub const JPEG_XL: Library = Library("libjxl", "JPEG XL");
pub const WEBP: Library = Library("libwebp", "WebP");
pub const HTJ2K: Library = Library("openjph", "HTJ2K");
pub const HTJ2K_ON_GPU: Library = Library("nvimgcodec", "HTJ2K");

impl Library {
    /// Measures a folder of the corpus. On the CPU, that is encoding and decoding on one core, and then decoding on
    /// all. If the script fails, this prints the reason and gives nothing.
    pub fn measure(&self, folder: &str, images: &[BenchImage]) -> Result<Vec<Measurement>> {
        let &Self(library, format) = self;
        let (threads, paths) = (rayon::current_num_threads().to_string(), corpus_paths(folder)?);
        let mut script = Command::new("python3");
        script.args(["-c", include_str!("../libraries.py"), library, &threads]).args(&paths);
        let output = script.output().context("python3")?;
        if paths.is_empty() || !output.status.success() {
            let errors = String::from_utf8_lossy(&output.stderr);
            let cause = errors.lines().last().filter(|_| !paths.is_empty());
            println!("{library} skipped: {}", cause.unwrap_or("L3_CORPUS is not set"));
            return Ok(Vec::new());
        }
        let text = String::from_utf8(output.stdout)?;
        let mut lines = text.lines();
        let (version, coded_bytes) =
            lines.next().and_then(|line| line.split_once(' ')).context("no version was printed")?;
        println!("{library} {version}");
        let raw = raw_bytes(images) as f64;
        let row = |line: &str| {
            let [operation, threads, copies, seconds] = Vec::from_iter(line.split(' '))[..] else {
                bail!("{library} printed {line:?}");
            };
            let (operation, backend) = match operation {
                "encode" => ("encode", Backend::Cpu),
                "decode" => ("decode", Backend::Cpu),
                _ => ("upload+decode", Backend::Gpu),
            };
            let copies: usize = copies.parse()?;
            Ok(Measurement {
                codec: format.into(),
                operation,
                backend,
                threads: threads.parse()?,
                batch: copies * images.len(),
                size: coded_bytes.parse::<f64>()? / raw,
                bytes: copies as f64 * raw,
                seconds: seconds.parse()?,
                clock: "wall",
            })
        };
        lines.map(row).collect()
    }
}
