//! Makes the tables on learned bytes in docs/benchmarks.md: `cargo bench --bench bytes [-- SECTION... FILE...]`.
//!
//! The sections are `peers`, `gpu`, `core`, `cores` and `parts`. Without files, it takes those in `$L3_CORPUS/bytes`. A file
//! named `*.xz` is unpacked first. It needs the program `xz`, and `gpu` needs a hardware adapter or `L3_REQUIRE_GPU=1`.

#[path = "support/gpu.rs"]
mod gpu;

use anyhow::{Context, Result, ensure};
use l3_codec::archive::{self, Archive, CompressMode, CompressOptions};
use l3_codec::gpu::GpuDecoder;
use l3_codec::testing::{Parts, round_trip_with};
use l3_codec::{Backend, Decoder};
use std::io::{Cursor, Seek, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

const SECTIONS: [&str; 5] = ["peers", "gpu", "core", "cores", "parts"];

fn xz(flag: &str, input: &[u8]) -> Result<Vec<u8>> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input)?;
    file.rewind()?;
    let run =
        Command::new("xz").args([flag, "-T1"]).stdin(file).output().context("cannot run xz")?;
    ensure!(run.status.success(), "xz failed");
    Ok(run.stdout)
}

/// Times one call each way, which takes long enough to need no repeats. Gives the coded bytes.
fn measure(
    name: &str,
    plain: &[u8],
    encode: impl FnOnce() -> Result<Vec<u8>>,
    decode: impl FnOnce(&[u8]) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let started = Instant::now();
    let coded = encode()?;
    let encoded = Instant::now();
    let decoded = decode(&coded)?;
    let [encoding, decoding] = [encoded - started, encoded.elapsed()]
        .map(|time| plain.len() as f64 / 1e6 / time.as_secs_f64());
    ensure!(decoded == plain, "{name} gave other bytes");
    let (size, checksum) = (coded.len(), crc32fast::hash(&coded));
    println!(
        "  {name:<36} {size:>10} bytes, CRC {checksum:08x} {encoding:>8.2} MB/s encoding {decoding:>8.2} MB/s decoding"
    );
    Ok(coded)
}

/// Each call opens its own device and compiles the shader, as the command does.
fn learned(name: &str, backend: Backend, plain: &[u8]) -> Result<Vec<u8>> {
    let encode = || {
        let (options, mut coded) =
            (CompressOptions::default().mode(CompressMode::Learned).backend(backend), Vec::new());
        archive::compress(plain, &mut coded, &options)?;
        Ok(coded)
    };
    let decode = |coded: &[u8]| {
        Ok(Archive::open(Cursor::new(coded), Decoder::new(backend)?)?.read_original()?)
    };
    measure(name, plain, encode, decode)
}

fn run(plain: &[u8], wants: impl Fn(&str) -> bool, gpu: Option<&GpuDecoder>) -> Result<()> {
    if wants("peers") {
        measure("xz -9", plain, || xz("-9", plain), |coded| xz("-d", coded))?;
        for level in [3, 19] {
            let encode = || Ok(zstd::bulk::compress(plain, level)?);
            measure(&format!("zstd -{level}"), plain, encode, |coded| {
                Ok(zstd::bulk::decompress(coded, plain.len())?)
            })?;
        }
    }
    let mut archives = Vec::new();
    if let Some(gpu) = gpu {
        archives.push(learned(&gpu.to_string(), Backend::Gpu, plain)?);
    }
    for (section, threads) in [("core", 1), ("cores", rayon::current_num_threads())] {
        if wants(section) {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
            archives.push(pool.install(|| {
                learned(&format!("learned, threads: {threads}"), Backend::Cpu, plain)
            })?);
        }
    }
    ensure!(
        archives.windows(2).all(|pair| pair[0] == pair[1]),
        "two backends wrote different archives"
    );
    let variants = [
        ("a block", Parts::ALL),
        ("without the ordered mask", Parts { ordered_mask: false, ..Parts::ALL }),
        ("without the counts", Parts { counts: false, ..Parts::ALL }),
        ("without the matches", Parts { matches: false, ..Parts::ALL }),
    ];
    for (name, parts) in variants.into_iter().filter(|_| wants("parts")) {
        let (size, decoded) = round_trip_with(parts, plain)?;
        ensure!(decoded == plain, "{name} gave other bytes");
        println!("  {name:<36} {size:>10} bytes");
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let (sections, files): (Vec<_>, Vec<_>) =
        arguments.partition(|argument| SECTIONS.contains(&&argument[..]));
    let wants = |name: &str| sections.is_empty() || sections.iter().any(|own| own == name);
    let mut files = Vec::from_iter(files.iter().map(PathBuf::from));
    if files.is_empty() {
        let corpus = PathBuf::from(
            std::env::var_os("L3_CORPUS").context("name some files, or set L3_CORPUS")?,
        );
        files = corpus
            .join("bytes")
            .read_dir()?
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<_>>()?;
        files.sort();
    }
    let gpu = if wants("gpu") { gpu::open()? } else { None };
    for path in files {
        let file = std::fs::read(&path).with_context(|| path.display().to_string())?;
        let plain =
            if path.extension().is_some_and(|own| own == "xz") { xz("-d", &file)? } else { file };
        println!("{}: {} bytes", path.display(), plain.len());
        run(&plain, wants, gpu.as_ref())?;
    }
    Ok(())
}
