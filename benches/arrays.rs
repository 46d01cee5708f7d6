//! Makes the tables on arrays in docs/benchmarks.md: `cargo bench --bench arrays [-- gpu | cpu]`.
//!
//! GPU figures need a hardware adapter, or `L3_REQUIRE_GPU=1` to take a software one.

#[path = "../src/cli/bench"]
#[allow(dead_code, reason = "some of it serves only the `l3` program")]
mod bench {
    pub mod arrays;
    pub mod gpu_clock;
    pub mod measurement;
}
#[path = "support/gpu.rs"]
mod gpu;

use anyhow::{Result, ensure};
use bench::arrays::{ArrayBench, blank, filled, holds};
use bench::gpu_clock::{WARM_UP, gpu_only, time_decode};
use bench::measurement::{Measurement, median_of_rounds, median_seconds};
use l3_codec::Backend;
use l3_codec::gpu::{ArrayRead, GpuArray, GpuDecoder};
use l3_codec::instrument::PreparedDecode;
use l3_codec::tensor::DType;
use l3_codec::testing::CpuLevel;
use rayon::prelude::*;

const BYTES: usize = 256 << 20;

/// Makes an element's bits from two random numbers: a standard normal one, and a uniform one in 0..1.
type Distribution = fn(f64, f64) -> u64;

fn bf16(value: f64) -> u64 {
    half::bf16::from_f64(value).to_bits().into()
}

const CASES: [(&str, DType, Distribution); 9] = [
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

fn generate(dtype: DType, distribution: Distribution, bytes: usize) -> Vec<u8> {
    let mut raw = vec![0; bytes];
    raw.par_chunks_mut(1 << 20).enumerate().for_each(|(seed, part)| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        for element in part.chunks_mut(dtype.bytes()) {
            let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
            let bits =
                distribution(radius * (std::f64::consts::TAU * random.f64()).cos(), random.f64());
            element.copy_from_slice(&bits.to_le_bytes()[..element.len()]);
        }
    });
    raw
}

/// Returns the size, as a share of the raw size, that an ideal order-0 coder of each element's top 16 bits
/// would reach if it stored the other bits as they are.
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

fn print(name: &str, measurements: impl IntoIterator<Item = Measurement>) {
    measurements.into_iter().for_each(|measurement| println!("{name:<20} {measurement}"));
}

/// Measures looking up the rows with these numbers in the first array.
fn gather(
    bench: &ArrayBench,
    gpu: &GpuDecoder,
    row_elements: usize,
    numbers: &[u32],
) -> Result<Measurement> {
    let (raw, dtype) = &bench.arrays[0];
    let coded = bench.encoded()?;
    let rows: Vec<_> = raw.chunks(row_elements * dtype.bytes()).collect();
    let expected: Vec<u8> =
        numbers.iter().flat_map(|&number| rows[number as usize]).copied().collect();
    let buffer = blank(gpu, expected.len())?;
    let number_buffer = filled(gpu, bytemuck::cast_slice(numbers))?;
    let output = GpuArray::new(&buffer, 0, *dtype, (numbers.len() * row_elements) as u64)?;
    let table = gpu.upload_arrays(&coded[..1]).remove(0)?;
    let read = ArrayRead::rows(&table, row_elements as u64, &number_buffer, 0, &output);
    let seconds = time_decode(gpu, WARM_UP, PreparedDecode::array_reads(gpu, &[read])?)?;
    ensure!(holds(gpu, &buffer, &expected)?, "a row came out wrong");
    let whole = gpu_only(gpu, bench.measurement("gather", &coded, seconds));
    Ok(Measurement { batch: numbers.len(), bytes: expected.len() as f64, ..whole })
}

fn on_gpu(gpu: &GpuDecoder) -> Result<()> {
    println!("on {gpu}");
    for (number, (name, dtype, distribution)) in CASES.into_iter().enumerate() {
        let bench = ArrayBench { arrays: vec![(generate(dtype, distribution, BYTES), dtype)] };
        let (raw, measurements) = (&bench.arrays[0].0, bench.gpu(gpu, WARM_UP)?);
        if number < 5 {
            let (size, entropy) = (measurements[0].size, entropy(raw, dtype.bytes()));
            println!("{name:<20} size {size:.4}, entropy {entropy:.4}");
        }
        print(name, measurements);
        if name == "bf16" {
            let split = |parts: &mut dyn Iterator<Item = &[u8]>| ArrayBench {
                arrays: parts.map(|part| (part.to_vec(), dtype)).collect(),
            };
            print("bf16, 1 MiB each", split(&mut raw.chunks(1 << 20)).gpu(gpu, WARM_UP)?);
            print("bf16, 1 MiB alone", split(&mut raw.chunks(1 << 20).take(1)).gpu(gpu, WARM_UP)?);
            let mut random = fastrand::Rng::with_seed(1);
            for count in [4096, 65536] {
                let numbers: Vec<_> =
                    (0..count).map(|_| random.u32(..BYTES as u32 / 2048)).collect();
                print("bf16 rows of 1024", [gather(&bench, gpu, 1024, &numbers)?]);
            }
        }
    }
    Ok(())
}

fn encode_on(level: CpuLevel, bench: &ArrayBench) -> Result<Measurement> {
    let encoded = || -> l3_codec::Result<Vec<_>> {
        bench.arrays.iter().map(|(raw, dtype)| level.encode_array(raw, *dtype)).collect()
    };
    let coded = bench.encoded()?;
    ensure!(encoded()? == coded, "the levels encoded different bytes");
    Ok(bench.measurement("encode", &coded, median_seconds(|| Ok(encoded().map(drop)?))?))
}

/// Measures 64 MiB, split into arrays of 4 MiB as an archive stores them.
fn on_cpu() -> Result<()> {
    let one_core = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
    for (name, dtype, distribution) in [0, 1, 3, 6].map(|case| CASES[case]) {
        let raw = generate(dtype, distribution, BYTES / 4);
        let bench =
            ArrayBench { arrays: raw.chunks(4 << 20).map(|part| (part.to_vec(), dtype)).collect() };
        print(name, one_core.install(|| bench.cpu(Backend::Cpu))?);
        print(name, one_core.install(|| bench.zstd(1))?);
        if name == "bf16" {
            if let Some(level) = l3_codec::testing::cpu_level("Avx2") {
                let round =
                    || Ok([encode_on(level, &bench)?].into_iter().chain(bench.zstd(1)?).collect());
                print("bf16 with AVX2", one_core.install(|| median_of_rounds(round))?);
            }
            print(name, bench.cpu(Backend::Cpu)?.into_iter().chain(bench.zstd(1)?));
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let sections: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wants = |name: &str| sections.is_empty() || sections.iter().any(|section| section == name);
    println!("{:<20} {}", "", Measurement::HEADING);
    if wants("gpu")
        && let Some(gpu) = gpu::open()?
    {
        on_gpu(&gpu)?;
    }
    if wants("cpu") {
        on_cpu()?;
    }
    Ok(())
}
