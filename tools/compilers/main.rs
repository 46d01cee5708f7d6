//! Compiles kernels with FXC, DXC, RADV and ANV, and prints a line for each. `check`, beside this file, runs it.
//!
//! It fails if a compiler refuses a kernel, if a wave on AMD has idle lanes, or if a common kernel spills registers on
//! Intel. Times are only printed, because they depend on the machine.

mod translate;
mod vulkan;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use l3_codec::testing::{KernelSource, kernel_sources};
use rayon::prelude::*;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use translate::Step;

/// The sample has each kind of shader, and each way of storing.
const SAMPLE: [&str; 16] = [
    "decode-dense-3x8-to-3x8-vectors",
    "decode-dense-4x8-to-4x8-rgba8unorm",
    "decode-paeth-3x8-to-3x16-words-planar-tabled-flips",
    "decode-paeth-4x16-to-4x16-vectors",
    "decode-learned1-3x8-to-3x8-vectors",
    "encode-learned1-3x8-from-buffer",
    "encode-dense-3x8-from-unormtexture",
    "encode-paeth-4x8-from-buffer",
    "fill-",
    "assemble-f32",
    "resample-u8-to-f16",
    "array-decodevectors-16",
    "array-decodebytes-32",
    "array-verify-8",
    "array-encode-16",
    "learned-bytes",
];

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Compiler {
    Radv,
    Anv,
    Dxc,
    Fxc,
}

#[derive(Parser)]
struct Arguments {
    /// The folder with Microsoft's libraries and the two programs in C.
    work: PathBuf,
    /// Takes all kernels with this text in their names, and not only the sample.
    #[arg(long, value_name = "TEXT", num_args = 0..=1, default_missing_value = "")]
    all: Option<String>,
    /// Runs only these compilers.
    #[arg(long, value_delimiter = ',', default_value = "radv,anv,dxc,fxc")]
    compilers: Vec<Compiler>,
    /// A driver reads its environment when it is loaded, so each compiler gets a process of its own.
    #[arg(long, hide = true)]
    child: Option<Compiler>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(compiler) = arguments.child {
        return compile_all(compiler, &arguments);
    }
    let mut have_passed = true;
    for &compiler in &arguments.compilers {
        let mut child = Command::new(std::env::current_exe()?);
        child.args(std::env::args_os().skip(1)).arg(format!("--child={compiler:?}").to_lowercase());
        child.env("MESA_SHADER_CACHE_DISABLE", "true").env("NODEVICE_SELECT", "1");
        match compiler {
            Compiler::Radv => child
                .env("VK_ICD_FILENAMES", driver_file("radeon")?)
                .env("RADV_FORCE_FAMILY", "navi21"),
            Compiler::Anv => child
                .env("VK_ICD_FILENAMES", driver_file("intel")?)
                .env("INTEL_NO_HW", "1")
                .env("LD_PRELOAD", arguments.work.join("fake_i915.so")),
            Compiler::Dxc | Compiler::Fxc => &mut child,
        };
        have_passed &= child.status()?.success();
    }
    ensure!(have_passed, "not every kernel passed");
    Ok(())
}

fn driver_file(vendor: &str) -> Result<PathBuf> {
    let paths = ["x86_64.json", "json"]
        .map(|end| PathBuf::from(format!("/usr/share/vulkan/icd.d/{vendor}_icd.{end}")));
    paths.into_iter().find(|path| path.exists()).context("install mesa-vulkan-drivers")
}

fn compile_all(compiler: Compiler, arguments: &Arguments) -> Result<()> {
    let mut kernels = kernel_sources();
    kernels = match &arguments.all {
        Some(text) => kernels.extract_if(.., |kernel| kernel.name.contains(text)).collect(),
        None => {
            let take = |name| {
                let at = kernels.iter().position(|kernel| kernel.name.starts_with(name));
                Ok(kernels.remove(at.with_context(|| format!("no kernel is named {name}"))?))
            };
            SAMPLE.into_iter().map(take).collect::<Result<_>>()?
        }
    };
    ensure!(!kernels.is_empty(), "no kernel has that text in its name");
    // Many kernels share some of their steps.
    let (mut steps, mut seen) = (Vec::new(), HashSet::new());
    for kernel in &kernels {
        for step in Step::all_in(&kernel.wgsl)? {
            if seen.insert(step.spir_v()?) {
                steps.push((kernel, step));
            }
        }
    }
    let driver = matches!(compiler, Compiler::Radv | Compiler::Anv)
        .then(vulkan::Driver::open)
        .transpose()?;
    let has_failed = |(kernel, step): &&(&KernelSource, Step)| {
        let name = format!("{}.{}", kernel.name, step.name());
        let report = match &driver {
            Some(driver) => {
                driver.compile(step).and_then(|compiled| judge(compiler, kernel, step, &compiled))
            }
            None => compile_hlsl(compiler, &arguments.work, &name, step),
        };
        let label = format!("{compiler:?}").to_uppercase();
        match &report {
            Ok(report) => println!("{label:<4} {name:<72} {report}"),
            Err(error) => println!("{label:<4} {name:<72} FAILED: {error}"),
        }
        report.is_err()
    };
    let failures = steps.iter().par_bridge().filter(has_failed).count();
    ensure!(failures == 0, "{failures} of {} failed", steps.len());
    Ok(())
}

fn judge(
    compiler: Compiler,
    kernel: &KernelSource,
    step: &Step,
    compiled: &vulkan::Compiled,
) -> Result<String> {
    let statistic = |name: &str| {
        compiled.statistics.get(name).with_context(|| format!("the driver does not report {name}"))
    };
    let (wave, lanes) = (compiled.wave, step.lanes());
    if matches!(compiler, Compiler::Radv) {
        let (registers, spills) = (statistic("VGPRs")?, statistic("Spilled VGPRs")?);
        let report =
            format!("{lanes} lanes in waves of {wave}, {registers} registers, {spills} spills");
        ensure!(lanes.is_multiple_of(wave), report);
        return Ok(report);
    }
    let (instructions, spills) = (statistic("Instruction Count")?, *statistic("Spill Count")?);
    let report = format!("SIMD{wave}, {instructions} instructions, {spills} spills");
    ensure!(spills == 0 || !kernel.is_common, report);
    Ok(report)
}

fn compile_hlsl(compiler: Compiler, work: &Path, name: &str, step: &Step) -> Result<String> {
    let ((text, entry), file) = (step.hlsl()?, format!("{name}.hlsl"));
    std::fs::write(work.join(&file), text)?;
    let compiler = format!("{compiler:?}").to_lowercase();
    let output = Command::new("wine")
        .current_dir(work)
        .args(["compile_hlsl.exe", &compiler, &file, &entry])
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(format!("{} s", String::from_utf8_lossy(&output.stdout).trim()))
}
