//! `devices`.

use crate::cli::console::{describe, say, warn};
use crate::cli::{args, check};
use anyhow::Result;
use l3_codec::{Backend, Decoder};
use std::process::ExitCode;

const HOW_TO_GET_A_GPU: &str = "\
To get a GPU adapter:
  Linux      install the Vulkan loader (libvulkan1) and a driver: NVIDIA's own, or for AMD and
             Intel mesa-vulkan-drivers, which also brings the software adapter lavapipe
  Container  pass the GPU in; for NVIDIA add `graphics` to NVIDIA_DRIVER_CAPABILITIES
  Windows    update the graphics driver (Direct3D 12 or Vulkan)
  macOS      Metal is built in";

pub fn run(args: &args::DevicesArgs) -> Result<ExitCode> {
    let (mut status, mut checked) = (ExitCode::SUCCESS, 0);
    for adapter in pollster::block_on(l3_codec::gpu::adapters()) {
        let info = adapter.get_info();
        let kind = match info.device_type {
            wgpu::DeviceType::DiscreteGpu => "discrete",
            wgpu::DeviceType::IntegratedGpu => "integrated",
            wgpu::DeviceType::VirtualGpu => "virtual",
            wgpu::DeviceType::Cpu => "software",
            wgpu::DeviceType::Other => "other",
        };
        let driver = format!("{} {}", info.driver, info.driver_info);
        say(format_args!("{}: {kind}, {:?}, {}", info.name, info.backend, driver.trim()))?;
        if !args.check {
            continue;
        }
        let gpu = match check::open(&adapter) {
            Ok(gpu) => gpu,
            // This is no failure, because decoders skip such an adapter too.
            Err(error) => {
                say(format_args!("  not checked, as it does not open: {error}"))?;
                continue;
            }
        };
        checked += 1;
        if let Err(error) = check::run(&gpu) {
            warn(&format!("{gpu} failed the check: {}", describe(&error)));
            status = ExitCode::FAILURE;
        } else {
            say(
                "  check passed: buffers, textures, encoding, arrays and learned bytes gave the reference's bytes",
            )?;
        }
    }
    say(format_args!(
        "auto picks {} for pixels that go to host memory",
        Decoder::new(Backend::Auto)?
    ))?;
    match l3_codec::gpu::GpuDecoder::on_hardware() {
        Ok(gpu) => say(format_args!("auto picks {gpu} for pixels that stay on the GPU"))?,
        Err(cause) => say(format_args!("{cause}\n\n{HOW_TO_GET_A_GPU}"))?,
    }
    anyhow::ensure!(!args.check || checked > 0, "there is no adapter to check");
    Ok(status)
}
