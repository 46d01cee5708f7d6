//! The figures on arrays in docs/benchmarks.md: `cargo bench --bench arrays [-- gpu | cpu]`.
//!
//! GPU figures need a hardware adapter, or `L3_REQUIRE_GPU=1` to take a software one.

use anyhow::Result;
use l3_codec::Backend;
use l3_codec::bench::{ArrayBench, Figure};
use l3_codec::gpu::GpuDecoder;
use l3_codec::tensor::DType;
use rayon::prelude::*;

const BYTES: usize = 256 << 20;

/// An element's bits, from a sample of the standard normal distribution and a uniform one.
type Shape = fn(f64, f64) -> u64;

fn bf16(value: f64) -> u64 {
    half::bf16::from_f64(value).to_bits().into()
}

const CASES: [(&str, DType, Shape); 9] = [
    ("bytes", DType::U8, |x, _| ((4.0 * x).round() as i8 as u8).into()),
    ("bf16", DType::BF16, |x, _| bf16(x)),
    ("f16", DType::F16, |x, _| half::f16::from_f64(x).to_bits().into()),
    ("f32", DType::F32, |x, _| (x as f32).to_bits().into()),
    ("f64", DType::F64, |x, _| x.to_bits()),
    ("bf16 kept as f32", DType::F32, |x, _| bf16(x) << 16),
    ("bf16 after ReLU", DType::BF16, |x, _| bf16(x.max(0.0))),
    (
        "f32, 90% pruned",
        DType::F32,
        |x, draw| if draw < 0.9 { 0 } else { (x as f32).to_bits().into() },
    ),
    ("noise", DType::U8, |_, draw| (256.0 * draw) as u64),
];

fn generate(dtype: DType, shape: Shape, bytes: usize) -> Vec<u8> {
    let mut raw = vec![0; bytes];
    raw.par_chunks_mut(1 << 20).enumerate().for_each(|(seed, part)| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        for element in part.chunks_mut(dtype.bytes()) {
            let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
            let bits = shape(radius * (std::f64::consts::TAU * random.f64()).cos(), random.f64());
            element.copy_from_slice(&bits.to_le_bytes()[..element.len()]);
        }
    });
    raw
}

/// The order-0 entropy of the top 16 bits of an element, plus its other bits, over its size.
fn entropy(raw: &[u8], size: usize) -> f64 {
    let (mut counts, top) = (vec![0.0; 1 << 16], size.min(2));
    for element in raw.chunks(size) {
        counts[element[size - top..]
            .iter()
            .fold(0, |value, &byte| value << 8 | usize::from(byte))] += 1.0;
    }
    let shares = counts
        .iter()
        .map(|count| count * size as f64 / raw.len() as f64)
        .filter(|&share| share > 0.0);
    (shares.map(|share| -share * share.log2()).sum::<f64>() / 8.0 + (size - top) as f64)
        / size as f64
}

fn print(name: &str, figures: impl IntoIterator<Item = Figure>) {
    figures.into_iter().for_each(|figure| println!("{name:<20} {figure}"));
}

fn on_gpu(gpu: &GpuDecoder) -> Result<()> {
    println!("on {gpu}");
    for (number, (name, dtype, shape)) in CASES.into_iter().enumerate() {
        let bench = ArrayBench { arrays: vec![(generate(dtype, shape, BYTES), dtype)] };
        let (raw, figures) = (&bench.arrays[0].0, bench.gpu(gpu)?);
        if number < 5 {
            let (size, entropy) = (figures[0].size, entropy(raw, dtype.bytes()));
            println!("{name:<20} size {size:.4}, entropy {entropy:.4}");
        }
        print(name, figures);
        if name == "bf16" {
            let cut = |parts: &mut dyn Iterator<Item = &[u8]>| ArrayBench {
                arrays: parts.map(|part| (part.to_vec(), dtype)).collect(),
            };
            print("bf16, 1 MiB each", cut(&mut raw.chunks(1 << 20)).gpu(gpu)?);
            print("bf16, 1 MiB alone", cut(&mut raw.chunks(1 << 20).take(1)).gpu(gpu)?);
            let mut random = fastrand::Rng::with_seed(1);
            for count in [4096, 65536] {
                let numbers: Vec<_> =
                    (0..count).map(|_| random.u32(..BYTES as u32 / 2048)).collect();
                print("bf16 rows of 1024", [bench.gpu_rows(gpu, 1024, &numbers)?]);
            }
        }
    }
    Ok(())
}

/// 64 MiB, in arrays of 4 MiB as a file has them.
fn on_cpu() -> Result<()> {
    let one_core = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
    for (name, dtype, shape) in [0, 1, 3, 6].map(|case| CASES[case]) {
        let raw = generate(dtype, shape, BYTES / 4);
        let bench =
            ArrayBench { arrays: raw.chunks(4 << 20).map(|part| (part.to_vec(), dtype)).collect() };
        print(name, one_core.install(|| bench.cpu(Backend::Cpu))?);
        print(name, one_core.install(|| bench.zstd(1))?);
        if name == "bf16" {
            print(name, bench.cpu(Backend::Cpu)?.into_iter().chain(bench.zstd(1)?));
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let sections: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wants = |name: &str| sections.is_empty() || sections.iter().any(|section| section == name);
    println!("{:<20} {}", "", Figure::HEADING);
    if wants("gpu") {
        let takes_software = std::env::var("L3_REQUIRE_GPU").is_ok_and(|value| value == "1");
        match if takes_software { Ok(GpuDecoder::new()?) } else { GpuDecoder::on_hardware() } {
            Ok(gpu) => on_gpu(&gpu)?,
            Err(cause) => println!("the GPU figures are skipped: {cause}"),
        }
    }
    if wants("cpu") {
        on_cpu()?;
    }
    Ok(())
}
