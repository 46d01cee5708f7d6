//! `info` and `devices`.

use crate::{args, complain, files, printable, say, tensors};
use anyhow::{Context, Result};
use l3_codec::bench::check;
use l3_codec::{Backend, Decoder, Limits, Metadata};
use serde_json::json;
use std::process::ExitCode;

const HOW_TO_GET_A_GPU: &str = "\
To get a GPU adapter:
  Linux      install the Vulkan loader (libvulkan1) and a driver: NVIDIA's own, or for AMD and
             Intel mesa-vulkan-drivers, which also brings the software adapter lavapipe
  Container  pass the GPU in; for NVIDIA add `graphics` to NVIDIA_DRIVER_CAPABILITIES
  Windows    update the graphics driver (Direct3D 12 or Vulkan)
  macOS      Metal is built in";

fn metadata_names(metadata: &Metadata) -> Vec<String> {
    let fields = [
        ("palette", metadata.palette.is_some()),
        ("palette_alpha", metadata.palette_alpha.is_some()),
        ("transparent_color", metadata.transparent_color.is_some()),
        ("icc_profile", metadata.icc_profile.is_some()),
        ("gamma", metadata.gamma.is_some()),
        ("srgb_intent", metadata.srgb_intent.is_some()),
        ("exif", metadata.exif.is_some()),
    ];
    let present = fields.into_iter().filter(|&(_, is_set)| is_set).map(|(name, _)| name.into());
    let chunks = metadata.png_chunks.iter().map(|(name, _)| format!("png:{}", name.escape_ascii()));
    let mut names: Vec<String> = present.chain(chunks).collect();
    names.dedup();
    names
}

pub fn info(args: &args::Info, limits: Limits) -> Result<ExitCode> {
    let name = args.file.display().to_string();
    if tensors::is_compressed(&args.file) {
        return tensors::info(&args.file, args.json, limits)
            .context(name)
            .map(|()| ExitCode::SUCCESS);
    }
    let file = files::read(&args.file).context(name.clone())?;
    let info = l3_codec::info(&file).context(name.clone())?;
    let size = file.len() as f64 / info.decoded_bytes() as f64;
    let metadata = metadata_names(&info.metadata);
    let palette_entries = info.metadata.palette.as_ref().map(Vec::len);
    if args.json {
        say(format_args!(
            "{:#}",
            json!({
                "file": name,
                "kind": "image",
                "version": info.version,
                "mode": info.mode.to_string(),
                "width": info.width,
                "height": info.height,
                "channels": info.pixel_type.channels(),
                "depth": info.pixel_type.depth(),
                "patch_width": info.patch_width,
                "patch_height": info.patch_height,
                "color_transform": info.color_transform,
                "palette_entries": palette_entries,
                "metadata": metadata,
                "file_bytes": file.len(),
                "raw_bytes": info.decoded_bytes(),
                "size": size,
            })
        ))?;
        return Ok(ExitCode::SUCCESS);
    }
    let pixels = match palette_entries {
        Some(entries) => format!("{}-bit indices into {entries} colours", info.pixel_type.depth()),
        None => info.pixel_type.to_string(),
    };
    let transform = if info.color_transform { ", colour transform" } else { "" };
    let patch = format!("{}x{}", info.patch_width, info.patch_height);
    let format = match info.mode {
        l3_codec::Mode::Lll => "LLL. image of the L3 prototype, which has no checksum".into(),
        _ => format!("L3 image, format version {}", info.version),
    };
    say(format_args!("{}: {format}", printable(&name)))?;
    say(format_args!("  pixels    {}x{}, {pixels}", info.width, info.height))?;
    say(format_args!("  mode      {}, {patch} patches{transform}", info.mode))?;
    say(format_args!(
        "  size      {} bytes, {size:.3} of {} raw",
        file.len(),
        info.decoded_bytes()
    ))?;
    if !metadata.is_empty() {
        say(format_args!("  metadata  {}", metadata.join(", ")))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn devices(args: &args::Devices) -> Result<ExitCode> {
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
        match args.check.then(|| check::open(&adapter)) {
            Some(Ok(gpu)) => {
                checked += 1;
                match check::run(&gpu) {
                    Ok(()) => say(
                        "  check passed: buffers, textures, encoding and arrays gave the reference's bytes",
                    )?,
                    Err(error) => {
                        complain(&format!("{gpu} failed the check: {error:#}"));
                        status = ExitCode::FAILURE;
                    }
                }
            }
            // Decoders pass over such an adapter too.
            Some(Err(error)) => say(format_args!("  not checked, as it does not open: {error}"))?,
            None => {}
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
